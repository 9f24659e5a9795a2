// The vector loops that turn sums into means and norms, and detect results that must be recomputed.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

template <class T>
struct FinishingLoops {
  /// Divides the sums in place. `first_terms` holds the first term of each sum. Returns whether `is_doubtful_mean` is
  /// true of any result.
  bool (*means)(T* sums, const T* first_terms, int64_t count, T divisor);
  /// Divides sums of squares and takes their square roots, in place. Returns whether `is_accurate_sum_of_squares` is
  /// false of any quotient.
  bool (*roots)(T* sums, int64_t count, T divisor);
};

/// The loops for this CPU, for float or double.
template <class T>
const FinishingLoops<T>& finishing_loops();

}  // namespace tapeflow::kernels
