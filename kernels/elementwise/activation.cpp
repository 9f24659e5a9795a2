// Activations and their fused gradients.
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/elementwise/integer_math.hpp"
#include "kernels/elementwise/scalar_math.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/activation.cpp"
#include <hwy/foreach_target.h>

#include "kernels/elementwise/vector_loop-inl.hpp"
#include "kernels/simd/gaussian-inl.hpp"
#include "kernels/simd/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

using math::at_least;
using math::at_most;
using math::splat;

template <class V>
HWY_INLINE V rectified(V x) {
  return at_least(x, splat<V>(0));
}

template <class V>
HWY_INLINE V rectified_to_six(V x) {
  return at_most(rectified(x), splat<V>(6));
}

template <class V>
HWY_INLINE V leaky(V x, V alpha) {
  return hn::IfThenElse(hn::Gt(x, splat<V>(0)), x, hn::Mul(x, alpha));
}

template <class V>
HWY_INLINE V exponential_linear(V x) {
  return hn::IfThenElse(hn::Lt(x, splat<V>(0)), math::expm1_nonpositive(at_most(x, splat<V>(0))), x);
}

template <class V>
HWY_INLINE V scaled_exponential_linear(V x) {
  const V scale = hn::IfThenElse(hn::Lt(x, splat<V>(0)), splat<V>(kSeluScale * kSeluAlpha), splat<V>(kSeluScale));
  return hn::Mul(scale, exponential_linear(x));
}

template <class V>
HWY_INLINE V smooth_plus(V x) {
  const V one = splat<V>(1);
  const V small = math::exp_nonpositive(hn::Neg(hn::Abs(x)));
  const V sum = hn::Add(one, small);
  const V rounded_off = hn::Sub(small, hn::Sub(sum, one));
  return hn::Add(rectified(x), hn::Add(math::log_of_normal(sum, splat<V>(0)), hn::Div(rounded_off, sum)));
}

template <class V>
HWY_INLINE V smooth_sign(V x) {
  return hn::Div(x, hn::Add(hn::Abs(x), splat<V>(1)));
}

// Beyond this a gate is 0 or 1 to the last bit, and the clamp keeps infinities out of products with it.
template <class V>
HWY_INLINE V within_gate_reach(V x) {
  return at_most(at_least(x, splat<V>(math::kLowestExponential<V>)), splat<V>(40));
}

/// x sigmoid(gate), for a gate that grows at least as fast as x.
template <class V>
HWY_INLINE V gated(V x, V gate) {
  const auto [above, below] = math::sigmoid_odds(gate);
  const V result = hn::Div(hn::Mul(within_gate_reach(x), above), hn::Add(above, below));
  return hn::IfThenElse(hn::Gt(gate, splat<V>(18, 38)), x, result);
}

/// The slope of `gated`, given x times the slope of the gate.
template <class V>
HWY_INLINE V gated_slope(V gate, V x_gate_slope) {
  const auto [above, below] = math::sigmoid_odds(gate);
  const V total = hn::Add(above, below);
  const V slope = hn::Div(hn::Mul(above, hn::MulAdd(x_gate_slope, hn::Div(below, total), splat<V>(1))), total);
  return hn::IfThenElse(hn::Ge(gate, splat<V>(40)), splat<V>(1), slope);
}

template <class V>
HWY_INLINE V self_gated(V x) {
  return gated(x, x);
}

template <class V>
HWY_INLINE V self_gated_grad(V dy, V x) {
  return hn::Mul(dy, gated_slope(x, within_gate_reach(x)));
}

/// The gate of GELU's tanh form, as (1 + tanh(u)) / 2 is sigmoid(2 u); with a `cubic_weight` of 3, x times its slope.
template <class V>
HWY_INLINE V cubic_gate(V x, double cubic_weight = 1) {
  const V clamped = within_gate_reach(x);
  return hn::Mul(clamped, math::polynomial(hn::Mul(clamped, clamped), kGeluGateLinear, cubic_weight * kGeluGateCubic));
}

template <class V>
HWY_INLINE V cubic_gated(V x) {
  return gated(x, cubic_gate(x));
}

template <class V>
HWY_INLINE V cubic_gated_grad(V dy, V x) {
  return hn::Mul(dy, gated_slope(cubic_gate(x), cubic_gate(x, 3)));
}

template <class V>
HWY_INLINE V exact_gelu_grad(V dy, V x) {
  return hn::Mul(dy, math::gelu_slope(x));
}

