// Linear systems, inverses and determinants. In the formulas, dX is the gradient of the loss with respect to X.
#include "kernels/linalg/triangular.hpp"
#include "lib/ops/linalg/batching_rules.hpp"
#include "lib/ops/linalg/lapack_op.hpp"
#include "lib/ops/linalg/lu_forms.hpp"
#include "lib/ops/linalg/matrix_forms.hpp"
#include "lib/ops/support/slicing.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/linalg.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

using kernels::Lapack;
using kernels::Matrices;
using kernels::Triangular;

bool is_adjoint(const OpAttributes& call) { return call.attr<bool>("adjoint"); }

/// The shape of one solution.
Shape solution_shape(const OpCall& call) {
  const Shape matrix = square_shape(call.shape(0));
  const Shape& rhs = call.shape(1);
  if (differ(matrix.dim(-1), rhs.dim(-2))) {
    fail("the matrix {} needs a right-hand side with {} rows, not {}", matrix, matrix.dim(-1), rhs);
  }
  return {std::max(matrix.dim(-1), rhs.dim(-2)), rhs.dim(-1)};
}

/// For X = A^-1 B, the gradients are dB = A^-T dX and dA = -dB X^T. The caller computes dB with its own solver.
/// `keep_read_part` zeroes the elements of a matrix that the solver does not read.
template <class KeepReadPart>
void solve_gradients(Backward& b, const Tensor& rhs_gradient, const KeepReadPart& keep_read_part) {
  if (b.needs(1)) b.set(1, sum_to_shape(rhs_gradient, b.input_dims(1)));
  if (!b.needs(0)) return;
  const Tensor negated = -rhs_gradient;  // It is usually far smaller than the product.
  const Tensor product = is_adjoint(b) ? matmul(b.output(), negated, {.transpose_b = true})
                                       : matmul(negated, b.output(), {.transpose_b = true});
  b.set(0, keep_read_part(sum_to_shape(product, b.input_dims(0))));
}

constexpr OpDef solving_op(std::string_view name) {
  return OpDef(name).input("matrix", "T").input("rhs", "T").output("output", "T").type("T", kFloating);
}

Shape solve_shape(const OpCall& call) {
  const Shape batch = merge_shapes(batch_shape(call.shape(0)), batch_shape(call.shape(1)), "the batch shapes");
  return joined({batch, solution_shape(call)});
}

Kernel solve_kernel(const OpCall& call) {
  return lapack_kernel(call, call.output_shape(), [adjoint = is_adjoint(call)]<class T>(Matrices m, Buffers buffers) {
    Lapack<T>::solve(m, adjoint, buffers.in<T>(0), buffers.in<T>(1), buffers.out<T>());
  });
}

void general_solve_gradients(Backward& b) {
  const Tensor rhs_gradient = linalg::solve(b.input(0), b.upstream(), {.adjoint = !is_adjoint(b)});
  solve_gradients(b, rhs_gradient, [](Tensor whole) { return whole; });
}

constexpr OpDef kSolve = solving_op("MatrixSolve")
                             .attr("adjoint", false)
                             .shape(solve_shape)
                             .kernel(solve_kernel)
                             .scalar_form(solve_form)
                             .batching(batch_solve)
                             .gradients(kInput0 | kOutputs, general_solve_gradients);

Shape triangular_solve_shape(const OpCall& call) {
  const Shape batch = broadcast_batches(call.shape(0), call.shape(1));
  return joined({batch, solution_shape(call)});
}

Kernel triangular_solve_kernel(const OpCall& call) {
  const kernels::BatchPairs pairs = batch_pairs(call.shape(0), call.shape(1));
  const bool lower = call.attr<bool>("lower");
  return lapack_kernel(
      call, call.output_shape(), [=, adjoint = is_adjoint(call)]<class T>(Matrices m, Buffers buffers) {
        Triangular<T>::solve(m, pairs, lower, adjoint, buffers.in<T>(0), buffers.in<T>(1), buffers.out<T>());
      });
}

