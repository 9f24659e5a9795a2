// Plain, grouped and depthwise convolutions. Each kind has three ops: the convolution, and its gradients for the input
// and for the filter. A convolution is linear in both, so each op's gradient rules need only the other two ops.
// pooling.cpp has the rest of tapeflow/convolution.hpp.
#include "tapeflow/convolution.hpp"

#include <algorithm>
#include <cstring>

#include "kernels/convolution/convolution.hpp"
#include "lib/ops/nn/convolution.hpp"
#include "lib/ops/nn/window_batching.hpp"
#include "lib/ops/nn/window_forms.hpp"
#include "lib/ops/nn/windows.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/slicing.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

enum Kind { kPlain, kGrouped, kDepthwise };

struct ConvolutionOps {
  const OpDef& forward;
  const OpDef& input_gradient;
  const OpDef& filter_gradient;
};
ConvolutionOps ops_of(Kind kind);

int64_t groups_of(Kind kind, const OpAttributes& call) { return kind == kGrouped ? call.attr<int64_t>("groups") : 1; }

void check_groups(int64_t groups, const Shape& input, const Shape& filter) {
  if (differ(input.dim(3), multiply_extents(filter.dim(2), groups))) {
    fail("the input {} has {} channels, but the filter {} is for {} groups of {}", input, input.dim(3), filter, groups,
         filter.dim(2));
  }
  if (filter.dim(3) != kUnknown && filter.dim(3) % groups != 0) {
    fail("the {} filters of {} do not divide into {} groups", filter.dim(3), filter, groups);
  }
}

kernels::Convolution convolution_of(Kind kind, const OpCall& call, const Shape& input, const Shape& filter) {
  if (filter.rank() != 4) fail("the filter must be [height, width, channels, filters], but has shape {}", filter);
  const kernels::Windows windows =
      windows_over(call, input, {filter.dim(0), filter.dim(1)}, spatial_attr(call, "dilations"));
  if (kind == kGrouped) {
    check_groups(groups_of(kind, call), input, filter);
  } else if (differ(input.dim(3), filter.dim(2))) {
    const bool would_suit_groups = kind == kPlain && filter.dim(2) > 0 && input.dim(3) % filter.dim(2) == 0;
    fail("the input {} has {} channels, but the filter {} is for {}{}", input, input.dim(3), filter, filter.dim(2),
         would_suit_groups ? "; for a grouped convolution, pass .groups" : "");
  }
  return {.windows = windows, .filters = filter.dim(3)};
}

Shape convolved_shape(Kind kind, const OpCall& call, const Shape& input, const Shape& filter) {
  const auto [windows, filters] = convolution_of(kind, call, input, filter);
  if (kind != kDepthwise) return shape_of_outputs(windows, filters);

  // A depthwise convolution has an output channel for each pair of an input channel and a filter. The input and the
  // filter both give the number of channels, and `max` picks the one that is known.
  const Shape pairs = {std::max(windows.channels, filter.dim(2)), filters};
  return shape_of_outputs(windows, pairs.is_fully_defined() ? pairs.num_elements() : Shape::kUnknown);
}

// Checks the third input of either gradient op, which is the gradient of the convolution's output.
void check_upstream(Kind kind, const OpCall& call, const Shape& input, const Shape& filter) {
  const Shape output = convolved_shape(kind, call, input, filter);
  if (output.is_compatible_with(call.shape(2))) return;
  fail("convolving {} with the filter {} gives {}, so that is the shape to transpose from, not {}", input, filter,
       output, call.shape(2));
}

template <Kind kKind>
Shape forward_shape(const OpCall& call) {
  return convolved_shape(kKind, call, call.shape(0), call.shape(1));
}

