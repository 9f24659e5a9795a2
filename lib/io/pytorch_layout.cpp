#include "tapeflow/pytorch_layout.hpp"

#include <algorithm>
#include <numeric>

#include "lib/core/errors/fail.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow::io {
namespace {

// The identity permutation of the axes of `x`, which must have at least two.
std::vector<int64_t> identity_permutation(const Tensor& x, std::string_view caller) {
  if (x.rank() < 2) fail("{}: the tensor {} must have at least two axes", caller, describe(x));
  std::vector<int64_t> axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

}  // namespace

Tensor from_pytorch_kernel(const Tensor& weight) {
  std::vector<int64_t> axes = identity_permutation(weight, "from_pytorch_kernel");
  std::swap(axes[0], axes[1]);                              // [in, out, window...]
  std::rotate(axes.begin(), axes.begin() + 2, axes.end());  // [window..., in, out]
  return transpose(weight, axes);
}

Tensor from_pytorch_depthwise_kernel(const Tensor& weight, int64_t channels) {
  const Shape shape = weight.shape();
  if ((shape.rank() != 3 && shape.rank() != 4) || shape[1] != 1 || channels < 1 || shape[0] % channels != 0) {
    fail("from_pytorch_depthwise_kernel: the weight {} is not [{} * multiplier, 1, window...]", shape, channels);
  }
  Shape filter(shape.dims().subspan(2));  // The window.
  filter.push_back(channels);
  filter.push_back(shape[0] / channels);
  return reshape(from_pytorch_kernel(weight), filter);
}

Tensor to_channels_last(const Tensor& x) {
  std::vector<int64_t> axes = identity_permutation(x, "to_channels_last");
  std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  return transpose(x, axes);
}

Tensor to_channels_first(const Tensor& x) {
  std::vector<int64_t> axes = identity_permutation(x, "to_channels_first");
  std::rotate(axes.begin() + 1, axes.end() - 1, axes.end());
  return transpose(x, axes);
}

}  // namespace tapeflow::io
