// Pseudoinverses and least squares, for batches of contiguous, row-major matrices.
#pragma once

#include <optional>

#include "kernels/linalg/matrices.hpp"

namespace tapeflow::kernels {

/// For float and double, through an SVD in double. `shape` is that of `a`. Singular values up to `rcond` times the
/// largest count as zeros, and without it those that rounding can account for. A matrix that holds NaN or infinity
/// gives NaN.
template <class T>
struct Pseudoinverse {
  /// `ranks` gets how many singular values of each matrix were kept.
  static void invert(const Matrices& shape, std::optional<double> rcond, const T* a, T* inverse, int32_t* ranks);

  /// The pseudoinverse times `rhs`, which has `columns` columns. Applying the factors in turn leaves a smaller residual
  /// than their product would.
  static void solve(const Matrices& shape, std::optional<double> rcond, int64_t columns, const T* a, const T* rhs,
                    T* x);

  /// Solves W - D W^T P^T - P^T W^T D = C for W, where P is the pseudoinverse and D is the part of `a` that `rcond`
  /// drops. `c` and `w` are shaped like `a`.
  static void correct_for_truncation(const Matrices& shape, double rcond, const T* a, const T* c, T* w);
};

}  // namespace tapeflow::kernels
