// The LU factorisation P A = L U, and solving with it. In the formulas, dX is the gradient of the loss with respect to
// X.
#include "kernels/linalg/lu.hpp"

#include <algorithm>
#include <limits>
#include <vector>

#include "lib/ops/linalg/lapack_op.hpp"
#include "lib/ops/linalg/lu_forms.hpp"
#include "lib/ops/reduce/reduction_forms.hpp"
#include "lib/ops/support/slicing.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/ensure.hpp"
#include "tapeflow/linalg.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/order.hpp"
#include "tapeflow/reduction.hpp"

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
  const Tensor nan = scalar(NAN, lu.dtype());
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

Shapes checked_factors_shapes(const OpCall& call) {
  const Shape& lu = call.shape(0);
  const Shape& p = call.shape(1);
  if (lu.rank() < 2 || differ(lu.dim(-2), lu.dim(-1))) {
    fail("lu_solve needs factors that are square matrices, but they have the shape {}", lu);
  }
  if (!p.is_compatible_with(lu_shapes(call)[1])) {
    fail("lu_solve needs p to hold an integer for each row of the factors {}, but it is {}", lu,
         describe(call.dtype(1), p));
  }
  return {lu, p};
}

/// Throws the errors for factors that cannot be solved with.
struct FactorRefusals {
  explicit FactorRefusals(const OpCall& call) : has_batch(call.shape(0).rank() > 2) {}

  std::string place(int64_t matrix) const {
    return has_batch ? fmt::format(" for matrix {} of the batch", matrix) : "";
  }
  [[noreturn]] void missing_row(int64_t matrix, int64_t row) const {
    fail("lu_solve needs p to be a permutation of the rows, as from lu, and not a list of swaps, but it lacks {}{}",
         row, place(matrix));
  }
  [[noreturn]] void zero_pivot(int64_t matrix, int64_t row) const {
    fail("lu_solve got singular factors: element {} of the diagonal is zero{}", row, place(matrix));
  }

  bool has_batch;
};

/// The first of the numbers below `n` that is not among the `n` in `p`, or else `n`.
template <class Index>
int64_t first_missing(const Index* p, int64_t n) {
  std::vector<bool> is_present(n);
  for (int64_t i = 0; i < n; ++i) {
    if (p[i] >= 0 && p[i] < n) is_present[p[i]] = true;
  }
  return std::find(is_present.begin(), is_present.end(), false) - is_present.begin();
}

template <class Index>
Kernel checked_factors_kernel_for(const OpCall& call) {
  const FactorRefusals refuse(call);
  return lapack_kernel(call, call.shape(0), [refuse]<class T>(kernels::Matrices m, Buffers buffers) {
    const int64_t n = m.rows;
    std::copy_n(buffers.in<Index>(1), m.count * n, buffers.out<Index>(1));
    for (int64_t matrix = 0; matrix < m.count; ++matrix) {
      const int64_t missing = first_missing(buffers.in<Index>(1) + matrix * n, n);
      if (missing < n) refuse.missing_row(matrix, missing);

      const T* const lu = buffers.in<T>(0) + matrix * n * n;
      T* const checked = buffers.out<T>(0) + matrix * n * n;
      if (!kernels::all_finite(lu, n * n)) {
        std::fill_n(checked, n * n, static_cast<T>(NAN));
        continue;
      }
      for (int64_t row = 0; row < n; ++row) {
        if (lu[row * n + row] == 0) refuse.zero_pivot(matrix, row);
      }
      std::copy_n(lu, n * n, checked);
    }
  });
}

Kernel checked_factors_kernel(const OpCall& call) {
  return call.dtype(1) == int32 ? checked_factors_kernel_for<int32_t>(call) : checked_factors_kernel_for<int64_t>(call);
}

