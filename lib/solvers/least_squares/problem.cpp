#include "lib/solvers/least_squares/problem.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/statistics.hpp"

namespace tapeflow::solvers {
namespace {

// Each of these gives sqrt(loss(u)) / |u|, in a form that is smooth at zero.

Tensor huber_weight(const Tensor& u) {
  const Tensor beyond = maximum(abs(u), 1);
  return sqrt(2 * beyond - 1) / beyond;
}

Tensor soft_l1_weight(const Tensor& u) {
  const Tensor unit = stop_gradient(maximum(abs(u), 1));  // Keeps the square from overflowing.
  const Tensor hypotenuse = unit * sqrt(square(1 / unit) + square(u / unit));
  return sqrt(2 / (1 + hypotenuse));
}

Tensor cauchy_weight(const Tensor& u) {
  constexpr double kEndOfSeries = 1e-4;  // Below this, the terms that the series leaves out are under 1e-16.
  const Tensor z = square(u);
  const Tensor small = minimum(z, kEndOfSeries);
  const Tensor large = maximum(z, kEndOfSeries);
  const Tensor series = 1 - small * (1.0 / 2 - small * (1.0 / 3 - small / 4));
  return sqrt(where(z < kEndOfSeries, series, log1p(large) / large));
}

}  // namespace

Tensor under_loss(const Tensor& residuals, Loss loss, double scale) {
  switch (loss) {
    case Loss::squared:
      return residuals;
    case Loss::huber:
      return residuals * huber_weight(residuals / scale);
    case Loss::soft_l1:
      return residuals * soft_l1_weight(residuals / scale);
    case Loss::cauchy:
      return residuals * cauchy_weight(residuals / scale);
  }
  fail("least_squares: {} is no loss", static_cast<int>(loss));
}

double length_of(const Tensor& vector) { return norm(vector).item<double>(); }

int64_t count_true(const Tensor& flags) { return reduce_sum(cast(flags, int64)).item<int64_t>(); }

Problem::Problem(VectorFunction residuals, bool can_trace, DType dtype, DType precision, Bounds bounds)
    : as_written_(std::move(residuals)),
      residuals_(as_written_),
      jacobian_(tapeflow::jacobian(as_written_)),
      derivative_along_(
          [f = as_written_](const Tensor& x, const Tensor& direction) { return jvp(f, x, direction).second; }),
      dtype_(dtype),
      precision_(precision),
      bounds_(std::move(bounds)) {
  if (!can_trace) return;
  residuals_ = function(residuals_);
  jacobian_ = function(jacobian_);
  derivative_along_ = function(derivative_along_);
}

FitPoint Problem::evaluate(const Tensor& x) {
  ++evaluations_;
  const Tensor rounded = cast(cast(x, dtype_), float64);
  const Tensor residuals = residuals_(rounded);
  return {.x = rounded, .residuals = residuals, .norm = length_of(residuals)};
}

std::optional<FitPoint> Problem::try_to_evaluate(const Tensor& x) {
  if (!all_finite(x)) return std::nullopt;
  last_failure_ = nullptr;
  try {
    FitPoint point = evaluate(x);
    if (std::isfinite(point.norm) && all_finite(point.x)) return point;
  } catch (const Error&) {
    last_failure_ = std::current_exception();
  }
  return std::nullopt;
}

std::optional<FitPoint> Problem::probe(const Tensor& x) {
  return try_to_evaluate(clip_by_value(x, bounds_.lower, bounds_.upper));
}

Tensor Problem::jacobian(const Tensor& x) {
  if (!needs_repairs_) {
    const DerivativeTolerance tolerance;
    Tensor matrix = jacobian_(x);
    derivative_tolerance_ = std::max(derivative_tolerance_, tolerance.loosest());
    if (all_finite(matrix)) return matrix;
    needs_repairs_ = true;
  }
  return jacobian_with_repairs(x);
}

// A loose solver tolerance is capped at float32's epsilon. The true error is often far below the tolerance, and a fit
// would stop early if it mistook weakly determined directions for noise.
double Problem::jacobian_error() const {
  return std::max(epsilon(), std::min(derivative_tolerance_, epsilon_of(float32)));
}

// The chain rule gives 0 * infinity where a model is perfectly smooth in its parameters, as sqrt(d * t) is at t = 0.
// Forward mode confines that NaN to its own residual, and a finite difference stands in for it there.
Tensor Problem::jacobian_with_repairs(const Tensor& x) {
  const FitPoint point = evaluate(x);
  Tensors columns;
  for (int64_t i = 0; i < x.size(); ++i) {
    const Tensor unit_vector = one_hot(constant(i), x.size(), float64);
    const Tensor column = derivative_along_(x, unit_vector);
    columns.push_back(all_finite(column) ? column
                                         : where(is_finite(column), column, column_by_difference(point, unit_vector)));
  }
  return stack(columns, 1);
}

// It is NaN if the model is undefined on both sides.
Tensor Problem::column_by_difference(const FitPoint& point, const Tensor& unit_vector) {
  if (reduce_all((unit_vector == 0) | (bounds_.lower == bounds_.upper))) return zeros_like(point.residuals);
  const Tensor step = std::sqrt(epsilon()) * unit_vector * where(point.x != 0, abs(point.x), 1);
  for (const double sign : {1, -1}) {
    const std::optional<FitPoint> moved = probe(point.x + sign * step);
    const double distance = moved ? reduce_sum(moved->x - point.x).item<double>() : 0;
    if (moved && distance != 0) return (moved->residuals - point.residuals) / distance;
  }
  return point.residuals * std::numeric_limits<double>::quiet_NaN();
}

std::optional<Tensor> Problem::try_jacobian(const Tensor& x) {
  try {
    Tensor matrix = jacobian(x);
    if (all_finite(matrix)) return matrix;
  } catch (const Error&) {
    last_failure_ = std::current_exception();
  }
  return std::nullopt;
}

void Problem::rethrow_last_failure() const {
  if (last_failure_) std::rethrow_exception(last_failure_);
}

Tensor Problem::relative_hessian(const FitPoint& point) const {
  return hessian([&](const Tensor& x) { return square(as_written_(x) / point.norm) / 2; })(point.x);
}

}  // namespace tapeflow::solvers
