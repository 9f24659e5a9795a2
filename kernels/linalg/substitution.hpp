// Forward and back substitution: the small systems at the bottom of a blocked triangular solve.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

/// A lower triangular system L X + R = 0. The strides may be negative: an upper triangular system is a lower one with
/// its rows and columns in reverse order.
template <class T>
struct SmallSystem {
  int64_t order;
  const T* lower;  // L(i, j) is lower[i * row_stride + j * column_stride].
  int64_t row_stride;
  int64_t column_stride;
  T* x;  // Holds R, which X overwrites.
  int64_t x_stride;
  int64_t columns;  // Of X.
};

/// For float and double. The result for a column does not depend on the other columns.
template <class T>
void substitute(const SmallSystem<T>& system);

}  // namespace tapeflow::kernels
