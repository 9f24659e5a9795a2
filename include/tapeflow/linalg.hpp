// Linear algebra: solving linear systems, least squares, factorisations and matrix functions.
//
// Matrices lie in the last two axes, and any axes before them form a batch. Solvers and factorisations need a
// floating-point dtype, and return NaN for a matrix that holds NaN or infinity. Products in the comments, such as
// `q * r`, are matrix products. See docs/guide/linear_algebra.md for examples.
#pragma once

#include <optional>

#include "tapeflow/einsum.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::linalg {

/// The same as `tf::einsum`.
using tapeflow::einsum;
/// The same as `tf::matmul`.
using tapeflow::matmul;
/// The same as `tf::tensordot`.
using tapeflow::tensordot;

/// Swaps the last two axes.
Tensor matrix_transpose(const Tensor& a);

/// Keeps the diagonal, `num_lower` diagonals below it and `num_upper` above, and makes the rest zero. A negative number
/// keeps the whole triangle.
Tensor band_part(const Tensor& a, const Operand& num_lower, const Operand& num_upper);

/// Makes diagonal matrices [..., n, n] from their diagonals [..., n].
Tensor diag(const Tensor& diagonal);

/// Returns the main diagonal of each matrix.
Tensor diag_part(const Tensor& a);

/// Returns the sum of the main diagonal of each matrix.
Tensor trace(const Tensor& a);

/// The options of `matvec`.
struct MatVecOptions {
  bool transpose_a = false;  ///< Whether to swap the last two axes of `a` first.
};

/// Multiplies matrices [..., m, n] by vectors [..., n], and returns [..., m]. The batch axes broadcast.
Tensor matvec(const Tensor& a, const Tensor& b, const MatVecOptions& options = {});

/// The cross products of the vectors in the last axis, whose size must be 3. The other axes broadcast.
Tensor cross(const Tensor& a, const Tensor& b);

/// The options of `solve` and `inv`.
struct SolveOptions {
  bool adjoint = false;  ///< Whether to transpose the matrices first.
};

/// Solves `matmul(matrix, x) = rhs` for `x`. `matrix` is [..., n, n] and `rhs` is [..., n, k], with equal batch axes.
/// Throws if a matrix is singular to working precision.
///
/// `rhs` may also hold vectors: [..., n] with one for each matrix, or [n] with one for all. The result then holds
/// vectors too.
Tensor solve(const Tensor& matrix, const Tensor& rhs, const SolveOptions& options = {});

/// The options of `triangular_solve`.
struct TriangularSolveOptions {
  bool lower = true;     ///< Whether the matrix is lower triangular, or else upper. The other triangle is not read.
  bool adjoint = false;  ///< Whether to transpose that triangle first.
};

/// Like `solve`, for triangular matrices. The batch axes broadcast, so `rhs` counts as a vector only if it has a single
/// axis. Throws if a diagonal has a zero.
Tensor triangular_solve(const Tensor& matrix, const Tensor& rhs, const TriangularSolveOptions& options = {});

/// Like `solve`, for tridiagonal matrices. It uses partial pivoting, and takes linear time and memory.
///
/// `diagonals` is [..., 3, n], and its rows are the superdiagonal, the main diagonal and the subdiagonal. Column `i`
/// holds row `i` of the matrix, so the last element of the superdiagonal and the first of the subdiagonal are not read.
Tensor tridiagonal_solve(const Tensor& diagonals, const Tensor& rhs);
/// The same with the diagonals as three tensors. `superdiag` and `subdiag` may have n elements, as above, or n - 1.
Tensor tridiagonal_solve(const Tensor& superdiag, const Tensor& maindiag, const Tensor& subdiag, const Tensor& rhs);

/// The options of `lstsq` and `pinv`.
struct PinvOptions {
  /// Singular values up to this fraction of the largest count as zeros. By default, those that rounding errors can
  /// account for do.
  std::optional<double> rcond = {};
};

/// Solves a linear least squares problem: returns the `x` that minimises the norm of `matmul(matrix, x) - rhs`. The
/// matrix may have any shape and rank. If several `x` fit equally well, it returns the one of least norm.
///
/// Batch axes and vectors are as for `solve`. Derivatives assume that the rank stays constant.
Tensor lstsq(const Tensor& matrix, const Tensor& rhs, const PinvOptions& options = {});

/// The Moore-Penrose pseudoinverse. Derivatives assume that the rank stays constant. `lstsq` is faster and more
/// accurate than multiplying by it.
Tensor pinv(const Tensor& a, const PinvOptions& options = {});

/// The inverse of square matrices. Throws if a matrix is singular to working precision. `solve` is faster and more
/// accurate than multiplying by the inverse.
Tensor inv(const Tensor& a, const SolveOptions& options = {});

