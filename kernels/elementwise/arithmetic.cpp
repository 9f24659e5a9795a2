// The arithmetic functions that have vector code. The others are in scalar.cpp.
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

// The functions on vectors. Each has the name of the function of elementwise.hpp that it implements.
namespace vec {

using math::splat;

template <class V>
HWY_INLINE V add(V x, V y) {
  return hn::Add(x, y);
}

template <class V>
HWY_INLINE V subtract(V x, V y) {
  return hn::Sub(x, y);
}

template <class V>
HWY_INLINE V multiply(V x, V y) {
  return hn::Mul(x, y);
}

template <class V>
HWY_INLINE V multiply_then_add(V x, V y, V addend) {
  return hn::Add(hn::Mul(x, y), addend);
}

template <class V>
HWY_INLINE V divide(V x, V y) {
  return hn::Div(x, y);
}

template <class V>
HWY_INLINE V divide_no_nan(V x, V y) {
  return hn::IfThenZeroElse(hn::Eq(y, splat<V>(0)), hn::Div(x, y));
}

template <class V>
HWY_INLINE V square(V x) {
  return hn::Mul(x, x);
}

template <class V>
HWY_INLINE V squared_difference(V x, V y) {
  return square(hn::Sub(x, y));
}

template <class V>
HWY_INLINE V negative(V x) {
  return hn::Neg(x);
}

template <class V>
HWY_INLINE V abs(V x) {
  return hn::Abs(x);
}

/// Zeros and NaN are returned as they are.
template <class V>
HWY_INLINE V sign(V x) {
  return hn::IfThenElse(hn::Gt(hn::Abs(x), splat<V>(0)), hn::Or(splat<V>(1), math::sign_bit_of(x)), x);
}

template <class V>
HWY_INLINE V sqrt(V x) {
  return hn::Sqrt(x);
}

template <class V>
HWY_INLINE V reciprocal(V x) {
  return hn::Div(splat<V>(1), x);
}

template <class V>
HWY_INLINE V rsqrt(V x) {
  return reciprocal(hn::Sqrt(x));
}

}  // namespace vec

const Loops& add() { return kNumericLoops<vec::add<Floats>, vec::add<Doubles>, integer::Add>; }
const Loops& subtract() { return kNumericLoops<vec::subtract<Floats>, vec::subtract<Doubles>, integer::Subtract>; }
const Loops& multiply() { return kNumericLoops<vec::multiply<Floats>, vec::multiply<Doubles>, integer::Multiply>; }
const Loops& multiply_then_add() {
  return kVectorLoops<vec::multiply_then_add<Floats>, vec::multiply_then_add<Doubles>>;
}
const Loops& divide() { return kNumericLoops<vec::divide<Floats>, vec::divide<Doubles>, integer::Divide>; }
const Loops& divide_no_nan() { return kVectorLoops<vec::divide_no_nan<Floats>, vec::divide_no_nan<Doubles>>; }
const Loops& square() { return kNumericLoops<vec::square<Floats>, vec::square<Doubles>, integer::Square>; }
const Loops& squared_difference() {
  return kNumericLoops<vec::squared_difference<Floats>, vec::squared_difference<Doubles>, integer::SquaredDifference>;
}
const Loops& negative() { return kNumericLoops<vec::negative<Floats>, vec::negative<Doubles>, integer::Negative>; }
const Loops& abs() { return kNumericLoops<vec::abs<Floats>, vec::abs<Doubles>, integer::Abs>; }
const Loops& sign() { return kNumericLoops<vec::sign<Floats>, vec::sign<Doubles>, integer::Sign>; }
const Loops& sqrt() { return kVectorLoops<vec::sqrt<Floats>, vec::sqrt<Doubles>, /*kCost=*/2>; }
const Loops& reciprocal() {
  return kNumericLoops<vec::reciprocal<Floats>, vec::reciprocal<Doubles>, integer::Reciprocal>;
}
const Loops& rsqrt() { return kVectorLoops<vec::rsqrt<Floats>, vec::rsqrt<Doubles>, /*kCost=*/3>; }

}  // namespace
}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapeflow::kernels {

TAPEFLOW_DISPATCH_LOOPS(add)
TAPEFLOW_DISPATCH_LOOPS(subtract)
TAPEFLOW_DISPATCH_LOOPS(multiply)
TAPEFLOW_DISPATCH_LOOPS(multiply_then_add)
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
