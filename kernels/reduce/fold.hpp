// The vector loops of floating-point reductions, which fold each row or each column of a matrix into one value. They
// run on the calling thread, and combine terms pairwise.
#pragma once

#include <cstdint>

#include "kernels/reduce/reduce.hpp"

namespace tapeflow::kernels {

/// The most columns that one call of `each_column` takes. The limit lets their partial results live on the stack.
inline constexpr int64_t kFoldPanel = 512;

template <class T>
struct Fold {
  /// Gives one result for each row of a contiguous matrix.
  void (*each_row)(const T* in, int64_t rows, int64_t columns, T* out);
  /// Gives one result for each of at most kFoldPanel columns. The rows start `stride` elements apart.
  void (*each_column)(const T* in, int64_t rows, int64_t columns, int64_t stride, T* out);
};

/// The loops for this CPU, for float or double. For `Reducer::mean` they give the sum, which the caller must divide.
template <class T>
Fold<T> fold_for(Reducer reducer);

}  // namespace tapeflow::kernels
