// Linear algebra. Matrices lie in the last two axes, and any axes before them form a batch. Solvers and factorizations
// need a floating dtype, and give NaN for a matrix that holds NaN or infinity.
#pragma once

#include <optional>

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

/// The cross products of the vectors in the last axis, whose extent must be 3. The other axes broadcast.
Tensor cross(const Tensor& a, const Tensor& b);

/// The options of `solve` and `inv`.
struct SolveOptions {
  bool adjoint = false;  ///< Whether to transpose the matrices first.
};

/// The `x` with `matmul(matrix, x) = rhs`. The batch axes must be equal. Throws if a matrix is singular to working
/// precision. If `rhs` has one axis fewer than `matrix`, it holds a vector for each matrix, and if it has a single
/// axis, one vector for all. The result then holds vectors too.
Tensor solve(const Tensor& matrix, const Tensor& rhs, const SolveOptions& options = {});

/// The options of `triangular_solve`.
struct TriangularSolveOptions {
  bool lower = true;     ///< Which triangle holds the matrix. The other is not read.
  bool adjoint = false;  ///< Whether to transpose that triangle first.
};

/// `solve` for triangular matrices. The batch axes broadcast, so `rhs` is a vector only if it has a single axis. Throws
/// if a diagonal has a zero.
Tensor triangular_solve(const Tensor& matrix, const Tensor& rhs, const TriangularSolveOptions& options = {});

/// `solve` for tridiagonal matrices, with partial pivoting, in linear time and memory. `diagonals` has the shape
/// [..., 3, n], and its rows are the superdiagonal, the main diagonal and the subdiagonal. Column `i` holds row `i` of
/// the matrix, so the last element of the superdiagonal and the first of the subdiagonal are not read.
Tensor tridiagonal_solve(const Tensor& diagonals, const Tensor& rhs);
/// The same with the diagonals apart, from the top down. The outer two may also leave out their unread element.
Tensor tridiagonal_solve(const Tensor& superdiag, const Tensor& maindiag, const Tensor& subdiag, const Tensor& rhs);

/// The options of `lstsq` and `pinv`.
struct PinvOptions {
  /// Singular values up to this fraction of the largest count as zeros. By default those are the ones that rounding can
  /// account for.
  std::optional<double> rcond = {};
};

/// The shortest `x` among those that minimise the norm of `matmul(matrix, x) - rhs`, for matrices of any shape and
/// rank. The batch axes and vectors are as for `solve`. Derivatives are those at a constant rank.
Tensor lstsq(const Tensor& matrix, const Tensor& rhs, const PinvOptions& options = {});

/// The Moore-Penrose pseudoinverse. Derivatives are those at a constant rank. `lstsq` is faster and more accurate than
/// multiplying by it.
Tensor pinv(const Tensor& a, const PinvOptions& options = {});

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

/// What `lu` gives.
struct Lu {
  Tensor lu;  ///< The upper triangular `u`, and below it the lower triangular `l` without its diagonal of ones.
  Tensor p;   ///< For each row of `l * u`, the row of the matrix that it equals, as int32.
};

/// The LU factors of square matrices, with partial pivoting. A singular matrix is no error: it has a zero on the
/// diagonal of `lu`, or a rounding error in its place. `p` is a permutation even if `lu` is NaN.
Lu lu(const Tensor& a);

/// `solve`, given the matrix's `lu` factors. The batch axes broadcast, and vectors are as for `solve`. Throws if the
/// diagonal of `lu` has a zero, but does not test for a nearly singular matrix.
Tensor lu_solve(const Tensor& lu, const Tensor& p, const Tensor& rhs);

/// The lower triangular `l` with `l * transpose(l) = a`, or NaN if `a` is not positive definite. It reads only the
/// lower triangle, but takes `a` to be symmetric, and so its gradient is symmetric.
Tensor cholesky(const Tensor& a);

/// `solve`, given the matrix's `cholesky` factor. The batch axes and vectors are as for `triangular_solve`.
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

/// The matrix exponential of any square matrices.
Tensor expm(const Tensor& a);

/// The symmetric logarithm of symmetric matrices, or NaN for one that is not positive definite. Throws if a matrix is
/// further from symmetric than rounding explains. Its gradient is symmetric, and is smooth at repeated eigenvalues.
Tensor logm(const Tensor& a);

/// Likewise the positive semidefinite square root. An eigenvalue within rounding of zero counts as zero, and makes the
/// derivatives NaN. A more negative one makes the root NaN.
Tensor sqrtm(const Tensor& a);

}  // namespace tapeflow::linalg

namespace tapeflow {

/// The cross product is also in this namespace, as in NumPy.
using linalg::cross;

}  // namespace tapeflow
#pragma GCC visibility pop
