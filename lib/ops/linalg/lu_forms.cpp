#include "lib/ops/linalg/lu_forms.hpp"

#include <cmath>
#include <functional>
#include <limits>
#include <optional>

#include "lib/ops/linalg/lapack_op.hpp"
#include "lib/ops/linalg/matrix_forms.hpp"
#include "lib/ops/reduce/reduction_forms.hpp"

namespace tapeflow {
namespace {

using Vector = std::function<Scalar(const Position&)>;

/// The factors of a square matrix, from Gaussian elimination with partial pivoting.
class LuFactors {
 public:
  LuFactors(ScalarCall& call, const MatrixElements& matrix, int64_t order)
      : call_(call),
        matrix_(matrix),
        order_(order),
        lu_{call.temporary(call.dtype(0), {order, order}), {}},
        source_rows_(call.temporary(int64, {order})) {
    call.for_each(Shape{order, order}, [&](const Indices& at) { lu_.set(at[0], at[1], matrix(at[0], at[1])); });
    call.repeat(order, [&](const Position& row) { source_rows_.set({row}, call.to_scalar(row)); });
    const auto is_finite_at = [&](const Indices& at) { return is_finite(matrix(at[0], at[1])); };
    is_finite_ = all_of_terms({call, boolean, {order, order}, is_finite_at});

    sign_ = call.fold(order, call.constant(1, call.dtype(0)), [&](Scalar sign, const Position& column) {
      const Scalar swapped = swap_in_pivot(column);
      eliminate_below(column);
      return where(swapped, -sign, sign);
    });
  }

  /// The sign of the permutation of the rows.
  Scalar sign() const { return *sign_; }
  Scalar pivot(const Position& row) const { return lu_(row, row); }

  Scalar element(const Position& row, const Position& column) const { return lu_(row, column); }
  /// As in the kernel, a matrix that is not finite keeps the order of its rows.
  Scalar source_row(const Position& row) const { return where(*is_finite_, source_rows_({row}), call_.to_scalar(row)); }

  /// As in the kernels, NaN or infinity in the matrix makes every result NaN.
  Scalar nan_unless_finite(Scalar result) const {
    return where(*is_finite_, result, result.like(std::numeric_limits<double>::quiet_NaN()));
  }

  /// The solution for one right-hand side.
  Vector solve(const Vector& rhs) const {
    const MatrixElements x{call_.temporary(call_.dtype(0), {order_, 1}), {}};
    call_.repeat(order_, [&](const Position& row) {
      const auto subtract = [&](Scalar rest, const Position& earlier) {
        return rest - lu_(row, earlier) * x(earlier, 0);
      };
      x.set(row, 0, call_.fold(row, rhs(call_.to_position(source_rows_({row}))), subtract));
    });
    substitute(call_, lu_, /*is_lower=*/false, order_, x, x, /*column=*/0);
    return [x](const Position& row) { return x(row, 0); };
  }

  Vector column_of_inverse(const Position& column) const {
    return solve(
        [&](const Position& row) { return cast(call_.to_scalar(row) == call_.to_scalar(column), call_.dtype(0)); });
  }

  /// The kernels' tests: no pivot is zero, and if one has lost half its digits, the condition number leaves a digit.
  void require_invertible() const {
    const Scalar has_zero_pivot = any_of_terms(along_axis(boolean, [&](const Position& k) { return pivot(k) == 0; }));
    require_nonsingular(call_, ~(*is_finite_ & has_zero_pivot), matrix_, kernels::kSingular);

    const double epsilon = epsilon_of(call_.dtype(0));
    const auto is_cancelled = [&](const Position& k) {
      const auto add = [&](const Scalars& sums, const Position& j) {
        return Scalars{sums[0] + abs(lu_(j, k)), sums[1] + abs(lu_(k, j) * lu_(j, k))};
      };
      const Scalars sums = call_.fold(k, {sign().like(0), sign().like(0)}, add);
      const Scalar scale = sums[0];
      const Scalar subtracted = sums[1];
      return (abs(pivot(k)) < std::sqrt(epsilon) * scale) & (subtracted > 0);
    };
    call_.when(*is_finite_ & any_of_terms(along_axis(boolean, is_cancelled)), [&] {
      require_nonsingular(call_, scaled_condition_number() <= 2 / epsilon, matrix_, kernels::kNearlySingular);
    });
  }

