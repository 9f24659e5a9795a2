// Max and average pooling, which tapeflow/convolution.hpp declares.
#include "tapeflow/convolution.hpp"

#include "kernels/convolution/pooling.hpp"
#include "lib/ops/nn/window_batching.hpp"
#include "lib/ops/nn/window_forms.hpp"
#include "lib/ops/nn/windows.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/ops/support/slicing.hpp"

namespace tapeflow {
namespace {

// A pool ignores the padding, so a window that covers nothing else would have no value.
bool has_window_outside_input(const kernels::WindowAxis& axis) {
  if (axis.output <= 0) return false;  // There are no windows, or their number is unknown.
  const bool first_is_outside = axis.padding >= axis.taps;
  const bool last_is_outside = (axis.output - 1) * axis.stride - axis.padding >= axis.input;
  return axis.input == 0 || first_is_outside || last_is_outside;
}

kernels::Windows pool_windows(const OpCall& call, const Shape& images) {
  const kernels::Windows windows = windows_over(call, images, spatial_attr(call, "ksize"), /*dilations=*/1);
  if (has_window_outside_input(windows.rows) || has_window_outside_input(windows.columns)) {
    fail("a window of {} by {} would lie wholly in the padding around {}; use less padding", windows.rows.taps,
         windows.columns.taps, images);
  }
  return windows;
}

Shape pooled_shape(const OpCall& call, const Shape& images) {
  const kernels::Windows windows = pool_windows(call, images);
  return shape_of_outputs(windows, windows.channels);
}

Shape pool_shape(const OpCall& call) { return pooled_shape(call, call.shape(0)); }

// Adds the output, and the attributes for the size of the windows and the distance between them.
constexpr OpDef with_window(const OpDef& op) {
  return op.output("output", "T")
      .attr("ksize", AttrKind::integer_list)
      .at_least(4)
      .attr("strides", AttrKind::integer_list)
      .at_least(4);
}

// MaxPoolGrad scatters its `grad` to the position of each window's maximum, and MaxPoolGradGrad gathers its `grad` from
// those positions, so each is the other's gradient. The positions are piecewise constant in the images, so both ops
// give the images a gradient of zero.
Tensor scatter_to_maxima(const Backward& b, const Tensor& pooled);
Tensor gather_from_maxima(const Backward& b);

Kernel max_pool_kernel(const OpCall& call) {
  const kernels::Windows windows = pool_windows(call, call.shape(0));
  return visit_numeric(call.dtype(0), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) { kernels::max_pool(windows, buffers.in<T>(0), buffers.out<T>()); };
  });
}

constexpr OpDef kMaxPool =
    with_padding(with_window(OpDef("MaxPool").input("input", "T").type("T", kNumeric, float32)),
                 "NHWC|NCHW|NCHW_VECT_C")
        .shape(pool_shape)
        .kernel(max_pool_kernel)
        .scalar_form([](ScalarCall& call) { max_pool_form(call, pool_windows(call, call.shape(0))); })
        .batching(batch_as_images)
        .slicing(slice_first_axis<0>)
        .gradient(0, kInput0 | kOutputs, [](const Backward& b) { return scatter_to_maxima(b, b.output()); });

Tensor zeros_for_images(const Backward& b) { return zeros_like(b.input(0)); }

constexpr OpDef max_pool_gradient_op(std::string_view name) {
  const OpDef op = OpDef(name).input("orig_input", "T").input("orig_output", "T").input("grad", "T");
  return with_padding(with_window(op.type("T", kFloating, float32))).gradient(0, kInput0, zeros_for_images);
}

Shape original_output_shape(const OpCall& call) {
  return merge_shapes(pool_shape(call), call.shape(1), "the pooled shape and that of orig_output");
}

Shape max_pool_grad_shape(const OpCall& call) {
  merge_shapes(original_output_shape(call), call.shape(2), "the pooled shape and that of grad");
  return call.shape(0);
}

Kernel max_pool_grad_kernel(const OpCall& call) {
  const kernels::Windows windows = pool_windows(call, call.shape(0));
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      kernels::max_pool_gradient(windows, buffers.in<T>(0), buffers.in<T>(2), buffers.out<T>());
    };
  });
}

constexpr OpDef kMaxPoolGrad =
    max_pool_gradient_op("MaxPoolGrad")
        .shape(max_pool_grad_shape)
        .kernel(max_pool_grad_kernel)
        .scalar_form([](ScalarCall& call) { max_pool_grad_form(call, pool_windows(call, call.shape(0))); })
        .batching(batch_as_images)
        .slicing(slice_first_axis<0, 1, 2>)
        .gradient(2, kInput0 | kInput1, gather_from_maxima);

Shape max_pool_grad_grad_shape(const OpCall& call) {
  merge_shapes(call.shape(0), call.shape(2), "the shapes of orig_input and grad");
  return original_output_shape(call);
}

Kernel max_pool_grad_grad_kernel(const OpCall& call) {
  const kernels::Windows windows = pool_windows(call, call.shape(0));
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      kernels::max_pool_select(windows, buffers.in<T>(0), buffers.in<T>(2), buffers.out<T>());
    };
  });
}

constexpr OpDef kMaxPoolGradGrad =
    max_pool_gradient_op("MaxPoolGradGrad")
        .shape(max_pool_grad_grad_shape)
        .kernel(max_pool_grad_grad_kernel)
        .scalar_form([](ScalarCall& call) { max_pool_grad_grad_form(call, pool_windows(call, call.shape(0))); })
        .batching(batch_as_images)
        .slicing(slice_first_axis<0, 1, 2>)
        .gradient(2, kInput0 | kInput1, [](const Backward& b) { return scatter_to_maxima(b, b.input(1)); });

