// Factoring and solving batches of contiguous, row-major matrices through LAPACK.
#pragma once

#include <cstdint>

#include "kernels/product/batches.hpp"

namespace tapeflow::kernels {

/// LAPACK counts in 32 bits. Its workspace for a spectrum is up to 5 times the square of the smaller extent.
inline constexpr int64_t kMaxLapackExtent = INT32_MAX;
inline constexpr int64_t kMaxSpectrumExtent = 16'384;

struct Matrices {
  int64_t count;
  int64_t rows;
  int64_t columns;
};

/// For float and double. A matrix that holds NaN or infinity gives NaN, since LAPACK may not return from one. A
/// failure, such as a singular matrix, throws std::domain_error.
template <class T>
struct Lapack {
  /// Reads the lower triangle, and gives NaN there if the matrix is not positive definite.
  static void cholesky(const Matrices& shape, const T* a, T* lower);

  /// `shape` is that of the right-hand sides and the solutions.
  static void solve(const Matrices& shape, bool transpose, const T* a, const T* rhs, T* x);
  static void solve_triangular(const Matrices& shape, const BatchPairs& pairs, bool lower, bool transpose, const T* a,
                               const T* rhs, T* x);
  static void invert(const Matrices& shape, bool transpose, const T* a, T* inverse);

  static void determinant(const Matrices& shape, const T* a, T* determinants);
  static void log_determinant(const Matrices& shape, const T* a, T* signs, T* logs);
  /// The derivative of the determinant by each element, also for singular matrices.
  static void cofactors(const Matrices& shape, const T* a, T* result);

  /// With `full` the orthogonal factors are square. Vectors are columns, and are not computed if they are null.
  static void qr(const Matrices& shape, bool full, const T* a, T* q, T* r);
  static void svd(const Matrices& shape, bool full, const T* a, T* s, T* u, T* v);
  /// Reads the lower triangle.
  static void eigh(const Matrices& shape, const T* a, T* values, T* vectors);
};

}  // namespace tapeflow::kernels
