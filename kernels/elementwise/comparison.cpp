// Comparisons, and choices between values.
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
  return hn::TruncateTo(hn::DFromV<Booleans<V>>(), hn::IfThenElseZero(hn::RebindMask(wide, mask), hn::Set(wide, 1)));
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

template <class V>
HWY_INLINE Booleans<V> same(V x, V y) {
  return to_booleans<V>(hn::Eq(x, y));
}

template <class V>
HWY_INLINE Booleans<V> different(V x, V y) {
  return to_booleans<V>(hn::Not(hn::Eq(x, y)));
}

template <class V>
HWY_INLINE Booleans<V> below(V x, V y) {
  return to_booleans<V>(hn::Lt(x, y));
}

template <class V>
HWY_INLINE Booleans<V> not_above(V x, V y) {
  return to_booleans<V>(hn::Le(x, y));
}

template <class V>
HWY_INLINE Booleans<V> above(V x, V y) {
  return below(y, x);
}

template <class V>
HWY_INLINE Booleans<V> not_below(V x, V y) {
  return not_above(y, x);
}

template <class V>
HWY_INLINE V larger(V x, V y) {
  return hn::IfThenElse(hn::Eq(y, y), math::at_least(x, y), y);
}

template <class V>
HWY_INLINE V smaller(V x, V y) {
  return hn::IfThenElse(hn::Eq(y, y), math::at_most(x, y), y);
}

template <class V>
HWY_INLINE V clipped(V x, V low, V high) {
  return larger(smaller(x, high), low);
}

template <class V>
HWY_INLINE V chosen(Booleans<V> condition, V x, V y) {
  return hn::IfThenElse(to_mask<V>(condition), x, y);
}

constexpr Loops with_booleans(Loops loops) {
  loops.boolean = loops.uint8;
  return loops;
}

template <const Loops& loops>
constexpr Loops kWithBooleans = with_booleans(loops);

const Loops& equal() {
  return kWithBooleans<kNumericLoops<same<Floats>, same<Doubles>, integer::Compare<std::equal_to<>>>>;
}
const Loops& not_equal() {
  return kWithBooleans<kNumericLoops<different<Floats>, different<Doubles>, integer::Compare<std::not_equal_to<>>>>;
}
const Loops& less() { return kNumericLoops<below<Floats>, below<Doubles>, integer::Compare<std::less<>>>; }
const Loops& less_equal() {
  return kNumericLoops<not_above<Floats>, not_above<Doubles>, integer::Compare<std::less_equal<>>>;
}
const Loops& greater() { return kNumericLoops<above<Floats>, above<Doubles>, integer::Compare<std::greater<>>>; }
const Loops& greater_equal() {
  return kNumericLoops<not_below<Floats>, not_below<Doubles>, integer::Compare<std::greater_equal<>>>;
}
const Loops& maximum() { return kNumericLoops<larger<Floats>, larger<Doubles>, integer::Maximum>; }
const Loops& minimum() { return kNumericLoops<smaller<Floats>, smaller<Doubles>, integer::Minimum>; }
const Loops& clip() { return kNumericLoops<clipped<Floats>, clipped<Doubles>, integer::Clip>; }
const Loops& select() { return kWithBooleans<kNumericLoops<chosen<Floats>, chosen<Doubles>, integer::Select>>; }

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
