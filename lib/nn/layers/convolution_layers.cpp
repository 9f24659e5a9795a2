// The convolutions, UpSampling2D and GlobalAvgPool. The other pooling layers are wholly in the header.
#include "tapeflow/nn/convolution_layers.hpp"

#include <numeric>

#include "lib/core/errors/fail.hpp"
#include "lib/nn/layers/layer_tools.hpp"
#include "lib/ops/nn/windows.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extent_formula.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/folding.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::nn {
namespace {

void check_groups(std::string_view layer, int64_t channels, int64_t filters, int64_t groups) {
  check_sizes(layer, {{"channels", channels}, {"filters", filters}, {"groups", groups}});
  if (channels % groups != 0 || filters % groups != 0) {
    fail("{}: {} channels and {} filters do not both divide into {} groups", layer, channels, filters, groups);
  }
}

void check_windows(std::string_view layer, Size2D window, Size2D strides, Size2D dilations) {
  check_sizes(layer, {{"window", window.height}, {"strides", strides.height}, {"dilations", dilations.height}});
  check_sizes(layer, {{"window", window.width}, {"strides", strides.width}, {"dilations", dilations.width}});
}

void check_output_padding(std::string_view layer, int64_t amount, int64_t stride, const Padding& padding) {
  if (amount < 0 || amount >= stride) {
    fail("{}: output_padding must be at least 0 and less than the stride {}, not {}", layer, stride, amount);
  }
  if (amount != 0 && padding == Padding::same) {
    fail("{}: Padding::same fixes the size of the output; use Padding::exactly with an output_padding", layer);
  }
}

/// One spatial axis of a transposed convolution.
struct TransposedAxis {
  int64_t window;
  int64_t stride;
  int64_t dilation;
  bool pads_same;
  int64_t padding;  // At both ends together.
  int64_t output_padding;

  Tensor output_extent(std::string_view layer, const Tensor& input) const {
    const int64_t span = add_extents(multiply_extents(window - 1, dilation), 1);
    const int64_t growth = pads_same ? 0 : span - stride - padding + output_padding;
    const Tensor strided = product_of_extents({input, scalar(stride, int64)});
    Tensor output = compute_extent({strided}, [&] { return strided + growth; });
    if (!output.is_symbolic() && output.item<int64_t>() < 0) {
      fail("{}: a padding of {} leaves no output from an extent of {}", layer, padding, known_extent(input));
    }
    return output;
  }
};

/// The options with which a layer makes a copy of itself, whose weights are then overwritten.
template <class Options>
Options for_rebuilding(Options options) {
  options.kernel_initializer = initializers::zeros();
  return options;
}

}  // namespace

Conv2D::Conv2D(int64_t channels, int64_t filters, Size2D window, const Conv2DLayerOptions& options)
    : options_{.strides = options.strides,
               .padding = options.padding,
               .dilations = options.dilations,
               .groups = options.groups} {
  check_groups("Conv2D", channels, filters, options.groups);
  check_windows("Conv2D", window, options.strides, options.dilations);

  const Shape shape = {window.height, window.width, channels / options.groups, filters};
  kernel_ = make_weight("Conv2D", "kernel", shape, options.dtype, options.kernel_initializer);
  if (options.use_bias) bias_ = make_bias("Conv2D", {filters}, options.dtype);
}

void Conv2D::list_parts(Parts& parts) const {
  parts.add("kernel", kernel_);
  parts.add("bias", bias_);
}

Tensor Conv2D::forward(const Tensor& x) const {
  const int64_t channels = kernel_.shape()[2] * options_.groups;
  check_input("Conv2D", x, kernel_.dtype(), channels, {"batch", "height", "width"});
  return plus_bias(conv2d(x, kernel_, options_), read_optional(bias_));
}

Conv2D Conv2D::rebuild() const {
  const Shape shape = kernel_.shape();
  const Size2D window = {shape[0], shape[1]};
  const int64_t channels = shape[2] * options_.groups;
  const int64_t filters = shape[3];
  return Conv2D(channels, filters, window,
                {.strides = options_.strides,
                 .padding = options_.padding,
                 .dilations = options_.dilations,
                 .use_bias = bias_.defined(),
                 .kernel_initializer = initializers::zeros(),
                 .dtype = kernel_.dtype(),
                 .groups = options_.groups});
}

Conv1D::Conv1D(int64_t channels, int64_t filters, int64_t window, const Conv1DLayerOptions& options)
    : options_{.stride = options.stride,
               .padding = options.padding,
               .dilation = options.dilation,
               .groups = options.groups} {
  check_groups("Conv1D", channels, filters, options.groups);
  check_sizes("Conv1D", {{"window", window}, {"stride", options.stride}, {"dilation", options.dilation}});

  const Shape shape = {window, channels / options.groups, filters};
  kernel_ = make_weight("Conv1D", "kernel", shape, options.dtype, options.kernel_initializer);
  if (options.use_bias) bias_ = make_bias("Conv1D", {filters}, options.dtype);
}

void Conv1D::list_parts(Parts& parts) const {
  parts.add("kernel", kernel_);
  parts.add("bias", bias_);
}

