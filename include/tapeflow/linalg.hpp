// Linear algebra. Matrices lie in the last two axes, and any axes before them form a batch. Solvers and factorizations
// need a floating dtype, and give NaN for a matrix that holds NaN or infinity.
#pragma once

#include "tapeflow/einsum.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::linalg {

/// The products are also in this namespace, as in TensorFlow.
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

/// The inverse. Throws if a matrix is singular to working precision. `solve` is faster and more accurate than
/// multiplying by the inverse.
Tensor inv(const Tensor& a, const SolveOptions& options = {});

/// The determinant. Its derivatives are correct at singular matrices too. For n by n matrices, each order of derivative
/// after the first costs n times as much as the one before.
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
  /// Whether the orthogonal factors are completed to square matrices. Otherwise they have min(rows, columns) columns.
  /// The added columns are not unique, so a gradient through such a factor throws, unless `svd` added only one column.
  bool full_matrices = false;
};

/// What `qr` gives.
struct Qr {
  Tensor q;  ///< Orthonormal columns.
  Tensor r;  ///< Upper triangular.
};

/// The factors with `q * r = a`. The gradient needs the first min(rows, columns) columns of `a` to be linearly
/// independent. Otherwise it is NaN, or computing it throws.
Qr qr(const Tensor& a, const FactorOptions& options = {});

/// What `svd` gives.
struct Svd {
  Tensor s;  ///< The singular values, largest first.
  Tensor u;  ///< The left singular vectors, as columns.
  Tensor v;  ///< The right ones, as columns.
};

/// The factors with `u * diag(s) * transpose(v) = a`. At repeated singular values the singular vectors are an arbitrary
/// basis of their subspace, and are not differentiable. The gradient there is the true one where it can be computed
/// from the factors, as for a function of `u * transpose(v)`, and otherwise NaN.
Svd svd(const Tensor& a, const FactorOptions& options = {});

/// The singular values alone.
Tensor svdvals(const Tensor& a);

/// What `eigh` gives.
struct Eigh {
  Tensor e;  ///< The eigenvalues, smallest first.
  Tensor v;  ///< The eigenvectors, as columns.
};

/// The eigenvalues and eigenvectors of symmetric matrices. It reads only the lower triangle, so the gradient is zero
/// above the diagonal. At repeated eigenvalues the eigenvectors are not differentiable; see `svd` for the gradient.
Eigh eigh(const Tensor& a);

/// The eigenvalues alone.
Tensor eigvalsh(const Tensor& a);

}  // namespace tapeflow::linalg
#pragma GCC visibility pop