void triangular_solve_gradients(Backward& b) {
  const bool lower = b.attr<bool>("lower");
  const Tensor rhs_gradient =
      linalg::triangular_solve(b.input(0), b.upstream(), {.lower = lower, .adjoint = !is_adjoint(b)});
  const auto keep_triangle = [&](const Tensor& whole) {
    return lower ? linalg::band_part(whole, -1, 0) : linalg::band_part(whole, 0, -1);
  };
  solve_gradients(b, rhs_gradient, keep_triangle);
}

constexpr OpDef kTriangularSolve = solving_op("MatrixTriangularSolve")
                                       .attr("lower", true)
                                       .attr("adjoint", false)
                                       .shape(triangular_solve_shape)
                                       .batching(batch_triangular_solve)
                                       .kernel(triangular_solve_kernel)
                                       .scalar_form(triangular_solve_form)
                                       .gradients(kInput0 | kOutputs, triangular_solve_gradients);

Kernel inverse_kernel(const OpCall& call) {
  return lapack_kernel(call, call.shape(0), [adjoint = is_adjoint(call)]<class T>(Matrices m, Buffers buffers) {
    Lapack<T>::invert(m, adjoint, buffers.in<T>(0), buffers.out<T>());
  });
}

// For Y = A^-1, dA = -Y^T dY Y^T. With `adjoint`, Y = A^-T and dA = -Y dY^T Y.
Tensor inverse_gradient(const Backward& b) {
  const Tensor& y = b.output();
  if (is_adjoint(b)) return -matmul(y, matmul(b.upstream(), y, {.transpose_a = true}));
  return -matmul(y, matmul(b.upstream(), y, {.transpose_b = true}), {.transpose_a = true});
}

constexpr OpDef kInverse = matrix_op("MatrixInverse")
                               .output("output", "T")
                               .attr("adjoint", false)
                               .shape(like_square_input)
                               .kernel(inverse_kernel)
                               .scalar_form(inverse_form)
                               .trait(Trait::maps_leading_axes)
                               .slicing(slice_before_last<2>)
                               .gradient(0, kOutputs, inverse_gradient);

Kernel cofactors_kernel(const OpCall& call) {
  return lapack_kernel(call, call.shape(0), []<class T>(Matrices m, Buffers buffers) {
    Lapack<T>::cofactors(m, buffers.in<T>(0), buffers.out<T>());
  });
}

/// The largest magnitude in each row, or 1 for a row of zeros. No gradient passes through it.
Tensor row_scales(const Tensor& matrices) {
  const Tensor largest = reduce_max(abs(stop_gradient(matrices)), -1, {.keepdims = true});
  return where(largest > 0, largest, 1);
}

// The cofactors are the gradient of the determinant, so their Jacobian is its Hessian, which is symmetric. This rule
// can therefore take the directional derivative of the cofactors along the upstream gradient. The cofactors are affine
// in each row of the matrix, so a finite difference in one row is exact for any step, and the differences for the
// n rows sum to that derivative.
//
// The closed form with the inverse would be n times faster, but near a singular matrix it cancels to rounding noise.
Tensor cofactors_gradient(const Backward& b) {
  const Tensor& a = b.input(0);
  const Tensor order = extent_of(a, -1);
  const Tensor is_moved_row = expand_dims(one_hot(range(order), order, boolean), -1);

  // Each row's step is scaled to the size of that row, so that it is not lost to rounding.
  const Tensor row_scale = row_scales(a);
  const Tensor upstream_scale = row_scales(b.upstream());
  const Tensor moved = a + b.upstream() / upstream_scale * row_scale;

  // A new batch axis holds n copies of the matrix, with row i moved in copy i. That row's own cofactors do not change.
  const Tensor each_moved = where(is_moved_row, expand_dims(moved, -3), expand_dims(a, -3));
  const Tensor changes = where(is_moved_row, 0, execute(b.op(), {each_moved}) - expand_dims(b.output(), -3));
  return reduce_sum(changes / expand_dims(row_scale, -1) * expand_dims(upstream_scale, -1), -3);
}

