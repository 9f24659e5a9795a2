// Giving layers the weights that PyTorch saved in a safetensors file.
#include "lib/io/support/stored_array.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/io/io.hpp"
#include "tapeflow/nn/recurrent_layers.hpp"
#include "tapeflow/pytorch_layout.hpp"
#include "test/fuzz/target.hpp"

namespace tapeflow::fuzz {
namespace {

constexpr int64_t kInputs = 2;
constexpr int64_t kUnits = 1;

void add_direction(io::NamedTensors& tensors, int64_t gates, const std::string& suffix, bool has_biases) {
  tensors["weight_ih_l0" + suffix] = ones({gates * kUnits, kInputs});
  tensors["weight_hh_l0" + suffix] = ones({gates * kUnits, kUnits});
  if (!has_biases) return;
  tensors["bias_ih_l0" + suffix] = ones({gates * kUnits});
  tensors["bias_hh_l0" + suffix] = ones({gates * kUnits});
}

Texts pytorch_seeds() {
  Texts seeds;
  for (const int64_t gates : {3, 4}) {
    for (const bool has_biases : {false, true}) {
      io::NamedTensors tensors = {{"conv.weight", ones({2, 1, 2, 1})}};
      for (const char* suffix : {"", "_reverse"}) {
        add_direction(tensors, gates, suffix, has_biases);
        io::save_safetensors(kCopy, tensors);
        seeds.push_back(contents(kCopy));
      }
    }
  }
  return seeds;
}

std::string bytes_of_weights(const nn::Module& layer) {
  std::string bytes;
  for (const Tensor& weight : layer.get_weights()) bytes += io::bytes_of(weight);
  return bytes;
}

template <class Layer>
void load_into(const Layer& layer, const io::NamedTensors& tensors) {
  const std::string before = bytes_of_weights(layer);
  if (succeeds([&] { layer.set_pytorch_weights(tensors); }, kAnyError)) {
    layer(ones({1, 2, kInputs}));
  } else {
    require(bytes_of_weights(layer) == before, "refused weights change nothing");
  }
}

void fuzz_pytorch(const std::string& input) {
  io::NamedTensors tensors;
  if (!succeeds([&] { tensors = io::load_safetensors(kFolder.write("input", input)); })) return;
  for (const bool bidirectional : {false, true}) {
    load_into(nn::LSTM(kInputs, kUnits, {.bidirectional = bidirectional}), tensors);
    load_into(nn::GRU(kInputs, kUnits, {.bidirectional = bidirectional}), tensors);
  }
  for (const auto& entry : tensors) {
    const Tensor& weight = entry.second;
    const auto check_size = [&](const Tensor& kernel) {
      require(kernel.size() == weight.size(), "a kernel has the elements of the weight");
    };
    succeeds([&] { check_size(io::from_pytorch_kernel(weight)); }, "from_pytorch_kernel");
    succeeds([&] { check_size(io::from_pytorch_depthwise_kernel(weight, 2)); }, "from_pytorch_depthwise_kernel");
  }
}

}  // namespace

constinit const Target kPyTorch{"pytorch", pytorch_seeds, fuzz_pytorch};

}  // namespace tapeflow::fuzz
