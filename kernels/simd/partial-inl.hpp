// Loading and storing fewer elements than a vector holds, without touching the memory after them.
// Include after <hwy/foreach_target.h>.
//
// There are two pairs of functions, which differ in what fills the spare lanes:
//  - load_first and store_first put element i in lane i and zero the rest. Use them whenever lanes are summed, or are
//    combined with whole vectors.
//  - load_overlapping and store_overlapping fill the spare lanes with copies of the elements. They suit only
//    elementwise functions, where zeros can cost time: a zero lane would send `log`, for example, down its slow path.
#if defined(TAPEFLOW_KERNELS_PARTIAL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEFLOW_KERNELS_PARTIAL_INL
#undef TAPEFLOW_KERNELS_PARTIAL_INL
#else
#define TAPEFLOW_KERNELS_PARTIAL_INL
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class D>
inline constexpr int64_t kLanesOf = static_cast<int64_t>(hn::MaxLanes(D()));

inline constexpr int kVectorRegisters = HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3) ? 32 : 16;

// Masked loads and stores are used only on targets where they cannot fault. Elsewhere a vector moves as a half, a
// quarter and so on, which on AVX2 is also faster: a masked store takes some 40 micro-operations on Zen 3.
//
// Combine, LowerHalf and UpperHalf are found by argument-dependent lookup, because the scalar target has none of them.

/// Loads `count` elements into the first lanes and zeroes the others. `count` is from 1 to the number of lanes.
template <class D>
HWY_INLINE hn::Vec<D> load_first(D d, const hn::TFromD<D>* from, int64_t count) {
  if constexpr (kLanesOf<D> == 1) {
    return hn::LoadU(d, from);
  } else if constexpr (!HWY_MEM_OPS_MIGHT_FAULT) {
    if (__builtin_constant_p(count) && count == kLanesOf<D>) return hn::LoadU(d, from);
    return hn::MaskedLoad(hn::FirstN(d, static_cast<size_t>(count)), d, from);
  } else {
    if (count == kLanesOf<D>) return hn::LoadU(d, from);

    constexpr int64_t kHalf = kLanesOf<D> / 2;
    const hn::Half<D> half;
    const bool reaches_upper_half = count > kHalf;
    const auto* last_from = reaches_upper_half ? from + kHalf : from;
    const int64_t last_count = reaches_upper_half ? count - kHalf : count;
    const auto last_half = load_first(half, last_from, last_count);
    return reaches_upper_half ? Combine(d, last_half, hn::LoadU(half, from)) : Combine(d, hn::Zero(half), last_half);
  }
}

/// Stores the first `count` lanes. `count` is from 1 to the number of lanes.
template <class D>
HWY_INLINE void store_first(hn::Vec<D> value, D d, hn::TFromD<D>* to, int64_t count) {
  if constexpr (kLanesOf<D> == 1) {
    hn::StoreU(value, d, to);
  } else if constexpr (!HWY_MEM_OPS_MIGHT_FAULT) {
    if (__builtin_constant_p(count) && count == kLanesOf<D>) {
      hn::StoreU(value, d, to);
    } else {
      hn::BlendedStore(value, hn::FirstN(d, static_cast<size_t>(count)), d, to);
    }
  } else {
    if (count == kLanesOf<D>) {
      hn::StoreU(value, d, to);
      return;
    }

    constexpr int64_t kHalf = kLanesOf<D> / 2;
    const hn::Half<D> half;
    auto last_half = LowerHalf(half, value);
    if (count > kHalf) {
      hn::StoreU(last_half, half, to);
      last_half = UpperHalf(half, value);
      to += kHalf;
      count -= kHalf;
    }
    store_first(last_half, half, to, count);
  }
}

/// Loads `count` elements as two overlapping halves, or quarters and so on, so that every lane holds one of them.
/// `count` is at least 1 and less than the number of lanes.
template <class D>
HWY_INLINE hn::Vec<D> load_overlapping(D d, const hn::TFromD<D>* from, [[maybe_unused]] int64_t count) {
  if constexpr (kLanesOf<D> <= 2) {
    return hn::Set(d, *from);
  } else {
    constexpr int64_t kHalf = kLanesOf<D> / 2;
    const hn::Half<D> half;
    if (count >= kHalf) return Combine(d, hn::LoadU(half, from + count - kHalf), hn::LoadU(half, from));
    const auto lower = load_overlapping(half, from, count);
    return Combine(d, lower, lower);
  }
}

/// Stores `count` elements from the lanes in which `load_overlapping` puts them.
template <class D>
HWY_INLINE void store_overlapping(hn::Vec<D> value, D /*d*/, hn::TFromD<D>* to, [[maybe_unused]] int64_t count) {
  if constexpr (kLanesOf<D> <= 2) {
    *to = hn::GetLane(value);
  } else {
    constexpr int64_t kHalf = kLanesOf<D> / 2;
    const hn::Half<D> half;
    if (count < kHalf) {
      store_overlapping(LowerHalf(half, value), half, to, count);
    } else {
      hn::StoreU(UpperHalf(half, value), half, to + count - kHalf);
      hn::StoreU(LowerHalf(half, value), half, to);
    }
  }
}

}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
