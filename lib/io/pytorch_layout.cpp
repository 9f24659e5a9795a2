#include "tapeflow/pytorch_layout.hpp"

#include <algorithm>
#include <numeric>

#include "lib/core/errors/fail.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow::io {
namespace {

// All axes in order, for the caller to permute.
std::vector<int64_t> axes_of(const Tensor& x, std::string_view caller) {
  if (x.rank() < 2) fail("{}: the tensor {} must have at least two axes", caller, describe(x));
  std::vector<int64_t> axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

}  // namespace

Tensor from_pytorch_kernel(const Tensor& weight) {
  std::vector<int64_t> axes = axes_of(weight, "from_pytorch_kernel");
  std::swap(axes[0], axes[1]);
  std::rotate(axes.begin(), axes.begin() + 2, axes.end());
  return transpose(weight, axes);
}

Tensor from_pytorch_depthwise_kernel(const Tensor& weight, int64_t channels) {
  const Shape shape = weight.shape();
  if (shape.rank() != 4 || shape[1] != 1 || channels < 1 || shape[0] % channels != 0) {
    fail("from_pytorch_depthwise_kernel: the weight {} is not [{} * multiplier, 1, height, width]", shape, channels);
  }
  return reshape(from_pytorch_kernel(weight), {shape[2], shape[3], channels, shape[0] / channels});
}

Tensor to_channels_last(const Tensor& x) {
  std::vector<int64_t> axes = axes_of(x, "to_channels_last");
  std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  return transpose(x, axes);
}

Tensor to_channels_first(const Tensor& x) {
  std::vector<int64_t> axes = axes_of(x, "to_channels_first");
  std::rotate(axes.begin() + 1, axes.end() - 1, axes.end());
  return transpose(x, axes);
}

}  // namespace tapeflow::io