 private:
  Terms along_axis(DType dtype, const Vector& term) const {
    return {call_, dtype, {order_}, [term](const Indices& at) { return term(at[0]); }};
  }
  Scalar largest(const Vector& term) const { return largest_of_terms(along_axis(call_.dtype(0), term)); }
  Scalar sum(const Vector& term) const { return sum_of_terms(along_axis(call_.dtype(0), term)); }

  Vector stored(const Vector& element) const {
    const Elements elements = call_.temporary(call_.dtype(0), {order_});
    call_.repeat(order_, [&](const Position& i) { elements.set({i}, element(i)); });
    return [elements](const Position& i) { return elements({i}); };
  }

  /// In the 1-norm, after each row and then each column is divided by its largest magnitude.
  Scalar scaled_condition_number() const {
    const Vector row_unit =
        stored([&](const Position& i) { return largest([&](const Position& j) { return abs(matrix_(i, j)); }); });
    const auto magnitude = [&](const Position& i, const Position& j) { return abs(matrix_(i, j)) / row_unit(i); };
    const Vector column_unit =
        stored([&](const Position& j) { return largest([&](const Position& i) { return magnitude(i, j); }); });

    const Scalar norm = largest(
        [&](const Position& j) { return sum([&](const Position& i) { return magnitude(i, j); }) / column_unit(j); });
    const Scalar norm_of_inverse = largest([&](const Position& j) {
      const Vector column = column_of_inverse(j);
      return sum([&](const Position& i) { return abs(column(i)) * column_unit(i); }) * row_unit(j);
    });
    return norm * norm_of_inverse;
  }

  /// Gives whether it swapped two rows.
  Scalar swap_in_pivot(const Position& column) {
    const Scalar own_row = call_.to_scalar(column);
    const auto compare = [&](const Scalars& best, const Position& step) {
      const Position row = column + 1 + step;
      const Scalar magnitude = abs(lu_(row, column));
      const Scalar is_larger = magnitude > best[0];
      return Scalars{where(is_larger, magnitude, best[0]), where(is_larger, call_.to_scalar(row), best[1])};
    };
    const Scalar best_row = call_.fold(order_ - 1 - column, {abs(pivot(column)), own_row}, compare)[1];

    if (call_.is_unrolled()) {
      // An index that is known only at run time would move the elements from registers to memory.
      call_.repeat(order_ - 1 - column, [&](const Position& step) {
        const Position row = column + 1 + step;
        swap_rows_if(best_row == call_.to_scalar(row), column, row);
      });
    } else {
      swap_rows_if(call_.constant(1, boolean), column, call_.to_position(best_row));
    }
    return best_row != own_row;
  }

  void swap_rows_if(Scalar condition, const Position& row, const Position& other) {
    const auto swap = [&](const Elements& elements, const Indices& first, const Indices& second) {
      const Scalar old_first = elements(first);
      const Scalar old_second = elements(second);
      elements.set(first, where(condition, old_second, old_first));
      elements.set(second, where(condition, old_first, old_second));
    };
    call_.repeat(order_, [&](const Position& j) { swap(lu_.batch, {row, j}, {other, j}); });
    swap(source_rows_, {row}, {other});
  }

  void eliminate_below(const Position& column) {
    call_.repeat(order_ - 1 - column, [&](const Position& step) {
      const Position row = column + 1 + step;
      const Scalar factor = apply(Primitive::divide_no_nan, lu_(row, column), pivot(column));
      lu_.set(row, column, factor);
      call_.repeat(order_ - 1 - column, [&](const Position& k) {
        const Position j = column + 1 + k;
        lu_.set(row, j, lu_(row, j) - factor * lu_(column, j));
      });
    });
  }

