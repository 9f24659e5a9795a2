// The vector loops under floating reductions. They run on the calling thread, and combine terms pairwise.
#pragma once

#include <cstdint>

#include "kernels/reduce/reduce.hpp"

namespace tapeflow::kernels {

/// The most columns that one call folds. Their partial results live on the stack.
inline constexpr int64_t kFoldPanel = 512;

template <class T>
struct Fold {
  /// Gives one result for each row of a contiguous matrix.
  void (*each_row)(const T* in, int64_t rows, int64_t columns, T* out);
  /// Gives one result for each of at most kFoldPanel columns, whose rows start `stride` elements apart.
  void (*each_column)(const T* in, int64_t rows, int64_t columns, int64_t stride, T* out);
};

/// The loops for this CPU. Those of `mean` only sum.
template <class T>
Fold<T> fold_for(Reducer reducer);

}  // namespace tapeflow::kernels
