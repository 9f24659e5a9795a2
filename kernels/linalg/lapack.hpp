// Factoring and solving batches of contiguous, row-major matrices through LAPACK.
#pragma once

#include <cstdint>

#include "kernels/linalg/matrices.hpp"

namespace tapeflow::kernels {

/// The largest extent of a matrix, since LAPACK counts in 32 bits.
inline constexpr int64_t kMaxLapackExtent = INT32_MAX;
/// The limit on the smaller extent for `svd` and `eigh`, whose workspace is up to 5 times its square.
inline constexpr int64_t kMaxSpectrumExtent = 16'384;

/// For float and double. A matrix that holds NaN or infinity gives NaN without being factored, since LAPACK may loop
/// for ever on one. A failure, such as a singular matrix, throws std::domain_error.
template <class T>
struct Lapack {
  /// Solves a * x = rhs, or transpose(a) * x = rhs. `shape` is that of `rhs` and `x`.
  static void solve(const Matrices& shape, bool transpose, const T* a, const T* rhs, T* x);
  static void invert(const Matrices& shape, bool transpose, const T* a, T* inverse);

  static void determinant(const Matrices& shape, const T* a, T* determinants);
  static void log_determinant(const Matrices& shape, const T* a, T* signs, T* logs);
  /// The derivative of the determinant with respect to each element, also for singular matrices.
  static void cofactors(const Matrices& shape, const T* a, T* result);

  /// With `full`, `q` is square.
  static void qr(const Matrices& shape, bool full, const T* a, T* q, T* r);
  /// The singular vectors are the columns of `u` and `v`, which with `full` are square. If `u` is null, only the values
  /// are computed.
  static void svd(const Matrices& shape, bool full, const T* a, T* s, T* u, T* v);
  /// Reads only the lower triangle. The eigenvectors are columns, and are not computed if `vectors` is null.
  static void eigh(const Matrices& shape, const T* a, T* values, T* vectors);
};

/// The real Schur form of one finite matrix of order `n`: a = basis * t * inverse_basis, where `t` is upper triangular
/// but for blocks of 2 by 2 on its diagonal. The basis is orthogonal, except that its rows are scaled to balance `a`.
void balanced_schur(int64_t n, const double* a, double* t, double* basis, double* inverse_basis);

/// The eigenvalues of lower * transpose(lower) in ascending order, and its eigenvectors as columns, by Jacobi's method.
/// That takes several times as long as `eigh`, but scaling the rows of the finite `lower` costs no eigenvalue a digit.
void eigh_from_cholesky(int64_t n, const double* lower, double* values, double* vectors);

}  // namespace tapeflow::kernels