template <Kind kKind>
Shape input_gradient_shape(const OpCall& call) {
  require_rank(call, 1, 4, "the filter");
  require_rank(call, 2, 4, "out_backprop");

  Shape input = shape_input(call, 0);
  if (input.rank() == 2) input = {Shape::kUnknown, input.dim(0), input.dim(1), Shape::kUnknown};
  if (input.rank() != 4) fail("input_sizes must hold 4 extents, or just the height and width, but is {}", input);
  // The batch size and the channels also follow from the other two inputs.
  if (input.dim(0) == Shape::kUnknown) input.set(0, call.shape(2).dim(0));
  if (input.dim(3) == Shape::kUnknown) input.set(3, multiply_extents(call.shape(1).dim(2), groups_of(kKind, call)));
  check_upstream(kKind, call, input, call.shape(1));
  return input;
}

template <Kind kKind>
Shape filter_gradient_shape(const OpCall& call) {
  const Shape filter = shape_input(call, 1);
  check_upstream(kKind, call, call.shape(0), filter);
  return filter;
}

Shape fused_shape(const OpCall& call) {
  const Shape output = forward_shape<kPlain>(call);
  if (!call.shape(2).is_compatible_with({output.dim(3)})) {
    fail("the bias must have a value for each of {} filters, but has shape {}", output.dim(3), call.shape(2));
  }
  return output;
}

// Like `visit_dtype`, for the dtypes that a kind of convolution takes.
template <Kind kKind, class Body>
Kernel visit_convolution_dtype(DType dtype, const Body& body) {
  if constexpr (kKind != kDepthwise) {
    if (dtype == int32) return body.template operator()<int32_t>();
  }
  return visit_floating(dtype, body);
}

template <Kind kKind>
Kernel forward_kernel(const OpCall& call) {
  const kernels::Convolution shape = convolution_of(kKind, call, call.shape(0), call.shape(1));
  const int64_t groups = groups_of(kKind, call);
  return visit_convolution_dtype<kKind>(call.output_dtype(), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      if constexpr (kKind == kPlain) {
        kernels::convolve(shape, buffers.in<T>(0), buffers.in<T>(1), buffers.out<T>());
      } else if constexpr (kKind == kGrouped) {
        kernels::grouped_convolve(shape, groups, buffers.in<T>(0), buffers.in<T>(1), buffers.out<T>());
      } else {
        kernels::depthwise_convolve(shape, buffers.in<T>(0), buffers.in<T>(1), buffers.out<T>());
      }
    };
  });
}

// A gradient op gives zeros if an operand is empty. Its kernel is skipped then, because it would still loop over the
// other extents, which can be huge.
bool either_is_empty(const Shape& a, const Shape& b) { return a.num_elements() == 0 || b.num_elements() == 0; }

Kernel zeros_kernel(const OpCall& call) {
  const size_t bytes = call.output_shape().num_elements() * size_of(call.output_dtype());
  return [bytes](Buffers buffers) { std::memset(buffers.out<void>(), 0, bytes); };
}

template <Kind kKind>
Kernel input_gradient_kernel(const OpCall& call) {
  if (either_is_empty(call.shape(1), call.shape(2))) return zeros_kernel(call);
  const kernels::Convolution shape = convolution_of(kKind, call, call.output_shape(), call.shape(1));
  const int64_t groups = groups_of(kKind, call);
  return visit_convolution_dtype<kKind>(call.output_dtype(), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      if constexpr (kKind == kPlain) {
        kernels::convolve_input_gradient(shape, buffers.in<T>(1), buffers.in<T>(2), buffers.out<T>());
      } else if constexpr (kKind == kGrouped) {
        kernels::grouped_input_gradient(shape, groups, buffers.in<T>(1), buffers.in<T>(2), buffers.out<T>());
      } else {
        kernels::depthwise_input_gradient(shape, buffers.in<T>(1), buffers.in<T>(2), buffers.out<T>());
      }
    };
  });
}

