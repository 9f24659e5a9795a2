// PReLU. The activation layers without weights are wholly in the header.
#include "tapeflow/nn/activation_layers.hpp"

#include "lib/nn/layers/layer_tools.hpp"
#include "lib/ops/support/extents.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"

namespace tapeflow::nn {
namespace {

// `x`, which a graph that does not know its last extent checks when it runs. An extent of 1 would otherwise broadcast.
Tensor require_channels(const Tensor& x, int64_t channels) {
  if (x.shape().dim(-1) != kUnknown) return x;
  return ensure_shape(x, joined({unknown_shape(x.rank() - 1), {channels}}));
}

}  // namespace

PReLU::PReLU(int64_t channels, const PReLUOptions& options) {
  check_sizes("PReLU", {{"channels", channels}});
  alpha_ = make_weight("PReLU", "alpha", {channels}, options.dtype, options.alpha_initializer);
}

void PReLU::list_parts(Parts& parts) const { parts.add("alpha", alpha_); }

Tensor PReLU::forward(const Tensor& x) const {
  if (alpha_.size() == 1) {
    if (x.dtype() != alpha_.dtype()) fail("PReLU: it takes {}, not {}", alpha_.dtype(), describe(x));
    return where(x > 0, x, squeeze(alpha_) * x);
  }
  check_input("PReLU", x, alpha_.dtype(), alpha_.size());
  return where(x > 0, x, alpha_ * require_channels(x, alpha_.size()));
}

}  // namespace tapeflow::nn
