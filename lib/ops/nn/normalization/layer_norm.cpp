// Layer normalisation along the last axis.
#include <cmath>

#include "kernels/nn/normalization.hpp"
#include "lib/ops/nn/channels.hpp"
#include "lib/ops/reduce/norm.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/folding.hpp"
#include "lib/ops/support/slicing.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/nn/normalization.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

// The inputs of both ops. LayerNormGrad has dy, the gradient of LayerNorm's output, in place of the offset. Its outputs
// are the gradients of LayerNorm's inputs, in the same order.
enum : uint8_t { kInput, kGain, kShift, kUpstream = kShift };

kernels::Normalization normalization_of(const OpCall& call) {
  const kernels::AroundAxis rows = around_axis(call.shape(kInput), -1);
  return {.rows = rows.outer, .columns = rows.extent, .epsilon = call.attr<double>("epsilon")};
}

Shapes layer_norm_grad_shapes(const OpCall& call) {
  const Shape x = merge_shapes(call.shape(kInput), call.shape(kUpstream));
  require_epsilon(call);
  require_per_channel(call, kGain, "the scale", x);
  return {x, call.shape(kGain), call.shape(kGain)};
}

Kernel layer_norm_grad_kernel(const OpCall& call) {
  const kernels::Normalization shape = normalization_of(call);
  return visit_floating(call.dtype(kInput), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      const kernels::NormGradients<T> gradients = {
          .x = buffers.out<T>(kInput), .gain = buffers.out<T>(kGain), .bias = buffers.out<T>(kShift)};
      kernels::layer_norm_backward(shape, buffers.in<T>(kInput), buffers.in<T>(kGain), buffers.in<T>(kUpstream),
                                   gradients);
    };
  });
}

Tensor row_means(const Tensor& x) { return reduce_mean(x, -1, {.keepdims = true}); }

// 1 / sqrt(variance + epsilon) for each row. The row is divided by `unit` first, so that its squares neither overflow
// nor underflow. The result does not depend on the unit, which therefore needs no gradient.
Tensor inverse_stddevs(const Tensor& centred, double epsilon) {
  const double sqrt_epsilon = std::sqrt(epsilon);
  const Tensor unit = maximum(root_mean_square(stop_gradient(centred), -1, {.keepdims = true}), sqrt_epsilon);
  return rsqrt(row_means(square(centred / unit)) + square(sqrt_epsilon / unit)) / unit;
}

// LayerNormGrad computes the following, where J is the Jacobian of `normalized` for x, which is symmetric. This rule
// goes through it backwards, and `grad_z` is the gradient of z.
//   dx      = J * (dy * scale)
//   dscale  = channel_sums(dy * normalized)
//   doffset = channel_sums(dy)
void layer_norm_grad_gradients(Backward& b) {
  const Tensor& x = b.input(kInput);
  const Tensor& scale = b.input(kGain);
  const Tensor& dy = b.input(kUpstream);
  const Tensor& grad_dx = b.upstream(kInput);
  const Tensor& grad_dscale = b.upstream(kGain);
  const Tensor& grad_doffset = b.upstream(kShift);

  const Tensor centred = x - row_means(x);
  const Tensor inverse_stddev = inverse_stddevs(centred, b.attr<double>("epsilon"));
  const Tensor normalized = centred * inverse_stddev;
  const auto times_jacobian = [&](const Tensor& z) {
    return (z - row_means(z) - normalized * row_means(z * normalized)) * inverse_stddev;
  };

  const Tensor grad_scaled_dy = times_jacobian(grad_dx);
  if (b.needs(kInput)) {
    const Tensor scaled_dy = dy * scale;
    const Tensor grad_normalized =
        grad_dscale * dy -
        (grad_dx * row_means(scaled_dy * normalized) + scaled_dy * row_means(grad_dx * normalized)) * inverse_stddev;
    b.set(kInput,
          times_jacobian(grad_normalized) - normalized * (row_means(grad_scaled_dy * scaled_dy) * inverse_stddev));
  }
  if (b.needs(kGain)) b.set(kGain, channel_sums(grad_scaled_dy * dy));
  if (b.needs(kUpstream)) b.set(kUpstream, grad_scaled_dy * scale + grad_dscale * normalized + grad_doffset);
}

Tensors decompose_layer_norm_grad(const FusedCall& call) {
  const Tensor& dy = call.input(kUpstream);
  const Tensor centred = call.input(kInput) - row_means(call.input(kInput));
  const Tensor inverse_stddev = inverse_stddevs(centred, call.attr<double>("epsilon"));
  const Tensor normalized = centred * inverse_stddev;
  const Tensor scaled_dy = dy * call.input(kGain);
  const Tensor dx =
      (scaled_dy - row_means(scaled_dy) - normalized * row_means(scaled_dy * normalized)) * inverse_stddev;
  return {dx, channel_sums(dy * normalized), channel_sums(dy)};
}

Tensor unit_scale(const Tensor& x) { return ones(dims_between(x, x.rank() - 1), x.dtype()); }