/// The matrix of cofactors. It equals det(A) A^-T, but is also defined for a singular matrix.
constexpr OpDef kCofactors = matrix_op("MatrixCofactors")
                                 .output("output", "T")
                                 .shape(like_square_input)
                                 .kernel(cofactors_kernel)
                                 .trait(Trait::maps_leading_axes)
                                 .slicing(slice_before_last<2>)
                                 .gradient(0, kInput0 | kOutputs, cofactors_gradient);

Shape one_per_matrix(const OpCall& call) { return batch_shape(square_shape(call.shape(0))); }

Kernel determinant_kernel(const OpCall& call) {
  return lapack_kernel(call, call.shape(0), []<class T>(Matrices m, Buffers buffers) {
    Lapack<T>::determinant(m, buffers.in<T>(0), buffers.out<T>());
  });
}

// Jacobi's formula: the gradient of the determinant is the matrix of cofactors.
Tensor determinant_gradient(const Backward& b) { return per_matrix(b.upstream()) * execute(kCofactors, {b.input(0)}); }

constexpr OpDef kDeterminant = matrix_op("MatrixDeterminant")
                                   .output("output", "T")
                                   .shape(one_per_matrix)
                                   .kernel(determinant_kernel)
                                   .scalar_form(determinant_form)
                                   .trait(Trait::maps_leading_axes)
                                   .slicing(slice_before_last<2>)
                                   .gradient(0, kInput0, determinant_gradient);

Kernel log_determinant_kernel(const OpCall& call) {
  return lapack_kernel(call, call.shape(0), []<class T>(Matrices m, Buffers buffers) {
    Lapack<T>::log_determinant(m, buffers.in<T>(0), buffers.out<T>(0), buffers.out<T>(1));
  });
}

// The gradient of log|det(A)| is A^-T. The sign is piecewise constant, and so adds nothing.
void log_determinant_gradients(Backward& b) {
  if (!b.has_upstream(1)) return;
  b.set(0, per_matrix(b.upstream(1)) * linalg::inv(b.input(0), {.adjoint = true}));
}

constexpr OpDef kLogDeterminant = matrix_op("LogMatrixDeterminant")
                                      .output("sign", "T")
                                      .output("log_abs_determinant", "T")
                                      .shapes([](const OpCall& call) { return Shapes(2, one_per_matrix(call)); })
                                      .kernel(log_determinant_kernel)
                                      .scalar_form(log_determinant_form)
                                      .trait(Trait::maps_leading_axes)
                                      .slicing(slice_before_last<2>)
                                      .gradients(kInput0, log_determinant_gradients);

}  // namespace

OpList solve_ops() {
  static constexpr const OpDef* kOps[] = {&kSolve,     &kTriangularSolve, &kInverse,
                                          &kCofactors, &kDeterminant,     &kLogDeterminant};
  return kOps;
}

Tensor linalg::solve(const Tensor& matrix, const Tensor& rhs, const SolveOptions& options) {
  if (holds_vectors(matrix, rhs)) return squeeze(solve(matrix, as_columns(matrix, rhs), options), -1);
  return execute(kSolve, {matrix, rhs}, {options.adjoint});
}

Tensor linalg::triangular_solve(const Tensor& matrix, const Tensor& rhs, const TriangularSolveOptions& options) {
  if (rhs.rank() == 1) return squeeze(triangular_solve(matrix, expand_dims(rhs, -1), options), -1);
  return execute(kTriangularSolve, {matrix, rhs}, {options.lower, options.adjoint});
}

Tensor linalg::cholesky_solve(const Tensor& factor, const Tensor& rhs) {
  if (rhs.rank() == 1) return squeeze(cholesky_solve(factor, expand_dims(rhs, -1)), -1);
  return triangular_solve(factor, triangular_solve(factor, rhs), {.adjoint = true});
}

Tensor linalg::inv(const Tensor& a, const SolveOptions& options) { return execute(kInverse, {a}, {options.adjoint}); }

Tensor linalg::det(const Tensor& a) { return execute(kDeterminant, {a}); }

linalg::LogDeterminant linalg::slogdet(const Tensor& a) {
  const Tensors results = execute_all(kLogDeterminant, {a});
  return {.sign = results[0], .log_abs_determinant = results[1]};
}

}  // namespace tapeflow
