#include "lib/ops/linalg/matrix_forms.hpp"

#include <functional>
#include <limits>
#include <optional>

#include "lib/ops/linalg/lapack_op.hpp"

namespace tapeflow {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// The row-major position of a matrix in its own batch, which may be broadcast.
Position number_of(const MatrixElements& matrix) {
  const Shape batch = batch_shape(matrix.batch.shape());
  Position number;
  for (int axis = 0; axis < batch.rank(); ++axis) {
    if (batch[axis] > 1) number = number * batch[axis] + matrix.which[matrix.which.size() - batch.rank() + axis];
  }
  return number;
}

void require_nonsingular(ScalarCall& call, Scalar holds, const MatrixElements& matrix, const char* problem) {
  const auto refuse = [shape = matrices_of(call.output_shape()), problem](int64_t number, int64_t /*unused*/) {
    kernels::refuse_matrix(shape, number, problem);
  };
  call.require(holds, number_of(matrix), 0, refuse);
}

void require_nonzero_diagonal(ScalarCall& call, const MatrixElements& matrix, int64_t order) {
  const auto is_nonzero = [&](const Indices& at) { return matrix(at[0], at[0]) != 0; };
  const Scalar holds = call.reduce({order}, Primitive::logical_and, call.constant(1, boolean), is_nonzero);
  require_nonsingular(call, holds, matrix, kernels::kZeroOnDiagonal);
}

/// Solves for one column by substitution. `x` may be `rhs`.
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

/// Gaussian elimination on a copy of a square matrix, augmented with further columns.
class Elimination {
 public:
  using Element = std::function<Scalar(const Position& row, const Position& column)>;

  Elimination(ScalarCall& call, const MatrixElements& matrix, int64_t order, int64_t further_columns,
              const Element& further)
      : call_(call),
        order_(order),
        width_(order + further_columns),
        work_{call.temporary(call.dtype(0), {order, width_}), {}},
        magnitudes_{call.temporary(call.dtype(0), {order, width_}), {}} {
    const auto start = [&](const Position& row, const Position& column, Scalar value) {
      work_.set(row, column, value);
      magnitudes_.set(row, column, abs(value));
    };
    call.for_each(Shape{order, order}, [&](const Indices& at) { start(at[0], at[1], matrix(at[0], at[1])); });
    call.for_each(Shape{order, further_columns},
                  [&](const Indices& at) { start(at[0], at[1] + order, further(at[0], at[1])); });

    const auto is_finite_at = [&](const Indices& at) { return is_finite(work_(at[0], at[1])); };
    is_finite_ = call.reduce({order, order}, Primitive::logical_and, call.constant(1, boolean), is_finite_at);
    sign_ = call.fold(order, call.constant(1, call.dtype(0)), [&](Scalar sign, const Position& column) {
      const Scalar swapped = swap_in_pivot(column);
      eliminate_below(column);
      return where(swapped, -sign, sign);
    });
  }

  /// The sign of the permutation of the rows.
  Scalar sign() const { return *sign_; }
  Scalar pivot(const Position& row) const { return work_(row, row); }
  /// As in the kernels, NaN or infinity in the matrix makes every result NaN.
  Scalar nan_unless_finite(Scalar result) const { return where(*is_finite_, result, result.like(kNan)); }

  /// Whether some pivot is no more than the rounding error of the terms that it came from.
  Scalar is_singular() const {
    const double noise = static_cast<double>(order_) * epsilon_of(call_.dtype(0));
    const auto is_noise = [&](const Indices& at) { return abs(pivot(at[0])) <= noise * magnitudes_(at[0], at[0]); };
    return *is_finite_ & call_.reduce({order_}, Primitive::logical_or, call_.constant(0, boolean), is_noise);
  }

  /// Writes the solution for each of the further columns.
  void solve_into(const MatrixElements& solution) const {
    call_.repeat(width_ - order_, [&](const Position& column) {
      substitute(call_, work_, /*is_lower=*/false, order_, work_, work_, column + order_);
      call_.repeat(order_, [&](const Position& row) {
        solution.set(row, column, nan_unless_finite(work_(row, column + order_)));
      });
    });
  }

 private:
  /// Gives whether it swapped two rows.
  Scalar swap_in_pivot(const Position& column) {
    const Scalar own_row = call_.to_scalar(column);
    const auto compare = [&](const Scalars& best, const Position& step) {
      const Position row = column + 1 + step;
      const Scalar magnitude = abs(work_(row, column));
      const Scalar is_larger = magnitude > best[0];
      return Scalars{where(is_larger, magnitude, best[0]), where(is_larger, call_.to_scalar(row), best[1])};
    };
    const Scalar best_row = call_.fold(order_ - 1 - column, {abs(pivot(column)), own_row}, compare)[1];

    const Position other = call_.to_position(best_row);
    call_.repeat(width_, [&](const Position& j) {
      for (const MatrixElements& matrix : {work_, magnitudes_}) {
        const Scalar held = matrix(column, j);
        matrix.set(column, j, matrix(other, j));
        matrix.set(other, j, held);
      }
    });
    return best_row != own_row;
  }

