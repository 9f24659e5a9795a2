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
enum : uint8_t { kX, kScale, kOffset, kDy = kOffset };

kernels::Normalization normalization_of(const OpCall& call) {
  const kernels::AroundAxis rows = around_axis(call.shape(kX), -1);
  return {.rows = rows.outer, .columns = rows.extent, .epsilon = call.attr<double>("epsilon")};
}

Shapes layer_norm_grad_shapes(const OpCall& call) {
  const Shape x = merge_shapes(call.shape(kX), call.shape(kDy));
  require_epsilon(call);
  require_per_channel(call, kScale, "the scale", x);
  return {x, call.shape(kScale), call.shape(kScale)};
}

Kernel layer_norm_grad_kernel(const OpCall& call) {
  const kernels::Normalization shape = normalization_of(call);
  return visit_floating(call.dtype(kX), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      const kernels::NormGradients<T> gradients = {
          .x = buffers.out<T>(kX), .gain = buffers.out<T>(kScale), .bias = buffers.out<T>(kOffset)};
      kernels::layer_norm_backward(shape, buffers.in<T>(kX), buffers.in<T>(kScale), buffers.in<T>(kDy), gradients);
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
  const Tensor& x = b.input(kX);
  const Tensor& scale = b.input(kScale);
  const Tensor& dy = b.input(kDy);
  const Tensor& grad_dx = b.upstream(kX);
  const Tensor& grad_dscale = b.upstream(kScale);
  const Tensor& grad_doffset = b.upstream(kOffset);

  const Tensor centred = x - row_means(x);
  const Tensor inverse_stddev = inverse_stddevs(centred, b.attr<double>("epsilon"));
  const Tensor normalized = centred * inverse_stddev;
  const auto times_jacobian = [&](const Tensor& z) {
    return (z - row_means(z) - normalized * row_means(z * normalized)) * inverse_stddev;
  };

  const Tensor grad_scaled_dy = times_jacobian(grad_dx);
  if (b.needs(kX)) {
    const Tensor scaled_dy = dy * scale;
    const Tensor grad_normalized =
        grad_dscale * dy -
        (grad_dx * row_means(scaled_dy * normalized) + scaled_dy * row_means(grad_dx * normalized)) * inverse_stddev;
    b.set(kX, times_jacobian(grad_normalized) - normalized * (row_means(grad_scaled_dy * scaled_dy) * inverse_stddev));
  }
  if (b.needs(kScale)) b.set(kScale, channel_sums(grad_scaled_dy * dy));
  if (b.needs(kDy)) b.set(kDy, grad_scaled_dy * scale + grad_dscale * normalized + grad_doffset);
}

Tensors decompose_layer_norm_grad(const FusedCall& call) {
  const Tensor& dy = call.input(kDy);
  const Tensor centred = call.input(kX) - row_means(call.input(kX));
  const Tensor inverse_stddev = inverse_stddevs(centred, call.attr<double>("epsilon"));
  const Tensor normalized = centred * inverse_stddev;
  const Tensor scaled_dy = dy * call.input(kScale);
  const Tensor dx =
      (scaled_dy - row_means(scaled_dy) - normalized * row_means(scaled_dy * normalized)) * inverse_stddev;
  return {dx, channel_sums(dy * normalized), channel_sums(dy)};
}

Tensor unit_scale(const Tensor& x) { return ones(dims_between(x, x.rank() - 1), x.dtype()); }

// The first input, normalised but not yet scaled or shifted.
Tensor normalized_input(const BatchedCall& call) {
  const Tensor& x = call.input(kX);
  const Tensor scale = unit_scale(x);
  return nn::layer_norm(x, scale, zeros_like(scale), {.epsilon = call.attr<double>("epsilon")});
}

// The sum for each channel of each example, as [batch, channels].
Tensor channel_sums_of_examples(const Tensor& batch) { return reduce_sum(merge_axes(batch, 1, batch.rank() - 1), 1); }

// The op would sum dscale and doffset over the whole batch, so only dx comes from it.
Tensors batch_layer_norm_grad(const BatchedCall& call) {
  const Tensor x = call.batched_input(kX);
  const Tensor dy = call.batched_input(kDy);
  Tensors inputs = {x, call.input(kScale), dy};
  if (call.is_batched(kScale)) inputs = {x, unit_scale(x), dy * aligned_with_channels(call, kScale, -1)};
  const Tensor dx = execute_all(call.op(), inputs_of(inputs), call.attrs())[kX];
  return {dx, channel_sums_of_examples(dy * normalized_input(call)), channel_sums_of_examples(dy)};
}

Slicings slice_layer_norm_grad(const OpCall& call) {
  Slicings slicings;
  for (int axis = 0; axis < call.shape(kX).rank() - 1; ++axis) {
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
  require_per_channel(call, kScale, "the scale", call.shape(kX));
  require_per_channel(call, kOffset, "the offset", call.shape(kX));
  return call.shape(kX);
}

Kernel layer_norm_kernel(const OpCall& call) {
  const kernels::Normalization shape = normalization_of(call);
  return visit_floating(call.dtype(kX), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      kernels::layer_norm(shape, buffers.in<T>(kX), buffers.in<T>(kScale), buffers.in<T>(kOffset), buffers.out<T>());
    };
  });
}

void layer_norm_gradients(Backward& b) {
  Tensors gradients = execute_all(kLayerNormGrad, {b.input(kX), b.input(kScale), b.upstream()}, b.attrs());
  for (const int input : {kX, kScale, kOffset}) b.set(input, std::move(gradients[input]));
}

Tensors decompose_layer_norm(const FusedCall& call) {
  const Tensor centred = call.input(kX) - row_means(call.input(kX));
  const Tensor normalized = centred * inverse_stddevs(centred, call.attr<double>("epsilon"));
  return {normalized * call.input(kScale) + call.input(kOffset)};
}

Tensors batch_layer_norm(const BatchedCall& call) {
  if (!call.is_batched(kScale) && !call.is_batched(kOffset)) {
    return execute_all(call.op(), {call.input(kX), call.input(kScale), call.input(kOffset)}, call.attrs());
  }
  return {normalized_input(call) * aligned_with_channels(call, kScale, -1) + aligned_with_channels(call, kOffset, -1)};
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
        .slicing([](const OpCall& call) { return slice_along_other_axes(call, -1, kX, kX + 1); })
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
