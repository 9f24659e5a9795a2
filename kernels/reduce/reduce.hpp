// Sums, products and extremes over any set of axes.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>

namespace tapeflow::kernels {

/// `all` and `any` are the names that `min` and `max` go by for booleans. `sum_of_squares` is for floating types.
enum class Reducer { sum, sum_of_squares, mean, product, max, min, all, any };

/// A shape without its axes of length 1 and with like neighbours merged, so that kept and reduced axes alternate.
struct Reduction {
  std::array<int64_t, 8> dims{};
  int rank = 0;
  bool first_is_reduced = false;
  int64_t outputs = 1;
  int64_t terms = 1;  // Inputs for each output.

  bool is_reduced(int axis) const { return first_is_reduced == (axis % 2 == 0); }
};

/// A bound on the relative error of a pairwise sum of equal terms, divided by their number.
template <class T>
inline constexpr T kMeanTolerance = 256 * std::numeric_limits<T>::epsilon();

/// Whether a sum divided by its count may have overflowed, or may be the rounded mean of equal terms.
template <class T>
bool is_doubtful_mean(T mean, T first_term) {
  return mean != first_term &&
         (!std::isfinite(mean) || std::abs(mean - first_term) <= kMeanTolerance<T> * std::abs(mean));
}

/// Bit `i` of `axis_mask` marks axis `i` as reduced. The rank is at most 8.
Reduction plan_reduction(std::span<const int64_t> dims, uint32_t axis_mask);

/// For float, double, int32_t, int64_t, uint8_t and bool. Floating sums are pairwise, in an order that does not depend
/// on the number of threads, and NaN passes through `max` and `min`. Integers wrap, except that their mean is summed
/// exactly and then truncated. The mean of equal terms is that term. No terms give the reducer's identity, and a mean
/// of NaN, or 0 for integers.
template <class T>
void reduce(Reducer reducer, const Reduction& reduction, const T* in, T* out);

}  // namespace tapeflow::kernels
