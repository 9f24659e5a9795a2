// Triangular solves and the Cholesky factorisation, for batches of contiguous, row-major matrices.
#pragma once

#include "kernels/linalg/matrices.hpp"
#include "kernels/product/batches.hpp"

namespace tapeflow::kernels {

/// For float and double. A zero on the diagonal of a triangular operand throws std::domain_error.
template <class T>
struct Triangular {
  /// Solves a * x = rhs, or transpose(a) * x = rhs, and reads only one triangle of `a`. `shape` is that of `x`, and the
  /// batches of `a` and `rhs` broadcast as `pairs` says.
  static void solve(const Matrices& shape, const BatchPairs& pairs, bool lower, bool transpose, const T* a,
                    const T* rhs, T* x);

  /// Reads only the lower triangle. If that holds NaN or infinity, or the matrix is not positive definite, the factor's
  /// lower triangle is NaN.
  static void cholesky(const Matrices& shape, const T* a, T* lower);

  /// The symmetric gradient with respect to a matrix, from its Cholesky factor and the gradient with respect to that.
  /// Reads only the lower triangles of both.
  static void cholesky_gradient(const Matrices& shape, const T* lower, const T* lower_gradient, T* gradient);
};

}  // namespace tapeflow::kernels
