// Linear algebra. Matrices lie in the last two axes, and any axes before them form a batch. To solve or factor they
// must be floating, and a matrix that holds NaN or infinity gives NaN.
#pragma once

#include "tapeflow/einsum.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::linalg {

/// Here too, as in TensorFlow.
using tapeflow::einsum;
using tapeflow::matmul;
using tapeflow::tensordot;

/// Swaps the last two axes.
Tensor matrix_transpose(const Tensor& a);

/// Keeps the diagonal, `num_lower` diagonals below it and `num_upper` above, and makes the rest zero. A negative number
/// keeps the whole triangle.
Tensor band_part(const Tensor& a, const Operand& num_lower, const Operand& num_upper);

/// Square matrices with the last axis of `diagonal` on their diagonals, and zeros elsewhere.
Tensor diag(const Tensor& diagonal);

/// The main diagonals.
Tensor diag_part(const Tensor& a);

/// The sums of the main diagonals.
Tensor trace(const Tensor& a);

/// The options of `matvec`.
struct MatVecOptions {
  bool transpose_a = false;  ///< Whether to swap the last two axes of `a` first.
};

/// Matrices times the vectors in the last axis of `b`. The batch axes broadcast.
Tensor matvec(const Tensor& a, const Tensor& b, const MatVecOptions& options = {});

/// The options of `solve` and `inv`.
struct SolveOptions {
  bool adjoint = false;  ///< Whether to transpose the matrices first.
};

/// The `x` with `matmul(matrix, x) = rhs`. The batch axes must be equal. Throws if a matrix is singular to working
/// precision.
Tensor solve(const Tensor& matrix, const Tensor& rhs, const SolveOptions& options = {});

/// The options of `triangular_solve`.
struct TriangularSolveOptions {
  bool lower = true;     ///< Which triangle holds the matrix. The other is not read.
  bool adjoint = false;  ///< Whether to transpose that triangle first.
};

/// `solve` for triangular matrices. The batch axes broadcast. Throws if a diagonal has a zero.
Tensor triangular_solve(const Tensor& matrix, const Tensor& rhs, const TriangularSolveOptions& options = {});

/// The inverse. It throws where `solve` does, which is faster and more accurate than multiplying by it.
Tensor inv(const Tensor& a, const SolveOptions& options = {});

/// The determinant. Its derivatives are right at singular matrices too. Each order after the first costs n times more.
Tensor det(const Tensor& a);

/// What `slogdet` gives.
struct LogDeterminant {
  Tensor sign;                 ///< 1, -1, or 0 for a singular matrix.
  Tensor log_abs_determinant;  ///< Minus infinity for a singular matrix.
};

/// The determinant in a form that cannot overflow.
LogDeterminant slogdet(const Tensor& a);

/// The lower triangular `l` with `l * transpose(l) = a`, or NaN if `a` is not positive definite. It reads only the
/// lower triangle, but takes `a` to be symmetric, and so its gradient is symmetric.
Tensor cholesky(const Tensor& a);

/// `solve`, given the matrix's `cholesky` factor.
Tensor cholesky_solve(const Tensor& factor, const Tensor& rhs);

/// The options of `qr` and `svd`.
struct FactorOptions {
  /// Whether the orthogonal factors are completed to squares. Otherwise they have min(rows, columns) columns. Added
  /// columns are arbitrary, so there is no gradient through them, except for a single one in `svd`.
  bool full_matrices = false;
};

/// What `qr` gives.
struct Qr {
  Tensor q;  ///< Orthonormal columns.
  Tensor r;  ///< Upper triangular.
};

/// The factors with `q * r = a`. Unless the first min(rows, columns) columns are independent, the gradient is NaN or
/// throws.
Qr qr(const Tensor& a, const FactorOptions& options = {});

/// What `svd` gives.
struct Svd {
  Tensor s;  ///< The singular values, largest first.
  Tensor u;  ///< The left singular vectors, as columns.
  Tensor v;  ///< The right ones, as columns.
};

/// The factors with `u * diag(s) * transpose(v) = a`. The vectors of equal singular values are an arbitrary basis of
/// their space. There a gradient is the true one where the factors determine it, as for `u * transpose(v)`, or NaN.
Svd svd(const Tensor& a, const FactorOptions& options = {});

/// The singular values alone.
Tensor svdvals(const Tensor& a);

/// What `eigh` gives.
struct Eigh {
  Tensor e;  ///< The eigenvalues, smallest first.
  Tensor v;  ///< The eigenvectors, as columns.
};

/// The eigenvalues and eigenvectors of symmetric matrices. It reads only the lower triangle, and only that has a
/// gradient. Equal eigenvalues are treated as in `svd`.
Eigh eigh(const Tensor& a);

/// The eigenvalues alone.
Tensor eigvalsh(const Tensor& a);

}  // namespace tapeflow::linalg
#pragma GCC visibility pop
