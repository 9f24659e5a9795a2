// Loading ONNX models, with their weights inside the file or beside it.
#include <optional>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/graph/control_flow.hpp"
#include "tapeflow/onnx.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/transform/scan.hpp"
#include "test/fuzz/target.hpp"

namespace tapeflow::fuzz {
namespace {

// A smaller tensor is never saved as external data.
constexpr int64_t kWidth = 256;

Texts onnx_seeds() {
  Texts seeds;
  for (const char* name : {"encoder_script", "encoder_dynamo", "lstm_script", "lstm_dynamo", "resnet_script"}) {
    seeds.push_back(contents("test/fixtures/reference/onnx/"s + name + ".onnx"));
  }
  const Variable gain(ones({kWidth}));
  const auto step = [&](const Tensor& sum, const Tensor& row) {
    const auto scaled = [&] { return row * gain; };
    return std::pair(sum + cond(reduce_sum(row) > 0, scaled, [&] { return row; }), sum);
  };
  const auto running_sums = [&](const Tensor& x) { return scan(step, zeros({kWidth}), x); };
  for (const bool external_data : {false, true}) {
    io::save_onnx(kCopy, running_sums, {{"x", float32, {-1, kWidth}}}, {.external_data = external_data});
    seeds.push_back(contents(kCopy));
  }
  require(seeds.back().find("copy.data") != std::string::npos, "a seed has external data");
  return seeds;
}

// It does not run the model, which may rightly ask for any time and memory.
void fuzz_onnx(const std::string& input) {
  kFolder.write("copy.data", std::string(sizeof(float) * kWidth, '\0'));  // The external weights of a seed.
  std::optional<io::OnnxModel> model;
  if (!succeeds([&] { model = io::load_onnx(kFolder.write("input", input)); })) return;
  require(model->clone().named_variables().size() == model->get_weights().size(), "a model's weights can be listed");
}

}  // namespace

constinit const Target kOnnx{"onnx", onnx_seeds, fuzz_onnx};

}  // namespace tapeflow::fuzz