void checked_factors_form(ScalarCall& call) {
  const int64_t n = call.shape(0)[-1];
  const int64_t count = batch_shape(call.shape(0)).num_elements();
  const Elements lu = call.input(0).as({count, n, n});
  const Elements p = call.input(1).as({count, n});
  const FactorRefusals refuse(call);
  call.for_each(Shape{count}, [&](const Indices& which) {
    const Position& matrix = which[0];
    call.repeat(n, [&](const Position& row) {
      const auto is_row = [&](const Indices& at) { return cast(p({matrix, at[0]}), int64) == call.to_scalar(row); };
      call.require(any_of_terms({call, boolean, {n}, is_row}), matrix, row,
                   [refuse](int64_t index, int64_t missing) { refuse.missing_row(index, missing); });
      call.output(1).as(p.shape()).set({matrix, row}, p({matrix, row}));
    });

    const auto is_finite_at = [&](const Indices& at) { return is_finite(lu(joined(which, at))); };
    const Scalar are_finite = all_of_terms({call, boolean, {n, n}, is_finite_at});
    call.repeat(n, [&](const Position& row) {
      call.require(~are_finite | (lu({matrix, row, row}) != 0), matrix, row,
                   [refuse](int64_t index, int64_t pivot) { refuse.zero_pivot(index, pivot); });
    });
    call.for_each(Shape{n, n}, [&](const Indices& at) {
      const Scalar element = lu(joined(which, at));
      call.output(0).as(lu.shape()).set(joined(which, at), where(are_finite, element, element.like(NAN)));
    });
  });
}

// An exported graph leaves out the checks that throw.
Tensors nan_unless_finite(const FusedCall& call) {
  const Tensor& lu = call.input(0);
  return {where(reduce_all(is_finite(lu), {-2, -1}, {.keepdims = true}), lu, NAN), call.input(1)};
}

/// Gives its inputs, with NaN for all of a matrix that is not finite, since dividing by an infinite pivot would give a
/// plausible zero. It throws unless `p` is a permutation, and if a finite matrix has a zero pivot.
constexpr OpDef kCheckLuFactors = matrix_op("CheckLuFactors")
                                      .input("p", "Tindices")
                                      .output("lu", "T")
                                      .output("checked_p", "Tindices")
                                      .type("Tindices", kIndex)
                                      .shapes(checked_factors_shapes)
                                      .kernel(checked_factors_kernel)
                                      .scalar_form(checked_factors_form)
                                      .decomposition(nan_unless_finite)
                                      .trait(Trait::maps_leading_axes)
                                      .gradient(0, kNothing, [](const Backward& b) { return b.upstream(0); });

linalg::Lu checked_factors(const Tensor& lu, const Tensor& p) {
  require_floating("lu_solve", lu);
  if (p.dtype() != int32 && p.dtype() != int64) fail("lu_solve: p must be int32 or int64, not {}", describe(p));
  const Tensors checked = execute_all(kCheckLuFactors, {lu, p});
  return {.lu = checked[0], .p = checked[1]};
}

/// `p`, if `rhs` fits the factors. Of too many rows, a gather would take some and ignore the others.
Tensor permutation_for(const linalg::Lu& factors, const Tensor& rhs) {
  const Shape& shape = factors.lu.shape();
  const int64_t order = shape.dim(-1);
  if (rhs.dtype() != factors.lu.dtype()) {
    fail("lu_solve: the factors are {}, but the right-hand side is {}; use tf::cast", factors.lu.dtype(), rhs.dtype());
  }
  if (rhs.rank() < 2 || differ(rhs.shape().dim(-2), order)) {
    fail("lu_solve: the factors {} need a right-hand side with {} rows, not {}", shape, order, rhs.shape());
  }
  try {
    broadcast_batches(shape, rhs.shape());
  } catch (const Error& error) {
    fail_in("lu_solve", error);
  }

  if (order != kUnknown && rhs.shape().dim(-2) != kUnknown) return factors.p;
  const Tensors rows = {extent_of(factors.lu, -1), extent_of(rhs, -2)};
  return ensure(factors.p, rows[0] == rows[1], "lu_solve: the factors need a right-hand side with {} rows, not {}",
                rows);
}

}  // namespace

OpList lu_ops() {
  static constexpr const OpDef* kOps[] = {&kLu, &kCheckLuFactors};
  return kOps;
}

linalg::Lu linalg::lu(const Tensor& a) {
  const Tensors results = execute_all(kLu, {a}, {int32});
  return {.lu = results[0], .p = results[1]};
}

Tensor linalg::lu_solve(const Tensor& lu, const Tensor& p, const Tensor& rhs) {
  const Lu factors = checked_factors(lu, p);
  const bool has_vectors = holds_vectors(lu, rhs);
  const Tensor columns = has_vectors ? expand_dims(rhs, -1) : rhs;
  const Tensor permuted = permuted_rows(columns, permutation_for(factors, columns));
  const Tensor halfway = triangular_solve(with_unit_diagonal(factors.lu), permuted);
  const Tensor x = triangular_solve(factors.lu, halfway, {.lower = false});
  return has_vectors ? squeeze(x, -1) : x;
}

}  // namespace tapeflow
