// Convolutions and their transposes. With more than two spatial axes, they are sums of those with one axis fewer.
#include "lib/onnx/load/ops/windows.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"

namespace tapeflow::onnx {
namespace {

nn::Conv2DOptions options_for(const WindowAxes& axes, int64_t groups) {
  return {.strides = size_of(axes, &WindowAxis::stride),
          .padding = padding_of(axes),
          .dilations = size_of(axes, &WindowAxis::dilation),
          .groups = groups};
}

// Applies `function` to `x` with its first two axes merged into one batch.
Tensor for_each_slice(const Tensor& x, const std::function<Tensor(const Tensor&)>& function) {
  const Extents extents = extents_of(x);
  Extents merged(extents.begin() + 1, extents.end());
  merged[0] = extents[0] * extents[1];
  const Tensor result = function(reshape_to(x, merged));

  Extents separate = extents_of(result);
  separate[0] = extents[1];
  separate.insert(separate.begin(), extents[0]);
  return reshape_to(result, separate);
}

Tensor convolve_images(const Tensor& images, const Tensor& filters, const WindowAxes& axes, int64_t groups) {
  const Extents extents = extents_of(filters);
  const bool is_depthwise = groups > 1 && extents[2].is(1) && (extents[3] % groups).is(0);
  if (!is_depthwise) return nn::conv2d(images, filters, options_for(axes, groups));
  const Tensor by_channel = reshape_to(filters, {extents[0], extents[1], groups, extents[3] / groups});
  return nn::depthwise_conv2d(images, by_channel, options_for(axes, 1));
}

Tensor convolve(const Tensor& x, const Tensor& filters, const WindowAxes& axes, int64_t groups) {
  if (axes.size() == 1) return squeeze(convolve_images(expand_dims(x, 1), expand_dims(filters, 0), axes, groups), 1);
  if (axes.size() == 2) return convolve_images(x, filters, axes, groups);

  const WindowAxis& depth = axes[0];
  const WindowAxes others(axes.begin() + 1, axes.end());
  const Tensor starts = depth.starts();
  Tensor sum;
  for (int64_t tap = 0; tap < depth.taps; ++tap) {
    const Tensor term = for_each_slice(gather_or_zeros(x, starts + tap * depth.dilation, 1), [&](const Tensor& slices) {
      return convolve(slices, filters(tap), others, groups);
    });
    sum = sum.defined() ? sum + term : term;
  }
  return sum;
}

Translation convolution(Attributes& attributes) {
  const Windows windows = Windows::with_kernel(attributes);
  const int64_t groups = read_size(attributes, "group", 1);
  return [=](const Call& call) {
    WindowAxes axes = windows.over(call[0], taps_of(call[1]));
    require_room(axes);
    Tensor x = call[0].channels_last();
    if (!has_known_padding(axes)) x = pad_with_zeros(x, axes);
    return with_bias(convolve(x, call[1].in_order(filter_order(x.rank())), axes, groups), call[2]);
  };
}

// Below, `axes` are those of the convolution that is transposed, so their `input` is the extent of the result.
Tensor transpose_images(const Tensor& images, const Tensor& filters, const WindowAxes& axes, int64_t groups) {
  const Extents size = {axes.size() == 2 ? axes.front().input : 1, axes.back().input};
  const Tensor result = nn::conv2d_transpose(images, filters, as_tensor(size), options_for(axes, groups));
  return with_shape(result, {Shape::kUnknown, known_shape(size).dim(0), known_shape(size).dim(1), Shape::kUnknown});
}

Tensor convolve_transposed(const Tensor& x, const Tensor& filters, const WindowAxes& axes, int64_t groups) {
  if (axes.size() == 1) return squeeze(transpose_images(expand_dims(x, 1), expand_dims(filters, 0), axes, groups), 1);
  if (axes.size() == 2) return transpose_images(x, filters, axes, groups);

  const WindowAxis& depth = axes[0];
  const WindowAxes others(axes.begin() + 1, axes.end());
  const Tensor padded_positions = positions_up_to(depth.input) + depth.before.tensor();
  Tensor sum;
  for (int64_t tap = 0; tap < depth.taps; ++tap) {
    const Tensor spread = for_each_slice(
        x, [&](const Tensor& slices) { return convolve_transposed(slices, filters(tap), others, groups); });
    const Tensor starts = padded_positions - tap * depth.dilation;
    const Tensor sources = where(floormod(starts, depth.stride) == 0, floordiv(starts, depth.stride), -1);
    const Tensor term = gather_or_zeros(spread, sources, 1);
    sum = sum.defined() ? sum + term : term;
  }
  return sum;
}

// A negative padding at the end extends the result beyond the last window. tapeflow's op allows less than a stride of
// that, and needs the padding while it is traced. In other cases the result is cut from the one with no padding.
Tensor convolve_transposed_with_any_padding(const Tensor& x, const Tensor& filters, const WindowAxes& axes,
                                            int64_t groups) {
  const auto is_direct = [](const WindowAxis& axis) {
    return axis.before.is_known() && axis.after.is_known() && axis.after.number() > -axis.stride;
  };
  WindowAxes direct = axes;
  for (WindowAxis& axis : direct) {
    if (!is_direct(axis)) {
      axis.input = axis.before + axis.input + axis.after;
      axis.before = 0;
      axis.after = 0;
    }
    axis.after = max(axis.after, 0);
  }
  Tensor result = convolve_transposed(x, filters, direct, groups);
  for (int i = 0; i < std::ssize(axes); ++i) {
    if (is_direct(axes[i])) continue;
    result = gather_or_zeros(result, positions_up_to(axes[i].input) + axes[i].before.tensor(), i + 1);
  }
  return result;
}

Translation transposed_convolution(Attributes& attributes) {
  const Windows windows = Windows::with_kernel(attributes);
  const int64_t groups = read_size(attributes, "group", 1);
  const Integers output_padding = read_sizes(attributes, "output_padding", 0);
  const Integers output_shape = read_sizes(attributes, "output_shape", 1);
  return [=](const Call& call) {
    WindowAxes axes = windows.declared(spatial_extents(call[0]), taps_of(call[1]));
    require_length("output_padding", output_padding, axes.size());
    require_length("output_shape", output_shape, axes.size());
    for (size_t i = 0; i < axes.size(); ++i) {
      WindowAxis& axis = axes[i];
      const int64_t extra = output_padding.empty() ? 0 : output_padding[i];
      const Extent unpadded = (axis.input - 1) * axis.stride + axis.span();
      if (!output_shape.empty()) {
        axis.input = output_shape[i];
        windows.share_padding(axis, max(unpadded + extra - axis.input, 0));
        axis.after = unpadded - axis.input - axis.before;
      } else if (windows.pads_to_same_size()) {
        // ONNX's text, its reference and onnxruntime each give another result for a negative padding.
        const int64_t padding = axis.span() + extra - axis.stride;
        if (padding < 0) fail("auto_pad is not supported with a stride of {} that exceeds the window", axis.stride);
        axis.input = axis.input * axis.stride;
        windows.share_padding(axis, padding);
        axis.after = axis.span() - axis.stride - axis.before;
      } else {
        axis.after = axis.after - extra;
        axis.input = unpadded - axis.before - axis.after;
      }
      if (axis.input.is_known() && axis.input.number() < 1) {
        fail("its result for {} would have an extent of {}", call[0].shape(), axis.input.number());
      }
    }
    const Tensor filters = call[1].in_order(filter_order(call[1].rank()));
    return with_bias(convolve_transposed_with_any_padding(call[0].channels_last(), filters, axes, groups), call[2]);
  };
}

constexpr Row kConvolutionRows[] = {
    {"Conv", {2, 3}, convolution},
    {"ConvTranspose", {2, 3}, transposed_convolution},
};

}  // namespace

Rows convolution_rows() { return kConvolutionRows; }

}  // namespace tapeflow::onnx