Tensor scatter_to_maxima(const Backward& b, const Tensor& pooled) {
  return execute(kMaxPoolGrad, {b.input(0), pooled, b.upstream()}, b.attrs());
}

Tensor gather_from_maxima(const Backward& b) {
  return execute(kMaxPoolGradGrad, {b.input(0), b.input(1), b.upstream()}, b.attrs());
}

// Average pooling is linear, so AvgPool and AvgPoolGrad are each other's gradients.
Tensor avg_pool_gradient(const Backward& b);

constexpr OpDef with_average_attrs(const OpDef& op) {
  return with_window(op)
      .attr("padding", AttrKind::string)
      .one_of("SAME|VALID")
      .attr("data_format", "NHWC")
      .one_of("NHWC|NCHW")
      .type("T", kFloating);
}

Kernel avg_pool_kernel(const OpCall& call) {
  const kernels::Windows windows = pool_windows(call, call.shape(0));
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) { kernels::average_pool(windows, buffers.in<T>(0), buffers.out<T>()); };
  });
}

constexpr OpDef kAvgPool =
    with_average_attrs(OpDef("AvgPool").input("value", "T"))
        .shape(pool_shape)
        .kernel(avg_pool_kernel)
        .scalar_form([](ScalarCall& call) { avg_pool_form(call, pool_windows(call, call.shape(0))); })
        .batching(batch_as_images)
        .slicing(slice_first_axis<0>)
        .gradient(0, kNothing, avg_pool_gradient);

Shape avg_pool_grad_shape(const OpCall& call) {
  Shape input = shape_input(call, 0);
  const Shape pooled = merge_shapes(pooled_shape(call, input), call.shape(1), "the pooled shape and that of grad");
  // A graph may know the batch size and the channels only from `grad`.
  for (const int axis : {0, 3}) input.set(axis, pooled.dim(axis));
  return input;
}

Kernel avg_pool_grad_kernel(const OpCall& call) {
  const kernels::Windows windows = pool_windows(call, call.output_shape());
  return visit_floating(call.dtype(1), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) { kernels::average_pool_gradient(windows, buffers.in<T>(1), buffers.out<T>()); };
  });
}

constexpr OpDef kAvgPoolGrad =
    with_average_attrs(OpDef("AvgPoolGrad").input("orig_input_shape", int32).input("grad", "T"))
        .shape(avg_pool_grad_shape)
        .kernel(avg_pool_grad_kernel)
        .scalar_form([](ScalarCall& call) { avg_pool_grad_form(call, pool_windows(call, call.output_shape())); })
        .batching(batch_avg_pool_grad)
        .slicing([](const OpCall& call) { return with_output_shape_at(0, slice_first_axis<1>(call)); })
        .gradient(1, kNothing, [](const Backward& b) { return execute(kAvgPool, {b.upstream()}, b.attrs()); });

Tensor avg_pool_gradient(const Backward& b) {
  return execute(kAvgPoolGrad, {int32_sizes(b.input_dims(0)), b.upstream()}, b.attrs());
}

// A stride of 0 stands for the window's own extent.
Attr strides_of(Size2D window, const nn::Pool2DOptions& options) {
  const auto [height, width] = options.strides;
  return spatial_list({height == 0 ? window.height : height, width == 0 ? window.width : width});
}

nn::Pool2DOptions as_2d_options(std::string_view function, const nn::Pool1DOptions& options) {
  return {.strides = {1, options.stride}, .padding = padding_along_row(function, options.padding)};
}

}  // namespace

constinit const OpDef& patterns::max_pool = kMaxPool;
constinit const OpDef& patterns::max_pool_grad = kMaxPoolGrad;

OpList pooling_ops() {
  static constexpr const OpDef* kOps[] = {&kMaxPool, &kMaxPoolGrad, &kMaxPoolGradGrad, &kAvgPool, &kAvgPoolGrad};
  return kOps;
}

namespace nn {

Tensor max_pool(const Tensor& input, Size2D window, const Pool2DOptions& options) {
  return execute(kMaxPool, {input},
                 {spatial_list(window), strides_of(window, options), padding_name(options.padding),
                  padding_list(options.padding), "NHWC"});
}

Tensor avg_pool(const Tensor& input, Size2D window, const Pool2DOptions& options) {
  if (options.padding != Padding::valid && options.padding != Padding::same) {
    fail("avg_pool: takes Padding::valid or Padding::same; to average over zeros, pad the input first");
  }
  return execute(kAvgPool, {input},
                 {spatial_list(window), strides_of(window, options), padding_name(options.padding), "NHWC"});
}

Tensor max_pool1d(const Tensor& input, int64_t window, const Pool1DOptions& options) {
  const Tensor images = sequences_as_images("max_pool1d", input);
  return images_as_sequences(max_pool(images, {1, window}, as_2d_options("max_pool1d", options)));
}

Tensor avg_pool1d(const Tensor& input, int64_t window, const Pool1DOptions& options) {
  const Tensor images = sequences_as_images("avg_pool1d", input);
  return images_as_sequences(avg_pool(images, {1, window}, as_2d_options("avg_pool1d", options)));
}

}  // namespace nn
}  // namespace tapeflow