template <class V>
HWY_INLINE V through_tanh(V y, V dy) {
  return hn::Mul(dy, hn::NegMulAdd(y, y, splat<V>(1)));
}

template <class V>
HWY_INLINE V through_tanh_grad(V y, V dy, V ddx) {
  return hn::Mul(hn::Mul(y, splat<V>(-2)), hn::Mul(dy, ddx));
}

template <class V>
HWY_INLINE V through_sigmoid(V y, V dy) {
  return hn::Mul(hn::Mul(dy, y), hn::Sub(splat<V>(1), y));
}

template <class V>
HWY_INLINE V through_relu(V dy, V y) {
  return hn::IfThenElseZero(hn::Gt(y, splat<V>(0)), dy);
}

const Loops& relu() { return kNumericLoops<rectified<Floats>, rectified<Doubles>, integer::Relu>; }
const Loops& relu6() { return kNumericLoops<rectified_to_six<Floats>, rectified_to_six<Doubles>, integer::Relu6>; }
const Loops& leaky_relu() { return kVectorLoops<leaky<Floats>, leaky<Doubles>>; }
const Loops& elu() { return kVectorLoops<exponential_linear<Floats>, exponential_linear<Doubles>, 4>; }
const Loops& selu() { return kVectorLoops<scaled_exponential_linear<Floats>, scaled_exponential_linear<Doubles>, 4>; }
const Loops& sigmoid() { return kVectorLoops<math::sigmoid<Floats>, math::sigmoid<Doubles>, 3>; }
const Loops& silu() { return kVectorLoops<self_gated<Floats>, self_gated<Doubles>, 4>; }
const Loops& softplus() { return kVectorLoops<smooth_plus<Floats>, smooth_plus<Doubles>, 8>; }
const Loops& softsign() { return kVectorLoops<smooth_sign<Floats>, smooth_sign<Doubles>, 2>; }
const Loops& gelu() { return kFloat32VectorLoops<math::gelu<Floats>, scalar::gelu, 6>; }
const Loops& gelu_tanh() { return kVectorLoops<cubic_gated<Floats>, cubic_gated<Doubles>, 5>; }

const Loops& tanh_grad() { return kVectorLoops<through_tanh<Floats>, through_tanh<Doubles>>; }
const Loops& tanh_grad_grad() { return kVectorLoops<through_tanh_grad<Floats>, through_tanh_grad<Doubles>>; }
const Loops& sigmoid_grad() { return kVectorLoops<through_sigmoid<Floats>, through_sigmoid<Doubles>>; }
const Loops& relu_grad() { return kVectorLoops<through_relu<Floats>, through_relu<Doubles>>; }
const Loops& silu_grad() { return kVectorLoops<self_gated_grad<Floats>, self_gated_grad<Doubles>, 5>; }
const Loops& gelu_grad() { return kFloat32VectorLoops<exact_gelu_grad<Floats>, scalar::gelu_grad, 6>; }
const Loops& gelu_tanh_grad() { return kVectorLoops<cubic_gated_grad<Floats>, cubic_gated_grad<Doubles>, 6>; }

}  // namespace
}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapeflow::kernels {

TAPEFLOW_DISPATCH_LOOPS(relu)
TAPEFLOW_DISPATCH_LOOPS(relu6)
TAPEFLOW_DISPATCH_LOOPS(leaky_relu)
TAPEFLOW_DISPATCH_LOOPS(elu)
TAPEFLOW_DISPATCH_LOOPS(selu)
TAPEFLOW_DISPATCH_LOOPS(sigmoid)
TAPEFLOW_DISPATCH_LOOPS(silu)
TAPEFLOW_DISPATCH_LOOPS(softplus)
TAPEFLOW_DISPATCH_LOOPS(softsign)
TAPEFLOW_DISPATCH_LOOPS(gelu)
TAPEFLOW_DISPATCH_LOOPS(gelu_tanh)
TAPEFLOW_DISPATCH_LOOPS(tanh_grad)
TAPEFLOW_DISPATCH_LOOPS(tanh_grad_grad)
TAPEFLOW_DISPATCH_LOOPS(sigmoid_grad)
TAPEFLOW_DISPATCH_LOOPS(relu_grad)
TAPEFLOW_DISPATCH_LOOPS(silu_grad)
TAPEFLOW_DISPATCH_LOOPS(gelu_grad)
TAPEFLOW_DISPATCH_LOOPS(gelu_tanh_grad)

}  // namespace tapeflow::kernels
#endif
