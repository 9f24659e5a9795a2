// Sums, products and extremes over any set of axes.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>

namespace tapeflow::kernels {

/// `all` and `any` are `min` and `max` under their names for booleans. `sum_of_squares` is only for floating types.
enum class Reducer { sum, sum_of_squares, mean, product, max, min, all, any };

inline constexpr int kMaxReductionRank = 8;

/// The simplified shape of a reduction's input. Axes of length 1 are dropped, and neighbouring axes are merged if both
/// are kept or both are reduced, so kept and reduced axes alternate.
struct Reduction {
  std::array<int64_t, kMaxReductionRank> dims{};
  int rank = 0;
  bool first_is_reduced = false;
  int64_t outputs = 1;
  int64_t terms = 1;  // How many input elements each output combines.

  bool is_reduced(int axis) const { return first_is_reduced == (axis % 2 == 0); }
};

/// A bound on the relative error of the mean of equal terms, when it is computed by a pairwise sum and a division.
template <class T>
inline constexpr T kMeanTolerance = 256 * std::numeric_limits<T>::epsilon();

/// Whether a mean, computed as a sum divided by a count, must be checked against its terms. That is so if the sum may
/// have overflowed, or if the mean is so close to the first term that all the terms may be equal.
template <class T>
bool is_doubtful_mean(T mean, T first_term) {
  if (mean == first_term) return false;
  return !std::isfinite(mean) || std::abs(mean - first_term) <= kMeanTolerance<T> * std::abs(mean);
}

/// Bit `i` of `axis_mask` marks axis `i` as reduced. The rank is at most kMaxReductionRank.
Reduction plan_reduction(std::span<const int64_t> dims, uint32_t axis_mask);

/// For float, double, int32_t, int64_t, uint8_t and bool. Floating sums are pairwise, in an order that does not depend
/// on the number of threads, and NaN passes through `max` and `min`. Integers wrap, except that their mean is summed
/// exactly and then truncated. The mean of equal terms is that term. With no terms, the result is the reducer's
/// identity, and a mean is NaN, or 0 for integers.
template <class T>
void reduce(Reducer reducer, const Reduction& reduction, const T* in, T* out);

}  // namespace tapeflow::kernels
