// Arithmetic that has vector instructions.
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/elementwise/integer_math.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/arithmetic.cpp"
#include <hwy/foreach_target.h>

#include "kernels/elementwise/vector_loop-inl.hpp"
#include "kernels/simd/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

using math::splat;

template <class V>
HWY_INLINE V sum(V x, V y) {
  return hn::Add(x, y);
}

template <class V>
HWY_INLINE V difference(V x, V y) {
  return hn::Sub(x, y);
}

template <class V>
HWY_INLINE V product(V x, V y) {
  return hn::Mul(x, y);
}

template <class V>
HWY_INLINE V quotient(V x, V y) {
  return hn::Div(x, y);
}

template <class V>
HWY_INLINE V quotient_or_zero(V x, V y) {
  return hn::IfThenZeroElse(hn::Eq(y, splat<V>(0)), hn::Div(x, y));
}

template <class V>
HWY_INLINE V squared(V x) {
  return hn::Mul(x, x);
}

template <class V>
HWY_INLINE V difference_squared(V x, V y) {
  return squared(hn::Sub(x, y));
}

template <class V>
HWY_INLINE V negated(V x) {
  return hn::Neg(x);
}

template <class V>
HWY_INLINE V magnitude(V x) {
  return hn::Abs(x);
}

template <class V>
HWY_INLINE V signum(V x) {
  return hn::IfThenElse(hn::Gt(hn::Abs(x), splat<V>(0)), hn::Or(splat<V>(1), math::sign_bit_of(x)), x);
}

template <class V>
HWY_INLINE V root(V x) {
  return hn::Sqrt(x);
}

template <class V>
HWY_INLINE V inverse(V x) {
  return hn::Div(splat<V>(1), x);
}

template <class V>
HWY_INLINE V inverse_root(V x) {
  return inverse(hn::Sqrt(x));
}

const Loops& add() { return kNumericLoops<sum<Floats>, sum<Doubles>, integer::Add>; }
const Loops& subtract() { return kNumericLoops<difference<Floats>, difference<Doubles>, integer::Subtract>; }
const Loops& multiply() { return kNumericLoops<product<Floats>, product<Doubles>, integer::Multiply>; }
const Loops& divide() { return kNumericLoops<quotient<Floats>, quotient<Doubles>, integer::Divide>; }
const Loops& divide_no_nan() { return kVectorLoops<quotient_or_zero<Floats>, quotient_or_zero<Doubles>>; }
const Loops& square() { return kNumericLoops<squared<Floats>, squared<Doubles>, integer::Square>; }
const Loops& squared_difference() {
  return kNumericLoops<difference_squared<Floats>, difference_squared<Doubles>, integer::SquaredDifference>;
}
const Loops& negative() { return kNumericLoops<negated<Floats>, negated<Doubles>, integer::Negative>; }
const Loops& abs() { return kNumericLoops<magnitude<Floats>, magnitude<Doubles>, integer::Abs>; }
const Loops& sign() { return kNumericLoops<signum<Floats>, signum<Doubles>, integer::Sign>; }
const Loops& sqrt() { return kVectorLoops<root<Floats>, root<Doubles>, 2>; }
const Loops& reciprocal() { return kNumericLoops<inverse<Floats>, inverse<Doubles>, integer::Reciprocal>; }
const Loops& rsqrt() { return kVectorLoops<inverse_root<Floats>, inverse_root<Doubles>, 3>; }

}  // namespace
}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapeflow::kernels {

TAPEFLOW_DISPATCH_LOOPS(add)
TAPEFLOW_DISPATCH_LOOPS(subtract)
TAPEFLOW_DISPATCH_LOOPS(multiply)
TAPEFLOW_DISPATCH_LOOPS(divide)
TAPEFLOW_DISPATCH_LOOPS(divide_no_nan)
TAPEFLOW_DISPATCH_LOOPS(square)
TAPEFLOW_DISPATCH_LOOPS(squared_difference)
TAPEFLOW_DISPATCH_LOOPS(negative)
TAPEFLOW_DISPATCH_LOOPS(abs)
TAPEFLOW_DISPATCH_LOOPS(sign)
TAPEFLOW_DISPATCH_LOOPS(sqrt)
TAPEFLOW_DISPATCH_LOOPS(reciprocal)
TAPEFLOW_DISPATCH_LOOPS(rsqrt)

}  // namespace tapeflow::kernels
#endif