Tensor Conv1D::forward(const Tensor& x) const {
  const int64_t channels = kernel_.shape()[1] * options_.groups;
  check_input("Conv1D", x, kernel_.dtype(), channels, {"batch", "length"});
  return plus_bias(conv1d(x, kernel_, options_), read_optional(bias_));
}

Conv1D Conv1D::rebuild() const {
  const Shape shape = kernel_.shape();
  const int64_t window = shape[0];
  const int64_t channels = shape[1] * options_.groups;
  const int64_t filters = shape[2];
  return Conv1D(channels, filters, window,
                {.stride = options_.stride,
                 .padding = options_.padding,
                 .dilation = options_.dilation,
                 .use_bias = bias_.defined(),
                 .kernel_initializer = initializers::zeros(),
                 .dtype = kernel_.dtype(),
                 .groups = options_.groups});
}

Conv2DTranspose::Conv2DTranspose(int64_t channels, int64_t filters, Size2D window,
                                 const Conv2DTransposeOptions& options)
    : options_(for_rebuilding(options)) {
  constexpr std::string_view kName = "Conv2DTranspose";
  check_groups(kName, channels, filters, options.groups);
  check_windows(kName, window, options.strides, options.dilations);
  check_output_padding(kName, options.output_padding.height, options.strides.height, options.padding);
  check_output_padding(kName, options.output_padding.width, options.strides.width, options.padding);

  const Shape shape = {window.height, window.width, filters / options.groups, channels};
  kernel_ = make_weight(kName, "kernel", shape, options.dtype, options.kernel_initializer);
  if (options.use_bias) bias_ = make_bias(kName, {filters}, options.dtype);
}

void Conv2DTranspose::list_parts(Parts& parts) const {
  parts.add("kernel", kernel_);
  parts.add("bias", bias_);
}

Tensor Conv2DTranspose::forward(const Tensor& x) const {
  constexpr std::string_view kName = "Conv2DTranspose";
  const Shape shape = kernel_.shape();
  check_input(kName, x, kernel_.dtype(), shape[3], {"batch", "height", "width"});

  const auto [top, bottom, left, right] = options_.padding.amounts();
  const TransposedAxis rows = {.window = shape[0],
                               .stride = options_.strides.height,
                               .dilation = options_.dilations.height,
                               .pads_same = options_.padding == Padding::same,
                               .padding = add_extents(top, bottom),
                               .output_padding = options_.output_padding.height};
  const TransposedAxis columns = {.window = shape[1],
                                  .stride = options_.strides.width,
                                  .dilation = options_.dilations.width,
                                  .pads_same = rows.pads_same,
                                  .padding = add_extents(left, right),
                                  .output_padding = options_.output_padding.width};
  const Tensor height = rows.output_extent(kName, extent_of(x, 1));
  const Tensor width = columns.output_extent(kName, extent_of(x, 2));

  const Conv2DOptions options = {.strides = options_.strides,
                                 .padding = options_.padding,
                                 .dilations = options_.dilations,
                                 .groups = options_.groups};
  const Tensor y = conv2d_transpose(x, kernel_, dims_from_extents({height, width}), options);
  return plus_bias(with_known_shape(y, {kUnknown, known_extent(height), known_extent(width), kUnknown}),
                   read_optional(bias_));
}

Conv2DTranspose Conv2DTranspose::rebuild() const {
  const Shape shape = kernel_.shape();
  return Conv2DTranspose(/*channels=*/shape[3], /*filters=*/shape[2] * options_.groups, /*window=*/{shape[0], shape[1]},
                         options_);
}

Conv1DTranspose::Conv1DTranspose(int64_t channels, int64_t filters, int64_t window,
                                 const Conv1DTransposeOptions& options)
    : options_(for_rebuilding(options)) {
  constexpr std::string_view kName = "Conv1DTranspose";
  check_groups(kName, channels, filters, options.groups);
  check_sizes(kName, {{"window", window}, {"stride", options.stride}, {"dilation", options.dilation}});
  check_output_padding(kName, options.output_padding, options.stride, options.padding);

  const Shape shape = {window, filters / options.groups, channels};
  kernel_ = make_weight(kName, "kernel", shape, options.dtype, options.kernel_initializer);
  if (options.use_bias) bias_ = make_bias(kName, {filters}, options.dtype);
}

void Conv1DTranspose::list_parts(Parts& parts) const {
  parts.add("kernel", kernel_);
  parts.add("bias", bias_);
}

Tensor Conv1DTranspose::forward(const Tensor& x) const {
  constexpr std::string_view kName = "Conv1DTranspose";
  const Shape shape = kernel_.shape();
  check_input(kName, x, kernel_.dtype(), shape[2], {"batch", "length"});

  const auto [top, bottom, before, after] = padding_along_row(kName, options_.padding).amounts();
  const TransposedAxis axis = {.window = shape[0],
                               .stride = options_.stride,
                               .dilation = options_.dilation,
                               .pads_same = options_.padding == Padding::same,
                               .padding = add_extents(before, after),
                               .output_padding = options_.output_padding};
  const Tensor length = axis.output_extent(kName, extent_of(x, 1));

  const Conv1DOptions options = {
      .stride = options_.stride, .padding = options_.padding, .dilation = options_.dilation, .groups = options_.groups};
  return plus_bias(conv1d_transpose(x, kernel_, dims_from_extents({length}), options), read_optional(bias_));
}

