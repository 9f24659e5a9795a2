// Conv2D, Conv1D and GlobalAvgPool. The other pooling layers are wholly in the header.
#include "tapeflow/nn/convolution_layers.hpp"

#include <numeric>

#include "lib/core/errors/fail.hpp"
#include "lib/nn/layers/layer_tools.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::nn {

Conv2D::Conv2D(int64_t channels, int64_t filters, Size2D window, const Conv2DLayerOptions& options)
    : options_{.strides = options.strides, .padding = options.padding, .dilations = options.dilations} {
  const Size2D& strides = options.strides;
  const Size2D& dilations = options.dilations;
  check_sizes("Conv2D", {{"channels", channels}, {"filters", filters}});
  check_sizes("Conv2D", {{"window", window.height}, {"strides", strides.height}, {"dilations", dilations.height}});
  check_sizes("Conv2D", {{"window", window.width}, {"strides", strides.width}, {"dilations", dilations.width}});

  const Shape shape = {window.height, window.width, channels, filters};
  kernel_ = make_weight("Conv2D", "kernel", shape, options.dtype, options.kernel_initializer);
  if (options.use_bias) bias_ = make_bias("Conv2D", {filters}, options.dtype);
}

void Conv2D::list_parts(Parts& parts) const {
  parts.add("kernel", kernel_);
  parts.add("bias", bias_);
}

Tensor Conv2D::forward(const Tensor& x) const {
  const int64_t channels = kernel_.shape()[2];
  check_input("Conv2D", x, kernel_.dtype(), channels, {"batch", "height", "width"});
  return plus_bias(conv2d(x, kernel_, options_), read_optional(bias_));
}

Conv2D Conv2D::rebuild() const {
  const Shape shape = kernel_.shape();
  const Size2D window = {shape[0], shape[1]};
  const int64_t channels = shape[2];
  const int64_t filters = shape[3];
  return Conv2D(channels, filters, window,
                {.strides = options_.strides,
                 .padding = options_.padding,
                 .dilations = options_.dilations,
                 .use_bias = bias_.defined(),
                 .kernel_initializer = initializers::zeros(),
                 .dtype = kernel_.dtype()});
}

Conv1D::Conv1D(int64_t channels, int64_t filters, int64_t window, const Conv1DLayerOptions& options)
    : options_{.stride = options.stride, .padding = options.padding, .dilation = options.dilation} {
  check_sizes("Conv1D", {{"channels", channels}, {"filters", filters}, {"window", window}});
  check_sizes("Conv1D", {{"stride", options.stride}, {"dilation", options.dilation}});

  kernel_ = make_weight("Conv1D", "kernel", {window, channels, filters}, options.dtype, options.kernel_initializer);
  if (options.use_bias) bias_ = make_bias("Conv1D", {filters}, options.dtype);
}

void Conv1D::list_parts(Parts& parts) const {
  parts.add("kernel", kernel_);
  parts.add("bias", bias_);
}

Tensor Conv1D::forward(const Tensor& x) const {
  const int64_t channels = kernel_.shape()[1];
  check_input("Conv1D", x, kernel_.dtype(), channels, {"batch", "length"});
  return plus_bias(conv1d(x, kernel_, options_), read_optional(bias_));
}

Conv1D Conv1D::rebuild() const {
  const Shape shape = kernel_.shape();
  const int64_t window = shape[0];
  const int64_t channels = shape[1];
  const int64_t filters = shape[2];
  return Conv1D(channels, filters, window,
                {.stride = options_.stride,
                 .padding = options_.padding,
                 .dilation = options_.dilation,
                 .use_bias = bias_.defined(),
                 .kernel_initializer = initializers::zeros(),
                 .dtype = kernel_.dtype()});
}

Tensor GlobalAvgPool::forward(const Tensor& x) const {
  if (x.rank() < 3) fail("GlobalAvgPool: it takes images or sequences, [batch, ..., channels], not {}", describe(x));
  std::vector<int64_t> spatial_axes(x.rank() - 2);
  std::iota(spatial_axes.begin(), spatial_axes.end(), 1);
  return reduce_mean(x, spatial_axes);
}

}  // namespace tapeflow::nn
