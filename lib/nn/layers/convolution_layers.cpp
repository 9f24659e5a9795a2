#include "tapeflow/nn/convolution_layers.hpp"

#include <numeric>

#include "lib/core/errors/fail.hpp"
#include "lib/nn/layers/layer_tools.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::nn {

Conv2D::Conv2D(int64_t channels, int64_t filters, Size2D window, const Conv2DLayerOptions& options)
    : options_{options.strides, options.padding, options.dilations} {
  check_sizes("Conv2D", {{"channels", channels}, {"filters", filters}});
  for (const auto extent : {&Size2D::height, &Size2D::width}) {
    check_sizes(
        "Conv2D",
        {{"window", window.*extent}, {"strides", options.strides.*extent}, {"dilations", options.dilations.*extent}});
  }
  const Shape shape = {window.height, window.width, channels, filters};
  kernel_ = make_weight("Conv2D", "kernel", shape, options.dtype, options.kernel_initializer);
  bias_ = make_bias("Conv2D", options.use_bias, {filters}, options.dtype);
}

void Conv2D::list_parts(Parts& parts) const {
  parts.add("kernel", kernel_);
  parts.add("bias", bias_);
}

Tensor Conv2D::forward(const Tensor& x) const {
  check_input("Conv2D", x, kernel_.dtype(), kernel_.shape()[2], {"batch", "height", "width"});
  return plus_bias(conv2d(x, kernel_, options_), read_optional(bias_));
}

Conv2D Conv2D::rebuild() const {
  const Shape shape = kernel_.shape();
  const auto& [strides, padding, dilations] = options_;
  return Conv2D(shape[2], shape[3], {shape[0], shape[1]},
                {strides, padding, dilations, bias_.defined(), initializers::zeros(), kernel_.dtype()});
}

Conv1D::Conv1D(int64_t channels, int64_t filters, int64_t window, const Conv1DLayerOptions& options)
    : options_{options.stride, options.padding, options.dilation} {
  check_sizes("Conv1D", {{"channels", channels}, {"filters", filters}, {"window", window}});
  check_sizes("Conv1D", {{"stride", options.stride}, {"dilation", options.dilation}});
  kernel_ = make_weight("Conv1D", "kernel", {window, channels, filters}, options.dtype, options.kernel_initializer);
  bias_ = make_bias("Conv1D", options.use_bias, {filters}, options.dtype);
}

void Conv1D::list_parts(Parts& parts) const {
  parts.add("kernel", kernel_);
  parts.add("bias", bias_);
}

Tensor Conv1D::forward(const Tensor& x) const {
  check_input("Conv1D", x, kernel_.dtype(), kernel_.shape()[1], {"batch", "length"});
  return plus_bias(conv1d(x, kernel_, options_), read_optional(bias_));
}

Conv1D Conv1D::rebuild() const {
  const Shape shape = kernel_.shape();
  const auto& [stride, padding, dilation] = options_;
  return Conv1D(shape[1], shape[2], shape[0],
                {stride, padding, dilation, bias_.defined(), initializers::zeros(), kernel_.dtype()});
}

Tensor GlobalAvgPool::forward(const Tensor& x) const {
  if (x.rank() < 3) fail("GlobalAvgPool: it takes images or sequences, [batch, ..., channels], not {}", describe(x));
  std::vector<int64_t> spatial_axes(x.rank() - 2);
  std::iota(spatial_axes.begin(), spatial_axes.end(), 1);
  return reduce_mean(x, spatial_axes);
}

}  // namespace tapeflow::nn