template <Kind kKind>
Kernel filter_gradient_kernel(const OpCall& call) {
  if (either_is_empty(call.shape(0), call.shape(2))) return zeros_kernel(call);
  const kernels::Convolution shape = convolution_of(kKind, call, call.shape(0), call.output_shape());
  const int64_t groups = groups_of(kKind, call);
  return visit_convolution_dtype<kKind>(call.output_dtype(), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      if constexpr (kKind == kPlain) {
        kernels::convolve_filter_gradient(shape, buffers.in<T>(0), buffers.in<T>(2), buffers.out<T>());
      } else if constexpr (kKind == kGrouped) {
        kernels::grouped_filter_gradient(shape, groups, buffers.in<T>(0), buffers.in<T>(2), buffers.out<T>());
      } else {
        kernels::depthwise_filter_gradient(shape, buffers.in<T>(0), buffers.in<T>(2), buffers.out<T>());
      }
    };
  });
}

Kernel fused_kernel(const OpCall& call) {
  const kernels::Convolution shape = convolution_of(kPlain, call, call.shape(0), call.shape(1));
  const bool relu = call.attr<bool>("relu");
  return visit_convolution_dtype<kPlain>(call.output_dtype(), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      kernels::convolve(shape, buffers.in<T>(0), buffers.in<T>(1), buffers.out<T>(),
                        {.bias = buffers.in<T>(2), .relu = relu});
    };
  });
}

// Each weight is multiplied once for each pixel of the output.
double multiply_adds_of(const Shape& filter, const Shape& output) {
  return static_cast<double>(filter.num_elements()) * static_cast<double>(output[0] * output[1] * output[2]);
}

Slicings slice_forward(const OpCall& call) {
  return {.ways = {along_axis(call, 0, {0})}, .multiply_adds = multiply_adds_of(call.shape(1), call.output_shape())};
}

Slicings slice_input_gradient(const OpCall& call) {
  const bool sizes_include_batch = call.shape(0) == Shape{4};
  const int sizes = sizes_include_batch ? Slicing::kOutputShape : Slicing::kWhole;
  return {.ways = {{.inputs = {sizes, Slicing::kWhole, 0}, .outputs = {0}}},
          .multiply_adds = multiply_adds_of(call.shape(1), call.shape(2))};
}

Slicings slice_filter_gradient(const OpCall& call) {
  return {.ways = {{.inputs = {0, Slicing::kWhole, 0}, .outputs = {Slicing::kSummed}}},
          .multiply_adds = multiply_adds_of(call.output_shape(), call.shape(2))};
}

// Gradient rules run the three ops through the next three functions. The ops of a kind all take the same attributes,
// so each passes on those of the op being differentiated.
template <Kind kKind>
Tensor convolve(const Backward& b, const Tensor& input, const Tensor& filter) {
  return execute(ops_of(kKind).forward, {input, filter}, b.attrs());
}

// The result has the shape of the first input of the op being differentiated.
template <Kind kKind>
Tensor input_gradient(const Backward& b, const Tensor& filter, const Tensor& upstream) {
  // Pass just the height and width if they are known. With an unknown batch size, the full shape would come from a
  // Shape op, and the shape rule would then know neither.
  const Shape image_size = {b.input_shape(0).dim(1), b.input_shape(0).dim(2)};
  const bool image_size_suffices = kKind != kDepthwise && image_size.is_fully_defined();
  const Tensor sizes = int32_sizes(image_size_suffices ? IntList(image_size).tensor() : b.input_dims(0));
  return execute(ops_of(kKind).input_gradient, {sizes, filter, upstream}, b.attrs());
}

// The result has the shape of the second input of the op being differentiated.
template <Kind kKind>
Tensor filter_gradient(const Backward& b, const Tensor& input, const Tensor& upstream) {
  return execute(ops_of(kKind).filter_gradient, {input, int32_sizes(b.input_dims(1)), upstream}, b.attrs());
}

template <Kind kKind, ConvolutionElements::Result kResult>
void form_for(ScalarCall& call) {
  using Result = ConvolutionElements::Result;
  const ConvolutionElements tensors = {.input = kResult == Result::input ? call.output() : call.input(0),
                                       .filter = kResult == Result::filter ? call.output() : call.input(1),
                                       .output = kResult == Result::output ? call.output() : call.input(2),
                                       .result = kResult};
  const kernels::Convolution shape = convolution_of(kKind, call, tensors.input.shape(), tensors.filter.shape());
  convolution_form(call, shape, kKind == kDepthwise, groups_of(kKind, call), tensors);
}

