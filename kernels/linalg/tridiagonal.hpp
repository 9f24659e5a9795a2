// Solving batches of tridiagonal systems.
#pragma once

#include "kernels/linalg/matrices.hpp"

namespace tapeflow::kernels {

/// For float and double, and computed in double. `shape` is that of `rhs` and `x`. Each matrix is three rows in
/// `diagonals`: the superdiagonal, the main diagonal and the subdiagonal, with row i of the matrix in column i. One
/// that holds NaN or infinity gives NaN, and one that is singular to working precision throws std::domain_error.
template <class T>
void solve_tridiagonal(const Matrices& shape, const T* diagonals, const T* rhs, T* x);

}  // namespace tapeflow::kernels
