// The LU factorisation P A = L U, and solving with it. In the formulas, dX is the gradient of the loss with respect to
// X.
#include "kernels/linalg/lu.hpp"

#include <limits>

#include "lib/ops/linalg/lapack_op.hpp"
#include "lib/ops/linalg/lu_forms.hpp"
#include "lib/ops/support/slicing.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/linalg.hpp"
#include "tapeflow/order.hpp"

namespace tapeflow {
namespace {

using linalg::band_part;
using linalg::matrix_transpose;
using linalg::triangular_solve;

Tensor diagonal_mask(const Tensor& matrices) {
  const Tensor order = extent_of(matrices, -1);
  return one_hot(range(order), order, boolean);
}

/// L in the lower triangle. Above it U remains, which a triangular solve does not read.
Tensor with_unit_diagonal(const Tensor& lu) { return where(diagonal_mask(lu), 1, lu); }

/// Row `i` of each result is row `p[i]` of its matrix. The batch axes broadcast.
Tensor permuted_rows(const Tensor& matrices, const Tensor& p) {
  if (p.rank() == 1) return gather(matrices, p, -2);
  const Shape batch = batch_shape(matrices.shape());
  if (batch.is_fully_defined() && batch == sub_shape(p.shape(), 0, p.rank() - 1)) {
    return gather(matrices, p, {.batch_dims = batch.rank()});
  }

  const Tensor indices = p + expand_dims(zeros(dims_between(matrices, 0, batch.rank()), p.dtype()), -1);
  const int batch_rank = indices.rank() - 1;
  const Tensor dims = concat({dims_between(indices, 0, batch_rank), dims_between(matrices, batch.rank())}, 0);
  return gather(broadcast_to(matrices, dims), indices, {.batch_dims = batch_rank});
}

Shapes lu_shapes(const OpCall& call) {
  const Shape square = square_shape(call.shape(0));
  return {square, sub_shape(square, 0, square.rank() - 1)};
}

template <class Index>
Kernel lu_kernel_for(const OpCall& call) {
  return lapack_kernel(call, call.shape(0), []<class T>(kernels::Matrices m, Buffers buffers) {
    kernels::factor_lu(m, buffers.in<T>(0), buffers.out<T>(0), buffers.out<Index>(1));
  });
}

Kernel lu_kernel(const OpCall& call) {
  return call.output_dtype(1) == int32 ? lu_kernel_for<int32_t>(call) : lu_kernel_for<int64_t>(call);
}

/// The factors, with no zero pivot for a triangular solve to refuse. Elimination never divides by the last pivot, so
/// any number can stand for that one. At another zero pivot there is no derivative.
Tensor without_zero_pivots(const Tensor& lu) {
  const Tensor order = extent_of(lu, -1);
  const Tensor nan = scalar(std::numeric_limits<double>::quiet_NaN(), lu.dtype());
  return where(diagonal_mask(lu) & (lu == 0), where(range(order) + 1 == order, 1, nan), lu);
}

// dA = P^T L^-T (dU + M U^-T), where M is the part of L^T dL - dU U^T below the diagonal.
Tensor lu_gradient(const Backward& b) {
  const Tensor& lu = b.output(0);
  const auto below_diagonal = [&](const Tensor& x) { return where(diagonal_mask(lu), 0, band_part(x, -1, 0)); };
  const Tensor l = band_part(with_unit_diagonal(lu), -1, 0);
  const Tensor du = band_part(b.upstream(0), 0, -1);
  const Tensor m = below_diagonal(matmul(l, below_diagonal(b.upstream(0)), {.transpose_a = true}) -
                                  matmul(du, band_part(lu, 0, -1), {.transpose_b = true}));
  const Tensor solved = triangular_solve(without_zero_pivots(lu), matrix_transpose(m), {.lower = false});
  return permuted_rows(triangular_solve(l, du + matrix_transpose(solved), {.adjoint = true}), argsort(b.output(1)));
}

constexpr OpDef kLu = matrix_op("Lu")
                          .output("lu", "T")
                          .output("p", "output_idx_type")
                          .type("output_idx_type", kIndex, int32)
                          .shapes(lu_shapes)
                          .kernel(lu_kernel)
                          .scalar_form(lu_form)
                          .trait(Trait::maps_leading_axes)
                          .slicing(slice_before_last<2>)
                          .gradient(0, kOutputs, lu_gradient);

void check_factors(const Tensor& lu, const Tensor& p) {
  require_floating("lu_solve", lu);
  if (lu.rank() < 2 || differ(lu.shape().dim(-2), lu.shape().dim(-1))) {
    fail("lu_solve: the factors must be square matrices, but have the shape {}", lu.shape());
  }
  if (!is_integer(p.dtype()) || p.rank() != lu.rank() - 1 || differ(p.shape().dim(-1), lu.shape().dim(-1))) {
    fail("lu_solve: p must hold an integer for each row of the factors {}, but is {}{}", lu.shape(), p.dtype(),
         p.shape());
  }
}

/// `rhs`, which must have as many rows as the factors. A gather would take some of them and ignore the others.
Tensor with_checked_rows(const Tensor& lu, const Tensor& rhs) {
  const int64_t order = lu.shape().dim(-1);
  if (rhs.rank() < 2 || differ(rhs.shape().dim(-2), order)) {
    fail("lu_solve: the factors {} need a right-hand side with {} rows, not {}", lu.shape(), order, rhs.shape());
  }
  if (order != kUnknown && rhs.shape().dim(-2) != kUnknown) return rhs;
  return split(rhs, expand_dims(extent_of(lu, -1), 0), -2)[0];  // It checks the size when the graph runs.
}

}  // namespace

OpList lu_ops() {
  static constexpr const OpDef* kOps[] = {&kLu};
  return kOps;
}

linalg::Lu linalg::lu(const Tensor& a) {
  const Tensors results = execute_all(kLu, {a}, {int32});
  return {.lu = results[0], .p = results[1]};
}

Tensor linalg::lu_solve(const Tensor& lu, const Tensor& p, const Tensor& rhs) {
  check_factors(lu, p);
  const bool has_vectors = holds_vectors(lu, rhs);
  const Tensor permuted = permuted_rows(with_checked_rows(lu, has_vectors ? expand_dims(rhs, -1) : rhs), p);
  const Tensor x = triangular_solve(lu, triangular_solve(with_unit_diagonal(lu), permuted), {.lower = false});
  return has_vectors ? squeeze(x, -1) : x;
}

}  // namespace tapeflow