// The attributes of a grouped op are those of the plain one, and then `groups`.
std::span<const Attr> attrs_of_one_group(const OpAttributes& call) {
  return call.attrs().first(call.attrs().size() - 1);
}

Tensors decompose_grouped(const FusedCall& call) {
  const int64_t groups = groups_of(kGrouped, call);
  const Tensors inputs = split(call.input(0), groups, 3);
  const Tensors filters = split(call.input(1), groups, 3);
  Tensors outputs;
  for (int64_t i = 0; i < groups; ++i) {
    outputs.push_back(execute(ops_of(kPlain).forward, {inputs[i], filters[i]}, attrs_of_one_group(call)));
  }
  return {concat(outputs, 3)};
}

Tensors decompose_grouped_input_gradient(const FusedCall& call) {
  const int64_t groups = groups_of(kGrouped, call);
  const Tensors filters = split(call.input(1), groups, 3);
  const Tensors upstreams = split(call.input(2), groups, 3);
  const Tensor image_size = call.shape(0) == Shape{4} ? slice(call.input(0), 1, 2) : call.input(0);
  Tensors gradients;
  for (int64_t i = 0; i < groups; ++i) {
    const OpDef& plain = ops_of(kPlain).input_gradient;
    gradients.push_back(execute(plain, {image_size, filters[i], upstreams[i]}, attrs_of_one_group(call)));
  }
  return {concat(gradients, 3)};
}

// Adds the output and the attributes.
constexpr OpDef with_convolution_attrs(Kind kind, OpDef op) {
  op = op.output("output", "T")
           .type("T", kind == kDepthwise ? kFloating : DTypes{float32, float64, int32})
           .attr("strides", AttrKind::integer_list);
  if (kind != kDepthwise) op = op.attr("use_cudnn_on_gpu", true);  // Part of TensorFlow's signature, and unused here.
  op = with_padding(op).attr("dilations", {1, 1, 1, 1});
  return kind == kGrouped ? op.attr("groups", 1).at_least(1) : op;
}

template <Kind kKind>
constexpr OpDef forward_op(std::string_view name) {
  return with_convolution_attrs(kKind, OpDef(name).input("input", "T").input("filter", "T"))
      .shape(forward_shape<kKind>)
      .kernel(forward_kernel<kKind>)
      .scalar_form(form_for<kKind, ConvolutionElements::Result::output>)
      .slicing(slice_forward)
      .gradient(0, kInput1, [](const Backward& b) { return input_gradient<kKind>(b, b.input(1), b.upstream()); })
      .gradient(1, kInput0, [](const Backward& b) { return filter_gradient<kKind>(b, b.input(0), b.upstream()); });
}

template <Kind kKind>
constexpr OpDef input_gradient_op(std::string_view name) {
  const OpDef op = OpDef(name).input("input_sizes", int32).input("filter", "T").input("out_backprop", "T");
  return with_convolution_attrs(kKind, op)
      .shape(input_gradient_shape<kKind>)
      .kernel(input_gradient_kernel<kKind>)
      .scalar_form(form_for<kKind, ConvolutionElements::Result::input>)
      .slicing(slice_input_gradient)
      .gradient(1, kInput2, [](const Backward& b) { return filter_gradient<kKind>(b, b.upstream(), b.input(2)); })
      .gradient(2, kInput1, [](const Backward& b) { return convolve<kKind>(b, b.upstream(), b.input(1)); });
}

template <Kind kKind>
constexpr OpDef filter_gradient_op(std::string_view name) {
  const OpDef op = OpDef(name).input("input", "T").input("filter_sizes", int32).input("out_backprop", "T");
  return with_convolution_attrs(kKind, op)
      .shape(filter_gradient_shape<kKind>)
      .kernel(filter_gradient_kernel<kKind>)
      .scalar_form(form_for<kKind, ConvolutionElements::Result::filter>)
      .slicing(slice_filter_gradient)
      .gradient(0, kInput2, [](const Backward& b) { return input_gradient<kKind>(b, b.upstream(), b.input(2)); })
      .gradient(2, kInput0, [](const Backward& b) { return convolve<kKind>(b, b.input(0), b.upstream()); });
}

