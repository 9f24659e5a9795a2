// Activations and their fused gradients, and logaddexp, which is a softplus.
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/elementwise/integer_math.hpp"
#include "kernels/elementwise/scalar_math.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/activation.cpp"
#include <hwy/foreach_target.h>

#include "kernels/elementwise/gaussian-inl.hpp"
#include "kernels/elementwise/vector_loop-inl.hpp"
#include "kernels/simd/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

// The functions on vectors. Each has the name of the function of elementwise.hpp that it implements.
namespace vec {

using math::at_least;
using math::at_most;
using math::clamp_to_sigmoid_range;
using math::splat;

template <class V>
HWY_INLINE V relu(V x) {
  return at_least(x, splat<V>(0));
}

template <class V>
HWY_INLINE V relu6(V x) {
  return at_most(relu(x), splat<V>(6));
}

template <class V>
HWY_INLINE V leaky_relu(V x, V alpha) {
  return hn::IfThenElse(hn::Gt(x, splat<V>(0)), x, hn::Mul(x, alpha));
}

template <class V>
HWY_INLINE V elu(V x) {
  return hn::IfThenElse(hn::Lt(x, splat<V>(0)), math::expm1_nonpositive(at_most(x, splat<V>(0))), x);
}

template <class V>
HWY_INLINE V selu(V x) {
  const V scale = hn::IfThenElse(hn::Lt(x, splat<V>(0)), splat<V>(kSeluScale * kSeluAlpha), splat<V>(kSeluScale));
  return hn::Mul(scale, elu(x));
}

/// Uses softplus(x) = max(x, 0) + log1p(e^-|x|), which cannot overflow.
template <class V>
HWY_INLINE V softplus(V x) {
  const V one = splat<V>(1);
  const V exponential = math::exp_nonpositive(hn::Neg(hn::Abs(x)));

  // log1p is the logarithm of the rounded sum, plus a first-order correction for what the rounding lost.
  const V sum = hn::Add(one, exponential);
  const V rounding_error = hn::Sub(exponential, hn::Sub(sum, one));
  const V logarithm = hn::Add(math::log_of_normal(sum, splat<V>(0)), hn::Div(rounding_error, sum));
  return hn::Add(relu(x), logarithm);
}

/// x - y, but 0 if they are the same infinity.
template <class V>
HWY_INLINE V gap(V x, V y) {
  return hn::IfThenZeroElse(hn::Eq(x, y), hn::Sub(x, y));
}

template <class V>
HWY_INLINE V logaddexp(V x, V y) {
  return hn::Add(at_least(x, y), softplus(hn::Neg(hn::Abs(gap(x, y)))));
}

template <class V>
HWY_INLINE V logaddexp_weight(V x, V y) {
  return math::sigmoid(gap(x, y));
}

template <class V>
HWY_INLINE V softsign(V x) {
  return hn::Div(x, hn::Add(hn::Abs(x), splat<V>(1)));
}

// SiLU and the tanh form of GELU are both x sigmoid(gate(x)), for a gate that grows at least as fast as x. Wherever x
// multiplies the sigmoid it is clamped first, so that an infinite x times a sigmoid of 0 does not give NaN.

/// x sigmoid(gate).
template <class V>
HWY_INLINE V gated(V x, V gate) {
  const auto [numerator, denominator] = math::sigmoid_odds(gate);
  const V result = hn::Div(hn::Mul(clamp_to_sigmoid_range(x), numerator), hn::Add(numerator, denominator));
  return hn::IfThenElse(hn::Gt(gate, splat<V>(math::kExpNegligibleBeyond<V>)), x, result);
}

/// The derivative of `gated`: s (1 + x gate'(x) (1 - s)), where s = sigmoid(gate).
template <class V>
HWY_INLINE V gated_derivative(V gate, V x_times_gate_derivative) {
  const auto [numerator, denominator] = math::sigmoid_odds(gate);
  const V total = hn::Add(numerator, denominator);
  const V factor = hn::MulAdd(x_times_gate_derivative, hn::Div(denominator, total), splat<V>(1));
  const V derivative = hn::Div(hn::Mul(numerator, factor), total);
  return hn::IfThenElse(hn::Ge(gate, splat<V>(math::kSigmoidSaturation)), splat<V>(1), derivative);
}

template <class V>
HWY_INLINE V silu(V x) {
  return gated(x, x);
}

template <class V>
HWY_INLINE V silu_grad(V dy, V x) {
  return hn::Mul(dy, gated_derivative(x, clamp_to_sigmoid_range(x)));
}

/// kGeluGateLinear x + cubic x^3. It is a sigmoid's gate because (1 + tanh(u)) / 2 = sigmoid(2 u).
template <class V>
HWY_INLINE V gelu_gate(V x, double cubic) {
  const V clamped = clamp_to_sigmoid_range(x);
  return hn::Mul(clamped, math::polynomial(hn::Mul(clamped, clamped), kGeluGateLinear, cubic));
}

template <class V>
HWY_INLINE V gelu_tanh(V x) {
  return gated(x, gelu_gate(x, kGeluGateCubic));
}

template <class V>
HWY_INLINE V gelu_tanh_grad(V dy, V x) {
  const V x_times_gate_derivative = gelu_gate(x, 3 * kGeluGateCubic);
  return hn::Mul(dy, gated_derivative(gelu_gate(x, kGeluGateCubic), x_times_gate_derivative));
}

template <class V>
HWY_INLINE V gelu_grad(V dy, V x) {
  return hn::Mul(dy, math::gelu_derivative(x));
}

/// As a product, 1 - y^2 stays accurate near y = 1 without a fused multiply-add.
template <class V>
HWY_INLINE V tanh_grad(V y, V dy) {
  const V one = splat<V>(1);
  return hn::Mul(dy, hn::Mul(hn::Sub(one, y), hn::Add(one, y)));
}

template <class V>
HWY_INLINE V tanh_grad_grad(V y, V dy, V ddx) {
  return hn::Mul(hn::Mul(y, splat<V>(-2)), hn::Mul(dy, ddx));
}

template <class V>
HWY_INLINE V sigmoid_grad(V y, V dy) {
  return hn::Mul(hn::Mul(dy, y), hn::Sub(splat<V>(1), y));
}

template <class V>
HWY_INLINE V relu_grad(V dy, V y) {
  return hn::IfThenElseZero(hn::Gt(y, splat<V>(0)), dy);
}

}  // namespace vec

