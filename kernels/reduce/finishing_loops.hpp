// The vector loops that turn sums into means and norms, and spot the few that need a second look.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

template <class T>
struct FinishingLoops {
  /// Divides the sums in place. Returns whether any mean `is_doubtful_mean`, given the first of its terms.
  bool (*means)(T* sums, const T* first_terms, int64_t count, T divisor);
  /// Divides sums of squares and takes their roots, in place. Returns whether any quotient is not accurate, as
  /// `is_accurate_sum_of_squares` has it.
  bool (*roots)(T* sums, int64_t count, T divisor);
};

template <class T>
const FinishingLoops<T>& finishing_loops();

}  // namespace tapeflow::kernels
