// Stepping along a row one vector at a time, with a last vector that may be partial. Compiled once per target.
#if defined(TAPEFLOW_KERNELS_SWEEP_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEFLOW_KERNELS_SWEEP_INL
#undef TAPEFLOW_KERNELS_SWEEP_INL
#else
#define TAPEFLOW_KERNELS_SWEEP_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "kernels/simd/partial-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {

template <class T>
using VectorOf = hn::Vec<hn::ScalableTag<T>>;

template <class T>
HWY_INLINE VectorOf<T> splat(T value) {
  return hn::Set(hn::ScalableTag<T>(), value);
}

template <class T>
HWY_INLINE T sum_of_lanes(VectorOf<T> value) {
  return hn::GetLane(hn::SumOfLanes(hn::ScalableTag<T>(), value));
}

/// The place of one vector in a row.
template <class T>
struct Step {
  static constexpr hn::ScalableTag<T> kTag{};
  static constexpr int64_t kLanes = kLanesOf<hn::ScalableTag<T>>;

  int64_t start, count;

  HWY_INLINE VectorOf<T> load(const T* row) const {
    return count == kLanes ? hn::LoadU(kTag, row + start) : load_first(kTag, row + start, count);
  }
  HWY_INLINE void store(VectorOf<T> value, T* row) const {
    count == kLanes ? hn::StoreU(value, kTag, row + start) : store_first(value, kTag, row + start, count);
  }
  /// Zeroes the lanes past the end of the row.
  HWY_INLINE VectorOf<T> clip(VectorOf<T> value) const {
    return count == kLanes ? value : hn::IfThenElseZero(hn::FirstN(kTag, static_cast<size_t>(count)), value);
  }
};

/// Calls `body(step)` to cover [begin, end). The caller should be HWY_FLATTEN, so that whole steps lose their checks.
template <class T, class Body>
HWY_INLINE void sweep(int64_t begin, int64_t end, const Body& body) {
  constexpr int64_t kLanes = Step<T>::kLanes;
  for (; begin + kLanes <= end; begin += kLanes) body(Step<T>{begin, kLanes});
  if (begin < end) body(Step<T>{begin, end - begin});
}

/// The sum over a row of the vectors `term(step)`. Short runs are summed apart, so that a long row does not drift.
template <class T, class Term>
HWY_INLINE T sum_over(int64_t columns, const Term& term) {
  constexpr int64_t kRun = 64 * Step<T>::kLanes;
  const auto sum_run = [&](int64_t begin, int64_t end) HWY_ATTR {
    auto sum = splat(T{0});
    sweep<T>(begin, end, [&](Step<T> at) HWY_ATTR { sum = hn::Add(sum, at.clip(term(at))); });
    return sum_of_lanes<T>(sum);
  };
  if (columns <= kRun) return sum_run(0, columns);
  double total = 0;
  for (int64_t begin = 0; begin < columns; begin += kRun) total += sum_run(begin, std::min(columns, begin + kRun));
  return static_cast<T>(total);
}

}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
