// The LU factorisation of batches of contiguous, row-major matrices.
#pragma once

#include "kernels/linalg/matrices.hpp"

namespace tapeflow::kernels {

/// Gaussian elimination with partial pivoting, for float and double and for int32_t and int64_t. `lu` gets U, and below
/// it L without its diagonal of ones. Row i of L U is row `source_rows[i]` of `a`. It never throws: a zero pivot stays
/// on the diagonal, and a matrix that holds NaN or infinity gives NaN, with its rows in their own order.
template <class T, class Index>
void factor_lu(const Matrices& shape, const T* a, T* lu, Index* source_rows);

}  // namespace tapeflow::kernels