  ScalarCall& call_;
  MatrixElements matrix_;
  int64_t order_;
  MatrixElements lu_;     // U, and below it L without its diagonal of ones.
  Elements source_rows_;  // For each row of the factors, the row of the matrix that it came from.
  std::optional<Scalar> is_finite_;
  std::optional<Scalar> sign_;
};

void for_each_factored(ScalarCall& call, bool is_adjoint,
                       const std::function<void(const Indices& which, const LuFactors&)>& body) {
  if (call.is_unrolled()) return call.decline();
  call.for_each(batch_shape(call.shape(0)), [&](const Indices& which) {
    body(which, LuFactors(call, {call.input(0), which, is_adjoint}, call.shape(0)[-1]));
  });
}

/// `solution` gives a column of the output.
void write_solutions(ScalarCall& call,
                     const std::function<Vector(const Indices& which, const LuFactors&, const Position&)>& solution) {
  const Shape& shape = call.output_shape();
  for_each_factored(call, call.attr<bool>("adjoint"), [&](const Indices& which, const LuFactors& factors) {
    factors.require_invertible();
    const MatrixElements output{call.output(), which};
    call.repeat(shape[-1], [&](const Position& column) {
      const Vector x = solution(which, factors, column);
      call.repeat(shape[-2], [&](const Position& row) { output.set(row, column, factors.nan_unless_finite(x(row))); });
    });
  });
}

}  // namespace

void lu_form(ScalarCall& call) {
  const int64_t order = call.shape(0)[-1];
  call.for_each(batch_shape(call.shape(0)), [&](const Indices& which) {
    const LuFactors factors(call, {call.input(0), which}, order);
    const MatrixElements lu{call.output(0), which};
    call.repeat(order, [&](const Position& i) {
      call.repeat(order, [&](const Position& j) { lu.set(i, j, factors.nan_unless_finite(factors.element(i, j))); });
      call.output(1).set(joined(which, {i}), cast(factors.source_row(i), call.output_dtype(1)));
    });
  });
}

void solve_form(ScalarCall& call) {
  write_solutions(call, [&](const Indices& which, const LuFactors& factors, const Position& column) {
    const MatrixElements rhs{call.input(1), which};
    return factors.solve([&](const Position& row) { return rhs(row, column); });
  });
}

void inverse_form(ScalarCall& call) {
  write_solutions(call, [](const Indices& /*which*/, const LuFactors& factors, const Position& column) {
    return factors.column_of_inverse(column);
  });
}

// Adding 0 turns the -0 of a singular matrix into the +0 that the kernels give.

// The product of the pivots is taken through logarithms only if it overflows or underflows.
void determinant_form(ScalarCall& call) {
  for_each_factored(call, /*is_adjoint=*/false, [&](const Indices& which, const LuFactors& factors) {
    const Scalar one = factors.sign().like(1);
    const auto multiply = [&](const Scalars& so_far, const Position& row) {
      const Scalar pivot = factors.pivot(row);
      return Scalars{so_far[0] * pivot, so_far[1] * apply(Primitive::sign, pivot), so_far[2] + log(abs(pivot))};
    };
    const Scalars parts = call.fold(call.shape(0)[-1], {one, one, one.like(0)}, multiply);
    const Scalar plain = parts[0];
    const Scalar through_logarithms = parts[1] * exp(parts[2]);
    const Scalar product = where(is_finite(plain) & (plain != 0), plain, through_logarithms);
    call.output().set(which, factors.nan_unless_finite(factors.sign() * product + 0));
  });
}

void log_determinant_form(ScalarCall& call) {
  for_each_factored(call, /*is_adjoint=*/false, [&](const Indices& which, const LuFactors& factors) {
    const auto multiply = [&](const Scalars& so_far, const Position& row) {
      const Scalar pivot = factors.pivot(row);
      return Scalars{so_far[0] * apply(Primitive::sign, pivot), so_far[1] + log(abs(pivot))};
    };
    const Scalars parts = call.fold(call.shape(0)[-1], {factors.sign(), factors.sign().like(0)}, multiply);
    call.output(0).set(which, factors.nan_unless_finite(parts[0] + 0));
    call.output(1).set(which, factors.nan_unless_finite(parts[1]));
  });
}

}  // namespace tapeflow