/// The determinant. Its derivatives are correct at singular matrices too. For n by n matrices, each order of derivative
/// after the first costs n times as much as the one before.
Tensor det(const Tensor& a);

/// The result of `slogdet`.
struct LogDeterminant {
  Tensor sign;                 ///< 1, -1, or 0 for a singular matrix.
  Tensor log_abs_determinant;  ///< log(|det|), which is minus infinity for a singular matrix.
};

/// The sign and the logarithm of the determinant, which do not overflow where `det` would.
LogDeterminant slogdet(const Tensor& a);

/// The result of `lu`.
struct Lu {
  Tensor lu;  ///< The upper triangular `u`, and below it the lower triangular `l` without its diagonal of ones.
  Tensor p;   ///< The permutation, as int32: row `i` of `l * u` is row `p[i]` of the matrix.
};

/// The LU factorisation of square matrices, with partial pivoting. It does not throw for a singular matrix, whose
/// factors have a zero, or a rounding error in its place, on the diagonal. `p` is a permutation even if the factors are
/// NaN.
Lu lu(const Tensor& a);

/// Like `solve`, for a matrix that `linalg::lu` has factored. The batch axes broadcast, and vectors are as for `solve`.
/// Throws if the diagonal of `lu` has a zero, but does not test for a nearly singular matrix.
Tensor lu_solve(const Tensor& lu, const Tensor& p, const Tensor& rhs);

/// The Cholesky factor: the lower triangular `l` with `l * transpose(l) = a`. Returns NaN if `a` is not positive
/// definite. It reads only the lower triangle, but takes `a` to be symmetric, and so its gradient is symmetric.
Tensor cholesky(const Tensor& a);

/// Like `solve`, for a matrix that `cholesky` has factored. Batch axes and vectors are as for `triangular_solve`.
Tensor cholesky_solve(const Tensor& factor, const Tensor& rhs);

/// The options of `qr` and `svd`.
struct FactorOptions {
  /// Whether the orthogonal factors are completed to square matrices. Otherwise they have min(rows, columns) columns.
  /// The added columns are not unique, so a gradient through such a factor throws, unless `svd` added only one column.
  bool full_matrices = false;
};

/// The result of `qr`.
struct Qr {
  Tensor q;  ///< The factor with orthonormal columns.
  Tensor r;  ///< The upper triangular factor.
};

/// The QR factorisation, with `q * r = a`. The gradient needs the first min(rows, columns) columns of `a` to be
/// linearly independent. Otherwise it is NaN, or computing it throws.
Qr qr(const Tensor& a, const FactorOptions& options = {});

/// The result of `svd`.
struct Svd {
  Tensor s;  ///< The singular values, largest first.
  Tensor u;  ///< The left singular vectors, as columns.
  Tensor v;  ///< The right singular vectors, as columns. NumPy returns the transpose of this.
};

/// The singular value decomposition, with `u * diag(s) * transpose(v) = a`.
///
/// At repeated singular values the singular vectors are an arbitrary basis of their subspace, and are not
/// differentiable. The gradient there is correct if it can be computed from the factors, as for a function of
/// `u * transpose(v)`, and is otherwise NaN.
Svd svd(const Tensor& a, const FactorOptions& options = {});

/// The singular values alone, largest first.
Tensor svdvals(const Tensor& a);

/// The result of `eigh`.
struct Eigh {
  Tensor e;  ///< The eigenvalues, smallest first.
  Tensor v;  ///< The eigenvectors, as columns.
};

/// The eigenvalues and eigenvectors of symmetric matrices. It reads only the lower triangle, so the gradient is zero
/// above the diagonal. At repeated eigenvalues the eigenvectors are not differentiable; see `svd` for the gradient.
Eigh eigh(const Tensor& a);

/// The eigenvalues of symmetric matrices alone, smallest first.
Tensor eigvalsh(const Tensor& a);

/// The matrix exponential of square matrices.
Tensor expm(const Tensor& a);

/// The matrix logarithm of symmetric matrices, or NaN for one that is not positive definite. Throws if a matrix is
/// further from symmetric than rounding explains. Its gradient is symmetric, and is smooth at repeated eigenvalues.
Tensor logm(const Tensor& a);

/// The positive semidefinite square root of symmetric matrices. Like `logm`, it throws for a matrix that is not
/// symmetric. An eigenvalue within rounding of zero counts as zero, and makes the derivatives NaN. A more negative one
/// makes the result NaN.
Tensor sqrtm(const Tensor& a);

}  // namespace tapeflow::linalg

namespace tapeflow {

/// The same as `tf::linalg::cross`.
using linalg::cross;

}  // namespace tapeflow
#pragma GCC visibility pop