constexpr OpDef kConv2D = forward_op<kPlain>("Conv2D").batching(batch_convolution);
constexpr OpDef kConv2DBackpropInput = input_gradient_op<kPlain>("Conv2DBackpropInput").batching(batch_input_gradient);
constexpr OpDef kConv2DBackpropFilter =
    filter_gradient_op<kPlain>("Conv2DBackpropFilter").batching(batch_filter_gradient);

constexpr OpDef kGroupedConv2D =
    forward_op<kGrouped>("GroupedConv2D").batching(batch_grouped_convolution).decomposition(decompose_grouped);
constexpr OpDef kGroupedBackpropInput = input_gradient_op<kGrouped>("GroupedConv2DBackpropInput")
                                            .batching(batch_grouped_input_gradient)
                                            .decomposition(decompose_grouped_input_gradient);
constexpr OpDef kGroupedBackpropFilter =
    filter_gradient_op<kGrouped>("GroupedConv2DBackpropFilter").batching(batch_grouped_filter_gradient);

constexpr OpDef kDepthwiseConv2d =
    forward_op<kDepthwise>("DepthwiseConv2dNative").batching(batch_depthwise_convolution);
constexpr OpDef kDepthwiseBackpropInput =
    input_gradient_op<kDepthwise>("DepthwiseConv2dNativeBackpropInput").batching(batch_depthwise_input_gradient);
constexpr OpDef kDepthwiseBackpropFilter =
    filter_gradient_op<kDepthwise>("DepthwiseConv2dNativeBackpropFilter").batching(batch_depthwise_filter_gradient);

ConvolutionOps ops_of(Kind kind) {
  if (kind == kPlain) {
    return {.forward = kConv2D, .input_gradient = kConv2DBackpropInput, .filter_gradient = kConv2DBackpropFilter};
  }
  if (kind == kGrouped) {
    return {
        .forward = kGroupedConv2D, .input_gradient = kGroupedBackpropInput, .filter_gradient = kGroupedBackpropFilter};
  }
  return {.forward = kDepthwiseConv2d,
          .input_gradient = kDepthwiseBackpropInput,
          .filter_gradient = kDepthwiseBackpropFilter};
}

Kind kind_for(const nn::Conv2DOptions& options) { return options.groups == 1 ? kPlain : kGrouped; }

std::vector<Attr> attrs_for(Kind kind, const nn::Conv2DOptions& options) {
  std::vector<Attr> attrs = {spatial_list(options.strides), padding_name(options.padding),
                             padding_list(options.padding), "NHWC", spatial_list(options.dilations)};
  if (kind != kDepthwise) attrs.insert(attrs.begin() + 1, /*use_cudnn_on_gpu=*/true);
  if (kind == kGrouped) attrs.emplace_back(options.groups);
  return attrs;
}

nn::Conv2DOptions as_2d_options(std::string_view function, const nn::Conv1DOptions& options) {
  return {.strides = {1, options.stride},
          .padding = padding_along_row(function, options.padding),
          .dilations = {1, options.dilation},
          .groups = options.groups};
}

// Turns the output shape of a transposed 1-D convolution into that of the 2-D one, by inserting a 1 before the length.
Tensor with_height_of_one(const Tensor& sizes) {
  if (sizes.shape() != Shape{1} && sizes.shape() != Shape{3}) {
    fail("conv1d_transpose: output_shape must hold 3 extents, or just the length, but has shape {}", sizes.shape());
  }
  const bool has_batch = sizes.shape()[0] == 3;
  const int64_t position = has_batch ? 1 : 0;
  if (sizes.is_symbolic()) {
    const Tensors parts = split(sizes, {position, -1});
    return concat({parts[0], constant({1}), parts[1]}, 0);
  }
  // A concrete list stays concrete, so that a graph knows the shape of the result.
  auto numbers = sizes.to_vector<int64_t>();
  numbers.insert(numbers.begin() + position, 1);
  return IntList(numbers).tensor();
}