// The first input, normalised but not yet scaled or shifted.
Tensor normalized_input(const BatchedCall& call) {
  const Tensor& x = call.input(kInput);
  const Tensor scale = unit_scale(x);
  return nn::layer_norm(x, scale, zeros_like(scale), {.epsilon = call.attr<double>("epsilon")});
}

// The sum for each channel of each example, as [batch, channels].
Tensor channel_sums_of_examples(const Tensor& batch) { return reduce_sum(merge_axes(batch, 1, batch.rank() - 1), 1); }

// The op would sum dscale and doffset over the whole batch, so only dx comes from it.
Tensors batch_layer_norm_grad(const BatchedCall& call) {
  const Tensor x = call.batched_input(kInput);
  const Tensor dy = call.batched_input(kUpstream);
  Tensors inputs = {x, call.input(kGain), dy};
  if (call.is_batched(kGain)) inputs = {x, unit_scale(x), dy * aligned_with_channels(call, kGain, -1)};
  const Tensor dx = execute_all(call.op(), inputs_of(inputs), call.attrs())[kInput];
  return {dx, channel_sums_of_examples(dy * normalized_input(call)), channel_sums_of_examples(dy)};
}

Slicings slice_layer_norm_grad(const OpCall& call) {
  Slicings slicings;
  for (int axis = 0; axis < call.shape(kInput).rank() - 1; ++axis) {
    slicings.ways.push_back(
        {.inputs = {axis, Slicing::kWhole, axis}, .outputs = {axis, Slicing::kSummed, Slicing::kSummed}});
  }
  return slicings;
}

// This op computes each row's mean and variance again. That costs little once the row is in cache, and the tape then
// need not keep them.
constexpr OpDef kLayerNormGrad = OpDef("LayerNormGrad")
                                     .input("x", "T")
                                     .input("scale", "T")
                                     .input("dy", "T")
                                     .output("dx", "T")
                                     .output("dscale", "T")
                                     .output("doffset", "T")
                                     .attr("epsilon", 1e-3)
                                     .type("T", kFloating)
                                     .shapes(layer_norm_grad_shapes)
                                     .kernel(layer_norm_grad_kernel)
                                     .batching(batch_layer_norm_grad)
                                     .slicing(slice_layer_norm_grad)
                                     .gradients(kInputs, layer_norm_grad_gradients)
                                     .decomposition(decompose_layer_norm_grad);

Shape layer_norm_shape(const OpCall& call) {
  require_epsilon(call);
  require_per_channel(call, kGain, "the scale", call.shape(kInput));
  require_per_channel(call, kShift, "the offset", call.shape(kInput));
  return call.shape(kInput);
}

Kernel layer_norm_kernel(const OpCall& call) {
  const kernels::Normalization shape = normalization_of(call);
  return visit_floating(call.dtype(kInput), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      kernels::layer_norm(shape, buffers.in<T>(kInput), buffers.in<T>(kGain), buffers.in<T>(kShift), buffers.out<T>());
    };
  });
}

void layer_norm_gradients(Backward& b) {
  Tensors gradients = execute_all(kLayerNormGrad, {b.input(kInput), b.input(kGain), b.upstream()}, b.attrs());
  for (const int input : {kInput, kGain, kShift}) b.set(input, std::move(gradients[input]));
}

Tensors decompose_layer_norm(const FusedCall& call) {
  const Tensor centred = call.input(kInput) - row_means(call.input(kInput));
  const Tensor normalized = centred * inverse_stddevs(centred, call.attr<double>("epsilon"));
  return {normalized * call.input(kGain) + call.input(kShift)};
}

Tensors batch_layer_norm(const BatchedCall& call) {
  if (!call.is_batched(kGain) && !call.is_batched(kShift)) {
    return execute_all(call.op(), {call.input(kInput), call.input(kGain), call.input(kShift)}, call.attrs());
  }
  return {normalized_input(call) * aligned_with_channels(call, kGain, -1) + aligned_with_channels(call, kShift, -1)};
}

constexpr OpDef kLayerNorm =
    OpDef("LayerNorm")
        .input("x", "T")
        .input("scale", "T")
        .input("offset", "T")
        .output("y", "T")
        .attr("epsilon", 1e-3)
        .type("T", kFloating)
        .shape(layer_norm_shape)
        .kernel(layer_norm_kernel)
        .batching(batch_layer_norm)
        .slicing([](const OpCall& call) { return slice_along_other_axes(call, -1, kInput, kInput + 1); })
        .gradients(kInput0 | kInput1, layer_norm_gradients)
        .decomposition(decompose_layer_norm);

}  // namespace

OpList layer_norm_ops() {
  static constexpr const OpDef* kOps[] = {&kLayerNorm, &kLayerNormGrad};
  return kOps;
}

Tensor nn::layer_norm(const Tensor& x, const Tensor& scale, const Tensor& offset, const NormalizationOptions& options) {
  return execute(kLayerNorm, {x, scale, offset}, {options.epsilon});
}

}  // namespace tapeflow
