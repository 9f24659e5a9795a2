// Comparisons, and the functions that choose among their operands: maximum, minimum, clip and select.
#include <cstdint>
#include <functional>

#include "kernels/elementwise/elementwise.hpp"
#include "kernels/elementwise/integer_math.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/comparison.cpp"
#include <hwy/foreach_target.h>

#include "kernels/elementwise/vector_loop-inl.hpp"
#include "kernels/simd/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

template <class V>
using Unsigned = hn::RebindToUnsigned<hn::DFromV<V>>;

template <class V>
HWY_INLINE Booleans<V> to_booleans(hn::Mask<hn::DFromV<V>> mask) {
  const Unsigned<V> wide;
  const auto ones_and_zeros = hn::IfThenElseZero(hn::RebindMask(wide, mask), hn::Set(wide, 1));
  return hn::TruncateTo(hn::DFromV<Booleans<V>>(), ones_and_zeros);
}

template <class V>
HWY_INLINE hn::Mask<hn::DFromV<V>> to_mask(Booleans<V> booleans) {
  const hn::DFromV<V> d;
  const auto words = hn::PromoteTo(hn::Rebind<uint32_t, hn::DFromV<V>>(), booleans);
  if constexpr (math::kIsFloat32<V>) {
    return hn::RebindMask(d, hn::TestBit(words, hn::Set(Unsigned<V>(), 1)));
  } else {
    return hn::RebindMask(d, hn::TestBit(hn::PromoteTo(Unsigned<V>(), words), hn::Set(Unsigned<V>(), 1)));
  }
}

// The functions on vectors. Each has the name of the function of elementwise.hpp that it implements.
namespace vec {

template <class V>
HWY_INLINE Booleans<V> equal(V x, V y) {
  return to_booleans<V>(hn::Eq(x, y));
}

template <class V>
HWY_INLINE Booleans<V> not_equal(V x, V y) {
  return to_booleans<V>(hn::Not(hn::Eq(x, y)));
}

template <class V>
HWY_INLINE Booleans<V> less(V x, V y) {
  return to_booleans<V>(hn::Lt(x, y));
}

template <class V>
HWY_INLINE Booleans<V> less_equal(V x, V y) {
  return to_booleans<V>(hn::Le(x, y));
}

template <class V>
HWY_INLINE Booleans<V> greater(V x, V y) {
  return less(y, x);
}

template <class V>
HWY_INLINE Booleans<V> greater_equal(V x, V y) {
  return less_equal(y, x);
}

// at_least and at_most pass on a NaN in x. The test y == y passes on a NaN in y.

template <class V>
HWY_INLINE V maximum(V x, V y) {
  return hn::IfThenElse(hn::Eq(y, y), math::at_least(x, y), y);
}

template <class V>
HWY_INLINE V minimum(V x, V y) {
  return hn::IfThenElse(hn::Eq(y, y), math::at_most(x, y), y);
}

template <class V>
HWY_INLINE V clip(V x, V low, V high) {
  return maximum(minimum(x, high), low);
}

template <class V>
HWY_INLINE V select(Booleans<V> condition, V x, V y) {
  return hn::IfThenElse(to_mask<V>(condition), x, y);
}

}  // namespace vec

/// `loops`, with the uint8 loop serving booleans too.
constexpr Loops with_booleans(Loops loops) {
  loops.boolean = loops.uint8;
  return loops;
}

template <const Loops& loops>
constexpr Loops kWithBooleans = with_booleans(loops);

const Loops& equal() {
  return kWithBooleans<kNumericLoops<vec::equal<Floats>, vec::equal<Doubles>, integer::Compare<std::equal_to<>>>>;
}
const Loops& not_equal() {
  return kWithBooleans<
      kNumericLoops<vec::not_equal<Floats>, vec::not_equal<Doubles>, integer::Compare<std::not_equal_to<>>>>;
}
const Loops& less() { return kNumericLoops<vec::less<Floats>, vec::less<Doubles>, integer::Compare<std::less<>>>; }
const Loops& less_equal() {
  return kNumericLoops<vec::less_equal<Floats>, vec::less_equal<Doubles>, integer::Compare<std::less_equal<>>>;
}
const Loops& greater() {
  return kNumericLoops<vec::greater<Floats>, vec::greater<Doubles>, integer::Compare<std::greater<>>>;
}
const Loops& greater_equal() {
  return kNumericLoops<vec::greater_equal<Floats>, vec::greater_equal<Doubles>, integer::Compare<std::greater_equal<>>>;
}
const Loops& maximum() { return kNumericLoops<vec::maximum<Floats>, vec::maximum<Doubles>, integer::Maximum>; }
const Loops& minimum() { return kNumericLoops<vec::minimum<Floats>, vec::minimum<Doubles>, integer::Minimum>; }
const Loops& clip() { return kNumericLoops<vec::clip<Floats>, vec::clip<Doubles>, integer::Clip>; }
const Loops& select() {
  return kWithBooleans<kNumericLoops<vec::select<Floats>, vec::select<Doubles>, integer::Select>>;
}

}  // namespace
}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapeflow::kernels {

TAPEFLOW_DISPATCH_LOOPS(equal)
TAPEFLOW_DISPATCH_LOOPS(not_equal)
TAPEFLOW_DISPATCH_LOOPS(less)
TAPEFLOW_DISPATCH_LOOPS(less_equal)
TAPEFLOW_DISPATCH_LOOPS(greater)
TAPEFLOW_DISPATCH_LOOPS(greater_equal)
TAPEFLOW_DISPATCH_LOOPS(maximum)
TAPEFLOW_DISPATCH_LOOPS(minimum)
TAPEFLOW_DISPATCH_LOOPS(clip)
TAPEFLOW_DISPATCH_LOOPS(select)

}  // namespace tapeflow::kernels
#endif
