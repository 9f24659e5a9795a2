// Layer normalisation along the last axis.
#include <cmath>

#include "kernels/nn/normalization.hpp"
#include "lib/ops/nn/channels.hpp"
#include "lib/ops/reduce/norm.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/op.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/nn/normalization.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

kernels::Normalization plan(const OpCall& call) {
  const kernels::AroundAxis rows = around_axis(call.shape(0), -1);
  return {rows.outer, rows.extent, call.attr<double>("epsilon")};
}

Shapes grad_shapes(const OpCall& call) {
  const Shape x = merge_shapes(call.shape(0), call.shape(2));
  require_epsilon(call);
  require_per_channel(call, 1, "the scale", x);
  return {x, call.shape(1), call.shape(1)};
}

Kernel grad_kernel(const OpCall& call) {
  return visit_floating(call.dtype(0), [shape = plan(call)]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      kernels::layer_norm_backward<T>(shape, buffers.in<T>(0), buffers.in<T>(1), buffers.in<T>(2),
                                      {buffers.out<T>(0), buffers.out<T>(1), buffers.out<T>(2)});
    };
  });
}

Tensor row_means(const Tensor& x) { return reduce_mean(x, -1, {.keepdims = true}); }

// 1 / sqrt(variance + epsilon), in a unit that keeps the squares in range. Any unit will do, so it needs no gradient.
Tensor inverse_deviations(const Tensor& centred, double epsilon) {
  const double floor = std::sqrt(epsilon);
  const Tensor unit = maximum(root_mean_square(stop_gradient(centred), -1, {.keepdims = true}), floor);
  return rsqrt(row_means(square(centred / unit)) + square(floor / unit)) / unit;
}

void grad_gradients(Backward& b) {
  const Tensor &x = b.input(0), &scale = b.input(1), &dy = b.input(2);
  const Tensor &of_dx = b.upstream(0), &of_dscale = b.upstream(1), &of_doffset = b.upstream(2);
  const Tensor centred = x - row_means(x);
  const Tensor inverse = inverse_deviations(centred, b.attr<double>("epsilon"));
  const Tensor normal = centred * inverse;
  // Multiplies by the Jacobian of `normal`, which is symmetric. The op's dx is this of dy * scale.
  const auto pull = [&](const Tensor& z) { return (z - row_means(z) - normal * row_means(z * normal)) * inverse; };

  const Tensor pulled = pull(of_dx);
  if (b.needs(0)) {
    const Tensor scaled = dy * scale;
    const Tensor of_normal =
        of_dscale * dy - (of_dx * row_means(scaled * normal) + scaled * row_means(of_dx * normal)) * inverse;
    b.set(0, pull(of_normal) - normal * (row_means(pulled * scaled) * inverse));
  }
  if (b.needs(1)) b.set(1, channel_sums(pulled * dy));
  if (b.needs(2)) b.set(2, pulled * scale + of_dscale * normal + of_doffset);
}

// It finds the moments again: they cost little once a row is in cache, and the tape keeps less.
constexpr OpDef kLayerNormGrad = OpDef("LayerNormGrad")
                                     .input("x", "T")
                                     .input("scale", "T")
                                     .input("dy", "T")
                                     .output("dx", "T")
                                     .output("dscale", "T")
                                     .output("doffset", "T")
                                     .attr("epsilon", 1e-3)
                                     .type("T", kFloating)
                                     .shapes(grad_shapes)
                                     .kernel(grad_kernel)
                                     .gradients(kInputs, grad_gradients);

Shape layer_norm_shape(const OpCall& call) {
  require_epsilon(call);
  require_per_channel(call, 1, "the scale", call.shape(0));
  require_per_channel(call, 2, "the offset", call.shape(0));
  return call.shape(0);
}

Kernel layer_norm_kernel(const OpCall& call) {
  return visit_floating(call.dtype(0), [shape = plan(call)]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      kernels::layer_norm(shape, buffers.in<T>(0), buffers.in<T>(1), buffers.in<T>(2), buffers.out<T>());
    };
  });
}

void layer_norm_gradients(Backward& b) {
  Tensors gradients = execute_all(kLayerNormGrad, {b.input(0), b.input(1), b.upstream()}, b.attrs());
  for (int input = 0; input < 3; ++input) b.set(input, std::move(gradients[input]));
}

Tensors decompose_layer_norm(const FusedCall& call) {
  const Tensor& x = call.input(0);
  const Tensor mean = row_means(x);
  const Tensor variance = row_means(square(x - mean));
  return {normalize_with_moments(call, mean, variance)};
}

constexpr OpDef kLayerNorm = OpDef("LayerNorm")
                                 .input("x", "T")
                                 .input("scale", "T")
                                 .input("offset", "T")
                                 .output("y", "T")
                                 .attr("epsilon", 1e-3)
                                 .type("T", kFloating)
                                 .shape(layer_norm_shape)
                                 .kernel(layer_norm_kernel)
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
