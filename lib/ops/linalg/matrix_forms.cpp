#include "lib/ops/linalg/matrix_forms.hpp"

#include <limits>

#include "lib/ops/linalg/lapack_op.hpp"

namespace tapeflow {
namespace {

/// The row-major position of a matrix in its own batch, which may be broadcast.
Position number_of(const MatrixElements& matrix) {
  const Shape batch = batch_shape(matrix.batch.shape());
  Position number;
  for (int axis = 0; axis < batch.rank(); ++axis) {
    if (batch[axis] > 1) number = number * batch[axis] + matrix.which[matrix.which.size() - batch.rank() + axis];
  }
  return number;
}

void require_nonzero_diagonal(ScalarCall& call, const MatrixElements& matrix, int64_t order) {
  const auto is_nonzero = [&](const Indices& at) { return matrix(at[0], at[0]) != 0; };
  const Scalar holds = call.reduce({order}, Primitive::logical_and, call.constant(1, boolean), is_nonzero);
  require_nonsingular(call, holds, matrix, kernels::kZeroOnDiagonal);
}

}  // namespace

void require_nonsingular(ScalarCall& call, Scalar holds, const MatrixElements& matrix, const char* problem) {
  const auto refuse = [shape = matrices_of(call.output_shape()), problem](int64_t number, int64_t /*unused*/) {
    kernels::refuse_matrix(shape, number, problem);
  };
  call.require(holds, number_of(matrix), 0, refuse);
}

void substitute(ScalarCall& call, const MatrixElements& triangle, bool is_lower, int64_t order,
                const MatrixElements& rhs, const MatrixElements& x, const Position& column) {
  const auto row_at = [&](const Position& step) { return is_lower ? step : order - 1 - step; };
  call.repeat(order, [&](const Position& step) {
    const Position row = row_at(step);
    const Scalar rest = call.fold(step, rhs(row, column), [&](Scalar so_far, const Position& earlier) {
      return so_far - triangle(row, row_at(earlier)) * x(row_at(earlier), column);
    });
    x.set(row, column, (rest + 0) / triangle(row, row));  // As in the kernel, a residual of -0 counts as +0.
  });
}

void cholesky_form(ScalarCall& call) {
  const int64_t order = call.shape(0)[-1];
  call.fill(call.output(), call.constant(0, call.dtype(0)));
  call.for_each(batch_shape(call.shape(0)), [&](const Indices& which) {
    const MatrixElements a{call.input(0), which};
    const MatrixElements l{call.output(), which};
    const auto rest_of = [&](const Position& i, const Position& j) {
      return call.fold(j, a(i, j) + 0, [&](Scalar rest, const Position& k) { return rest - l(i, k) * l(j, k); });
    };

    const Scalar is_definite = call.fold(order, call.constant(1, boolean), [&](Scalar so_far, const Position& j) {
      const Scalar pivot = rest_of(j, j);
      const Scalar diagonal = sqrt(pivot);
      l.set(j, j, diagonal);
      call.repeat(order - 1 - j, [&](const Position& step) {
        const Position i = j + 1 + step;
        l.set(i, j, rest_of(i, j) / diagonal);
      });
      return so_far & (pivot > 0) & is_finite(pivot);
    });
    call.repeat(order, [&](const Position& i) {
      call.repeat(i + 1, [&](const Position& j) {
        l.set(i, j, where(is_definite, l(i, j), call.constant(NAN, call.dtype(0))));
      });
    });
  });
}

// The symmetric G solves G L = H / 2 on and below the diagonal, from the last column to the first.
void cholesky_grad_form(ScalarCall& call) {
  const int64_t order = call.shape(0)[-1];
  call.for_each(batch_shape(call.shape(0)), [&](const Indices& which) {
    const MatrixElements l{call.input(0), which};
    const MatrixElements h{call.input(1), which};
    const MatrixElements g{call.output(), which};
    require_nonzero_diagonal(call, l, order);

    call.repeat(order, [&](const Position& columns_done) {
      const Position j = order - 1 - columns_done;
      call.repeat(columns_done + 1, [&](const Position& rows_done) {
        const Position i = order - 1 - rows_done;
        const Scalar rest = call.fold(columns_done, h(i, j) * 0.5 + 0, [&](Scalar so_far, const Position& step) {
          return so_far - g(i, j + 1 + step) * l(j + 1 + step, j);
        });
        const Scalar element = rest / l(j, j);
        g.set(i, j, element);
        g.set(j, i, element);
      });
    });
  });
}

void triangular_solve_form(ScalarCall& call) {
  const Shape& shape = call.output_shape();
  const bool is_adjoint = call.attr<bool>("adjoint");
  const bool is_lower = call.attr<bool>("lower") != is_adjoint;
  call.for_each(batch_shape(shape), [&](const Indices& which) {
    const MatrixElements triangle{call.input(0), which, is_adjoint};
    require_nonzero_diagonal(call, triangle, shape[-2]);
    call.repeat(shape[-1], [&](const Position& column) {
      substitute(call, triangle, is_lower, shape[-2], {call.input(1), which}, {call.output(), which}, column);
    });
  });
}

}  // namespace tapeflow
