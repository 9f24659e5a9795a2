// Times a traced ONNX model, for compare_onnx.py. Its arguments are the model, an npz of its inputs by name, and an npy
// file to write its first output to.
#include <cstdio>
#include <tapeflow/onnx.hpp>
#include <tapeflow/tapeflow.hpp>

namespace tf = tapeflow;

int main(int argc, char** argv) try {
  if (argc != 4) throw tf::Error("usage: onnx_model MODEL.onnx INPUTS.npz OUTPUT.npy");
  const tf::io::OnnxModel model = tf::io::load_onnx(argv[1]);
  model.set_trainable(false);
  const tf::io::NamedTensors named = tf::io::load_npz(argv[2]);
  tf::Tensors inputs;
  for (const std::string& name : model.input_names()) inputs.push_back(named.at(name));

  const auto first_output = tf::function([&](const tf::Tensors& given) { return model.run(given)[0]; });
  tf::io::save_npy(argv[3], first_output(inputs));
  std::printf("{\"seconds\": %g}\n", tf::benchmark([&] { first_output(inputs); }, {.seconds = 1}).median);
} catch (const tf::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