Conv1DTranspose Conv1DTranspose::rebuild() const {
  const Shape shape = kernel_.shape();
  return Conv1DTranspose(/*channels=*/shape[2], /*filters=*/shape[1] * options_.groups, /*window=*/shape[0], options_);
}

DepthwiseConv2D::DepthwiseConv2D(int64_t channels, Size2D window, const DepthwiseConv2DOptions& options)
    : options_(for_rebuilding(options)) {
  constexpr std::string_view kName = "DepthwiseConv2D";
  check_sizes(kName, {{"channels", channels}, {"depth_multiplier", options.depth_multiplier}});
  check_windows(kName, window, options.strides, options.dilations);

  const Shape shape = {window.height, window.width, channels, options.depth_multiplier};
  kernel_ = make_weight(kName, "kernel", shape, options.dtype, options.kernel_initializer);
  if (options.use_bias) bias_ = make_bias(kName, {channels * options.depth_multiplier}, options.dtype);
}

void DepthwiseConv2D::list_parts(Parts& parts) const {
  parts.add("kernel", kernel_);
  parts.add("bias", bias_);
}

Tensor DepthwiseConv2D::forward(const Tensor& x) const {
  const int64_t channels = kernel_.shape()[2];
  check_input("DepthwiseConv2D", x, kernel_.dtype(), channels, {"batch", "height", "width"});
  const Conv2DOptions options = {
      .strides = options_.strides, .padding = options_.padding, .dilations = options_.dilations};
  return plus_bias(depthwise_conv2d(x, kernel_, options), read_optional(bias_));
}

DepthwiseConv2D DepthwiseConv2D::rebuild() const {
  const Shape shape = kernel_.shape();
  return DepthwiseConv2D(/*channels=*/shape[2], /*window=*/{shape[0], shape[1]}, options_);
}

DepthwiseConv1D::DepthwiseConv1D(int64_t channels, int64_t window, const DepthwiseConv1DOptions& options)
    : options_(for_rebuilding(options)) {
  constexpr std::string_view kName = "DepthwiseConv1D";
  check_sizes(kName, {{"channels", channels}, {"depth_multiplier", options.depth_multiplier}});
  check_sizes(kName, {{"window", window}, {"stride", options.stride}, {"dilation", options.dilation}});

  const Shape shape = {window, channels, options.depth_multiplier};
  kernel_ = make_weight(kName, "kernel", shape, options.dtype, options.kernel_initializer);
  if (options.use_bias) bias_ = make_bias(kName, {channels * options.depth_multiplier}, options.dtype);
}

void DepthwiseConv1D::list_parts(Parts& parts) const {
  parts.add("kernel", kernel_);
  parts.add("bias", bias_);
}

Tensor DepthwiseConv1D::forward(const Tensor& x) const {
  const int64_t channels = kernel_.shape()[1];
  check_input("DepthwiseConv1D", x, kernel_.dtype(), channels, {"batch", "length"});
  const Conv1DOptions options = {.stride = options_.stride, .padding = options_.padding, .dilation = options_.dilation};
  return plus_bias(depthwise_conv1d(x, kernel_, options), read_optional(bias_));
}

DepthwiseConv1D DepthwiseConv1D::rebuild() const {
  const Shape shape = kernel_.shape();
  return DepthwiseConv1D(/*channels=*/shape[1], /*window=*/shape[0], options_);
}

UpSampling2D::UpSampling2D(Size2D factors, const UpSampling2DOptions& options) : factors_(factors), options_(options) {
  check_sizes("UpSampling2D", {{"factors", factors.height}, {"factors", factors.width}});
}

Tensor UpSampling2D::forward(const Tensor& x) const {
  if (x.rank() != 4) fail("UpSampling2D: it takes [batch, height, width, channels], not {}", describe(x));
  const Tensor height = product_of_extents({extent_of(x, 1), scalar(factors_.height, int64)});
  const Tensor width = product_of_extents({extent_of(x, 2), scalar(factors_.width, int64)});
  const image::ResizeOptions options = {.method = options_.method, .align_corners = options_.align_corners};
  const Tensor y = image::resize(x, dims_from_extents({height, width}), options);
  return with_known_shape(y, {kUnknown, known_extent(height), known_extent(width), kUnknown});
}

Tensor GlobalAvgPool::forward(const Tensor& x) const {
  if (x.rank() < 3) fail("GlobalAvgPool: it takes images or sequences, [batch, ..., channels], not {}", describe(x));
  std::vector<int64_t> spatial_axes(x.rank() - 2);
  std::iota(spatial_axes.begin(), spatial_axes.end(), 1);
  return reduce_mean(x, spatial_axes);
}

}  // namespace tapeflow::nn