  void eliminate_below(const Position& column) {
    call_.repeat(order_ - 1 - column, [&](const Position& step) {
      const Position row = column + 1 + step;
      const Scalar factor = apply(Primitive::divide_no_nan, work_(row, column), pivot(column));
      call_.repeat(width_ - 1 - column, [&](const Position& k) {
        const Position j = column + 1 + k;
        work_.set(row, j, work_(row, j) - factor * work_(column, j));
        magnitudes_.set(row, j, magnitudes_(row, j) + abs(factor) * magnitudes_(column, j));
      });
    });
  }

  ScalarCall& call_;
  int64_t order_;
  int64_t width_;
  MatrixElements work_;
  MatrixElements magnitudes_;  // For each element of `work_`, the sum of the magnitudes of its terms.
  std::optional<Scalar> is_finite_;
  std::optional<Scalar> sign_;
};

/// `rhs` gives the right-hand side for a matrix of the batch.
void solve_by_elimination(ScalarCall& call, const std::function<Elimination::Element(const Indices&)>& rhs) {
  if (call.is_unrolled()) return call.decline();  // The pivots are known only at run time.
  const Shape& shape = call.output_shape();
  call.for_each(batch_shape(shape), [&](const Indices& which) {
    const MatrixElements matrix{call.input(0), which, call.attr<bool>("adjoint")};
    const Elimination elimination(call, matrix, shape[-2], shape[-1], rhs(which));
    require_nonsingular(call, ~elimination.is_singular(), matrix, "is singular");
    elimination.solve_into({call.output(), which});
  });
}

void for_each_factored(ScalarCall& call, const std::function<void(const Indices&, const Elimination&)>& body) {
  if (call.is_unrolled()) return call.decline();  // The pivots are known only at run time.
  call.for_each(batch_shape(call.shape(0)), [&](const Indices& which) {
    body(which, Elimination(call, {call.input(0), which}, call.shape(0)[-1], /*further_columns=*/0, {}));
  });
}

}  // namespace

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
        l.set(i, j, where(is_definite, l(i, j), call.constant(kNan, call.dtype(0))));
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

void solve_form(ScalarCall& call) {
  solve_by_elimination(call, [&](const Indices& which) { return MatrixElements{call.input(1), which}; });
}

void inverse_form(ScalarCall& call) {
  const auto identity = [&](const Position& row, const Position& column) {
    return cast(call.to_scalar(row) == call.to_scalar(column), call.dtype(0));
  };
  solve_by_elimination(call, [&](const Indices& /*which*/) { return identity; });
}

// The product of the pivots is taken through logarithms only if it overflows or underflows.
void determinant_form(ScalarCall& call) {
  for_each_factored(call, [&](const Indices& which, const Elimination& elimination) {
    const Scalar one = elimination.sign().like(1);
    const auto multiply = [&](const Scalars& so_far, const Position& row) {
      const Scalar pivot = elimination.pivot(row);
      return Scalars{so_far[0] * pivot, so_far[1] * apply(Primitive::sign, pivot), so_far[2] + log(abs(pivot))};
    };
    const Scalars parts = call.fold(call.shape(0)[-1], {one, one, one.like(0)}, multiply);
    const Scalar plain = parts[0];
    const Scalar through_logarithms = parts[1] * exp(parts[2]);
    const Scalar product = where(is_finite(plain) & (plain != 0), plain, through_logarithms);
    call.output().set(which, elimination.nan_unless_finite(elimination.sign() * product));
  });
}

void log_determinant_form(ScalarCall& call) {
  for_each_factored(call, [&](const Indices& which, const Elimination& elimination) {
    const auto multiply = [&](const Scalars& so_far, const Position& row) {
      const Scalar pivot = elimination.pivot(row);
      return Scalars{so_far[0] * apply(Primitive::sign, pivot), so_far[1] + log(abs(pivot))};
    };
    const Scalars parts = call.fold(call.shape(0)[-1], {elimination.sign(), elimination.sign().like(0)}, multiply);
    call.output(0).set(which, elimination.nan_unless_finite(parts[0]));
    call.output(1).set(which, elimination.nan_unless_finite(parts[1]));
  });
}

}  // namespace tapeflow
