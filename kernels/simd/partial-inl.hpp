// Loading and storing the first lanes of a vector without touching the memory after them. Compiled once per target.
#if defined(TAPEFLOW_KERNELS_PARTIAL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEFLOW_KERNELS_PARTIAL_INL
#undef TAPEFLOW_KERNELS_PARTIAL_INL
#else
#define TAPEFLOW_KERNELS_PARTIAL_INL
#endif

#include <hwy/highway.h>

#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class D>
inline constexpr int64_t kLanesOf = static_cast<int64_t>(hn::MaxLanes(D()));

// Where masks could fault (or, on AVX2, take a dozen cycles), a vector is moved as a half, a quarter and so on.

/// The first `count` lanes, at least one, come from memory; the others are zero.
template <class D>
HWY_INLINE hn::Vec<D> load_first(D d, const hn::TFromD<D>* from, int64_t count) {
  if constexpr (kLanesOf<D> == 1) {
    return hn::LoadU(d, from);
  } else if constexpr (!HWY_MEM_OPS_MIGHT_FAULT) {
    if (__builtin_constant_p(count) && count == kLanesOf<D>) return hn::LoadU(d, from);
    return hn::MaskedLoad(hn::FirstN(d, static_cast<size_t>(count)), d, from);
  } else {
    constexpr int64_t kHalf = kLanesOf<D> / 2;
    const hn::Half<D> half;
    if (count == kLanesOf<D>) return hn::LoadU(d, from);
    const bool spills = count > kHalf;
    const auto rest = load_first(half, spills ? from + kHalf : from, spills ? count - kHalf : count);
    return spills ? Combine(d, rest, hn::LoadU(half, from)) : Combine(d, hn::Zero(half), rest);
  }
}

/// Stores the first `count` lanes, at least one.
template <class D>
HWY_INLINE void store_first(hn::Vec<D> value, D d, hn::TFromD<D>* to, int64_t count) {
  if constexpr (kLanesOf<D> == 1) {
    hn::StoreU(value, d, to);
  } else if constexpr (!HWY_MEM_OPS_MIGHT_FAULT) {
    if (__builtin_constant_p(count) && count == kLanesOf<D>) return hn::StoreU(value, d, to);
    hn::BlendedStore(value, hn::FirstN(d, static_cast<size_t>(count)), d, to);
  } else {
    constexpr int64_t kHalf = kLanesOf<D> / 2;
    const hn::Half<D> half;
    if (count == kLanesOf<D>) return hn::StoreU(value, d, to);
    auto rest = LowerHalf(half, value);
    if (count > kHalf) {
      hn::StoreU(rest, half, to);
      rest = UpperHalf(half, value);
      to += kHalf;
      count -= kHalf;
    }
    store_first(rest, half, to, count);
  }
}

}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
