// Tridiagonal systems. In the formulas, dX is the gradient of the loss with respect to X.
#include "kernels/linalg/tridiagonal.hpp"

#include "lib/ops/linalg/batching_rules.hpp"
#include "lib/ops/linalg/lapack_op.hpp"
#include "lib/ops/support/slicing.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/linalg.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

// The rows of the input `diagonals`.
constexpr int kSuperdiag = 0;
constexpr int kMaindiag = 1;
constexpr int kSubdiag = 2;
constexpr int kDiagonals = 3;

Shape tridiagonal_solve_shape(const OpCall& call) {
  if (!call.attr<bool>("partial_pivoting")) fail("partial_pivoting cannot be turned off");
  if (call.attr<bool>("perturb_singular")) fail("perturb_singular is not supported: a singular matrix is an error");
  const Shape& diagonals = call.shape(0);
  const Shape& rhs = call.shape(1);
  if (diagonals.rank() < 2 || differ(diagonals.dim(-2), kDiagonals)) {
    fail("the diagonals must have the shape [..., 3, n], not {}", diagonals);
  }
  const Shape batch = merge_shapes(batch_shape(diagonals), batch_shape(rhs), "the batch shapes");
  if (differ(diagonals.dim(-1), rhs.dim(-2))) {
    fail("the diagonals {} need a right-hand side with {} rows, not {}", diagonals, diagonals.dim(-1), rhs);
  }
  return joined({batch, {std::max(diagonals.dim(-1), rhs.dim(-2)), rhs.dim(-1)}});
}

Kernel tridiagonal_solve_kernel(const OpCall& call) {
  return lapack_kernel(call, call.output_shape(), []<class T>(kernels::Matrices m, Buffers buffers) {
    kernels::solve_tridiagonal(m, buffers.in<T>(0), buffers.in<T>(1), buffers.out<T>());
  });
}

/// `x` with `before` and `after` zeros along one axis, which counts from the end.
Tensor padded(const Tensor& x, int axis, int64_t before, int64_t after) {
  std::vector<int64_t> amounts(size_t{2} * x.rank());
  const size_t position = x.rank() + axis;
  amounts[2 * position] = before;
  amounts[2 * position + 1] = after;
  return pad(x, reshape(IntList(amounts).tensor(), {x.rank(), 2}));
}

/// Each row replaced by the next one, or by the previous one. Zeros enter at the end.
Tensor next_rows(const Tensor& x) { return padded(x, -2, 0, 1)(ellipsis, Slice{.start = 1}, all); }
Tensor previous_rows(const Tensor& x) { return padded(x, -2, 1, 0)(ellipsis, Slice{.stop = -1}, all); }

Tensor diagonals_of_transpose(const Tensor& diagonals) {
  const Tensors rows = unstack(diagonals, -2, kDiagonals);
  const Tensor superdiag = padded(rows[kSubdiag], -1, 0, 1)(ellipsis, Slice{.start = 1});
  const Tensor subdiag = padded(rows[kSuperdiag], -1, 1, 0)(ellipsis, Slice{.stop = -1});
  return stack({superdiag, rows[kMaindiag], subdiag}, -2);
}

// For X = A^-1 B, the gradients are dB = A^-T dX and the three diagonals of dA = -dB X^T.
void tridiagonal_solve_gradients(Backward& b) {
  const Tensor rhs_gradient = linalg::tridiagonal_solve(diagonals_of_transpose(b.input(0)), b.upstream());
  if (b.needs(1)) b.set(1, rhs_gradient);
  if (!b.needs(0)) return;
  const Tensor& x = b.output();
  const auto diagonal = [&](const Tensor& rows) { return reduce_sum(rhs_gradient * rows, -1); };
  b.set(0, -stack({diagonal(next_rows(x)), diagonal(x), diagonal(previous_rows(x))}, -2));
}

constexpr OpDef kTridiagonalSolve = OpDef("TridiagonalSolve")
                                        .input("diagonals", "T")
                                        .input("rhs", "T")
                                        .output("output", "T")
                                        .attr("partial_pivoting", true)
                                        .attr("perturb_singular", false)
                                        .type("T", kFloating)
                                        .shape(tridiagonal_solve_shape)
                                        .kernel(tridiagonal_solve_kernel)
                                        .batching(batch_solve)
                                        .slicing(slice_before_last<2>)
                                        .gradients(kInput0 | kOutputs, tridiagonal_solve_gradients);

void check_outer_diagonal(const char* name, const Tensor& outer, const Tensor& maindiag) {
  const Shape& given = outer.shape();
  const Shape& wanted = maindiag.shape();
  bool fits = given.rank() == wanted.rank();
  for (int axis = 0; fits && axis < given.rank(); ++axis) {
    const bool is_one_short = axis == given.rank() - 1 && given.dim(axis) == wanted.dim(axis) - 1;
    fits = is_one_short || !differ(given.dim(axis), wanted.dim(axis));
  }
  if (!fits) {
    fail("tridiagonal_solve: {} must have the shape {} of maindiag, or be one shorter, but has the shape {}", name,
         wanted, given);
  }
}

/// An outer diagonal with its unread element. A graph may learn only when it runs whether that is missing. Any other
/// length stays wrong, and is refused when the diagonals are stacked.
Tensor with_unread_element(const Tensor& outer, const Tensor& maindiag, bool comes_first) {
  const int64_t length = outer.shape().dim(-1);
  const int64_t order = maindiag.shape().dim(-1);
  if (length != kUnknown && length == order) return outer;

  const Tensor is_short = cast(extent_of(outer, -1) + 1 == extent_of(maindiag, -1), int64);
  const Tensor dims = concat({dims_between(outer, 0, outer.rank() - 1), expand_dims(is_short, 0)}, 0);
  const Tensor unread = zeros(dims, outer.dtype());
  return comes_first ? concat({unread, outer}, -1) : concat({outer, unread}, -1);
}

}  // namespace

OpList tridiagonal_ops() {
  static constexpr const OpDef* kOps[] = {&kTridiagonalSolve};
  return kOps;
}

Tensor linalg::tridiagonal_solve(const Tensor& diagonals, const Tensor& rhs) {
  if (holds_vectors(diagonals, rhs)) return squeeze(tridiagonal_solve(diagonals, as_columns(diagonals, rhs)), -1);
  return execute(kTridiagonalSolve, {diagonals, rhs}, {/*partial_pivoting=*/true, /*perturb_singular=*/false});
}

Tensor linalg::tridiagonal_solve(const Tensor& superdiag, const Tensor& maindiag, const Tensor& subdiag,
                                 const Tensor& rhs) {
  if (maindiag.rank() == 0) fail("tridiagonal_solve: maindiag must be a vector or a batch of them, not a scalar");
  check_outer_diagonal("superdiag", superdiag, maindiag);
  check_outer_diagonal("subdiag", subdiag, maindiag);
  const Tensor above = with_unread_element(superdiag, maindiag, /*comes_first=*/false);
  const Tensor below = with_unread_element(subdiag, maindiag, /*comes_first=*/true);
  return tridiagonal_solve(stack({above, maindiag, below}, -2), rhs);
}

}  // namespace tapeflow