constexpr OpDef kFusedConv2D =
    with_convolution_attrs(kPlain, OpDef("FusedConv2D").input("input", "T").input("filter", "T").input("bias", "T"))
        .attr("relu", false)
        .trait(Trait::no_derivative)
        .shape(fused_shape)
        .kernel(fused_kernel)
        .batching(batch_fused_convolution)
        .slicing(slice_forward);

}  // namespace

bool is_convolution(const OpDef& op) { return &op == &kConv2D || &op == &kGroupedConv2D || &op == &kDepthwiseConv2d; }

std::optional<ConvolutionShape> convolution_shape(const OpCall& call) {
  Kind kind = kPlain;
  if (&call.op() == &kGroupedConv2D) kind = kGrouped;
  if (&call.op() == &kDepthwiseConv2d) kind = kDepthwise;

  kernels::Convolution shape = convolution_of(kind, call, call.shape(0), call.shape(1));
  const int64_t groups = kind == kDepthwise ? shape.windows.channels : groups_of(kind, call);
  if (kind != kPlain && groups == 1) return std::nullopt;
  if (kind == kDepthwise) shape.filters *= groups;
  return ConvolutionShape{.shape = shape, .groups = groups};
}

OpList convolution_ops() {
  static constexpr const OpDef* kOps[] = {&kConv2D,          &kConv2DBackpropInput,    &kConv2DBackpropFilter,
                                          &kDepthwiseConv2d, &kDepthwiseBackpropInput, &kDepthwiseBackpropFilter,
                                          &kGroupedConv2D,   &kGroupedBackpropInput,   &kGroupedBackpropFilter,
                                          &kFusedConv2D};
  return kOps;
}

namespace nn {

Tensor conv2d(const Tensor& input, const Tensor& filters, const Conv2DOptions& options) {
  const Kind kind = kind_for(options);
  return execute(ops_of(kind).forward, {input, filters}, attrs_for(kind, options));
}

Tensor conv1d(const Tensor& input, const Tensor& filters, const Conv1DOptions& options) {
  const Tensor images = sequences_as_images("conv1d", input);
  return images_as_sequences(conv2d(images, filter_as_row("conv1d", filters), as_2d_options("conv1d", options)));
}

Tensor depthwise_conv2d(const Tensor& input, const Tensor& filter, const Conv2DOptions& options) {
  if (options.groups != 1) {
    fail("a depthwise convolution has a group for each channel, so leave out groups, which is {}", options.groups);
  }
  return execute(kDepthwiseConv2d, {input, filter}, attrs_for(kDepthwise, options));
}

Tensor depthwise_conv1d(const Tensor& input, const Tensor& filter, const Conv1DOptions& options) {
  constexpr std::string_view kName = "depthwise_conv1d";
  const Tensor images = sequences_as_images(kName, input);
  return images_as_sequences(depthwise_conv2d(images, filter_as_row(kName, filter), as_2d_options(kName, options)));
}

Tensor conv2d_transpose(const Tensor& input, const Tensor& filters, const IntList& output_shape,
                        const Conv2DOptions& options) {
  const Tensor sizes = int32_sizes(output_shape.tensor());
  const Kind kind = kind_for(options);
  return execute(ops_of(kind).input_gradient, {sizes, filters, input}, attrs_for(kind, options));
}

Tensor conv1d_transpose(const Tensor& input, const Tensor& filters, const IntList& output_shape,
                        const Conv1DOptions& options) {
  constexpr std::string_view kName = "conv1d_transpose";
  const Tensor sizes = with_height_of_one(int32_sizes(output_shape.tensor()));
  const Tensor images = sequences_as_images(kName, input);
  const Tensor result = conv2d_transpose(images, filter_as_row(kName, filters), sizes, as_2d_options(kName, options));
  return images_as_sequences(result);
}

}  // namespace nn
}  // namespace tapeflow