const Loops& relu() { return kNumericLoops<vec::relu<Floats>, vec::relu<Doubles>, integer::Relu>; }
const Loops& relu6() { return kNumericLoops<vec::relu6<Floats>, vec::relu6<Doubles>, integer::Relu6>; }
const Loops& leaky_relu() { return kVectorLoops<vec::leaky_relu<Floats>, vec::leaky_relu<Doubles>>; }
const Loops& elu() { return TAPEFLOW_COSTLY_LOOPS(vec::elu, /*cost=*/4); }
const Loops& selu() { return TAPEFLOW_COSTLY_LOOPS(vec::selu, /*cost=*/4); }
const Loops& sigmoid() { return TAPEFLOW_COSTLY_LOOPS(math::sigmoid, /*cost=*/3); }
const Loops& silu() { return TAPEFLOW_COSTLY_LOOPS(vec::silu, /*cost=*/4); }
const Loops& softplus() { return TAPEFLOW_COSTLY_LOOPS(vec::softplus, /*cost=*/8); }
const Loops& softsign() { return kVectorLoops<vec::softsign<Floats>, vec::softsign<Doubles>, /*kCost=*/2>; }
const Loops& gelu() { return kFloat32VectorLoops<math::gelu<Floats>, scalar::gelu, /*kCost=*/6>; }
const Loops& gelu_tanh() { return TAPEFLOW_COSTLY_LOOPS(vec::gelu_tanh, /*cost=*/5); }

const Loops& logaddexp() { return kVectorLoops<vec::logaddexp<Floats>, vec::logaddexp<Doubles>, /*kCost=*/8>; }
const Loops& logaddexp_weight() {
  return kVectorLoops<vec::logaddexp_weight<Floats>, vec::logaddexp_weight<Doubles>, /*kCost=*/3>;
}

const Loops& tanh_grad() { return kVectorLoops<vec::tanh_grad<Floats>, vec::tanh_grad<Doubles>>; }
const Loops& tanh_grad_grad() { return kVectorLoops<vec::tanh_grad_grad<Floats>, vec::tanh_grad_grad<Doubles>>; }
const Loops& sigmoid_grad() { return kVectorLoops<vec::sigmoid_grad<Floats>, vec::sigmoid_grad<Doubles>>; }
const Loops& relu_grad() { return kVectorLoops<vec::relu_grad<Floats>, vec::relu_grad<Doubles>>; }
const Loops& silu_grad() { return kVectorLoops<vec::silu_grad<Floats>, vec::silu_grad<Doubles>, /*kCost=*/5>; }
const Loops& gelu_grad() { return kFloat32VectorLoops<vec::gelu_grad<Floats>, scalar::gelu_grad, /*kCost=*/6>; }
const Loops& gelu_tanh_grad() {
  return kVectorLoops<vec::gelu_tanh_grad<Floats>, vec::gelu_tanh_grad<Doubles>, /*kCost=*/6>;
}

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
TAPEFLOW_DISPATCH_LOOPS(logaddexp)
TAPEFLOW_DISPATCH_LOOPS(logaddexp_weight)
TAPEFLOW_DISPATCH_LOOPS(tanh_grad)
TAPEFLOW_DISPATCH_LOOPS(tanh_grad_grad)
TAPEFLOW_DISPATCH_LOOPS(sigmoid_grad)
TAPEFLOW_DISPATCH_LOOPS(relu_grad)
TAPEFLOW_DISPATCH_LOOPS(silu_grad)
TAPEFLOW_DISPATCH_LOOPS(gelu_grad)
TAPEFLOW_DISPATCH_LOOPS(gelu_tanh_grad)

}  // namespace tapeflow::kernels
#endif
