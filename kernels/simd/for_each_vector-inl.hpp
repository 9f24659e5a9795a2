// Looping over a row one vector at a time, where the last vector may be partial. Include after <hwy/foreach_target.h>.
#if defined(TAPEFLOW_KERNELS_FOR_EACH_VECTOR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEFLOW_KERNELS_FOR_EACH_VECTOR_INL
#undef TAPEFLOW_KERNELS_FOR_EACH_VECTOR_INL
#else
#define TAPEFLOW_KERNELS_FOR_EACH_VECTOR_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/simd/partial-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {

template <class T>
using VectorOf = hn::Vec<hn::ScalableTag<T>>;

/// A vector with `value` in every lane.
template <class T>
HWY_INLINE VectorOf<T> splat(T value) {
  return hn::Set(hn::ScalableTag<T>(), value);
}

template <class T>
HWY_INLINE T sum_of_lanes(VectorOf<T> value) {
  return hn::GetLane(hn::SumOfLanes(hn::ScalableTag<T>(), value));
}

/// The elements [start, start + count) of a row, which fit in one vector.
template <class T>
struct VectorSlice {
  static constexpr hn::ScalableTag<T> kTag{};
  static constexpr int64_t kLanes = kLanesOf<hn::ScalableTag<T>>;

  int64_t start;
  int64_t count;

  /// The lanes past the end of the slice are zero.
  HWY_INLINE VectorOf<T> load(const T* row) const { return load_first(kTag, row + start, count); }

  HWY_INLINE void store(VectorOf<T> value, T* row) const { store_first(value, kTag, row + start, count); }

  HWY_INLINE VectorOf<T> zero_spare_lanes(VectorOf<T> value) const {
    return count == kLanes ? value : hn::IfThenElseZero(hn::FirstN(kTag, static_cast<size_t>(count)), value);
  }
};

/// Covers [begin, end) with calls of `body(slice)`. Mark the caller HWY_FLATTEN: once `body` is inlined, the size of a
/// whole slice is a constant, and its loads and stores are plain ones.
template <class T, class Body>
HWY_INLINE void for_each_vector(int64_t begin, int64_t end, const Body& body) {
  constexpr int64_t kLanes = VectorSlice<T>::kLanes;
  for (; begin + kLanes <= end; begin += kLanes) body(VectorSlice<T>{begin, kLanes});
  if (begin < end) body(VectorSlice<T>{begin, end - begin});
}

/// The sum of the vectors `term(slice)` over a row of `columns` elements. A long row is summed in short runs whose
/// totals are added in double, which keeps the rounding error from growing with the length.
template <class T, class Term>
HWY_INLINE T sum_over(int64_t columns, const Term& term) {
  constexpr int64_t kVectorsPerRun = 64;
  constexpr int64_t kRun = kVectorsPerRun * VectorSlice<T>::kLanes;
  const auto sum_run = [&](int64_t begin, int64_t end) HWY_ATTR {
    auto sum = splat(T{0});
    for_each_vector<T>(begin, end, [&](VectorSlice<T> at) HWY_ATTR {
      const auto terms = at.zero_spare_lanes(term(at));
      sum = hn::Add(sum, terms);
    });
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
