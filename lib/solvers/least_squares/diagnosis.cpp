#include "lib/solvers/least_squares/diagnosis.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

namespace tapeflow::solvers {
namespace {

// A parameter has no effect nearby if changing it by all of its value would change the norm by this many epsilons.
constexpr double kNegligibleEffect = 1000;
// The multiples of such a parameter at which to look for an effect. The last two are only for a slope of exactly zero:
// a parameter that is merely very small has an effect there too.
constexpr double kSmallerMultiples[] = {0.5, 0.0625, 1e-3, 0};
constexpr double kLargerMultiples[] = {16, 1e3};

Verdict at_minimum() { return {LeastSquaresStop::converged, "it is at a minimum of the sum"}; }

bool changes_norm(Problem& problem, const FitPoint& point, int64_t parameter, double multiple) {
  const Tensor moved = point.x * one_hot(constant(parameter), point.x.size(), {multiple, 1, -1, float64});
  try {
    const double norm = problem.evaluate(clip_by_value(moved, problem.bounds().lower, problem.bounds().upper)).norm;
    return std::isfinite(norm) && std::abs(norm / point.norm - 1) > std::cbrt(problem.epsilon());
  } catch (const Error&) {
    return false;  // The model need not be defined there.
  }
}

/// Finds a parameter with no effect nearby, but with one further off, such as the rate of a decay that is over before
/// the first sample.
std::optional<Verdict> find_plateau(Problem& problem, const FitPoint& point, const LinearModel& model) {
  const Values<double> x = point.x.values<double>();
  const Values<double> slopes = model.column_norms().values<double>();
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    if (x[i] == 0 || slopes[i] * std::abs(x[i]) > kNegligibleEffect * problem.epsilon() * point.norm) continue;

    const auto has_effect = [&](double multiple) { return changes_norm(problem, point, i, multiple); };
    if (std::ranges::any_of(kSmallerMultiples, has_effect) ||
        (slopes[i] == 0 && std::ranges::any_of(kLargerMultiples, has_effect))) {
      return Verdict{LeastSquaresStop::plateau,
                     fmt::format("parameter {} is {:.6g}, where it has no effect on the residuals; try a better "
                                 "start, or bound it",
                                 i, x[i])};
    }
  }
  return std::nullopt;
}

/// The second derivatives of the relative sum of squares, with each parameter scaled so that its own is 1 or -1.
struct Curvature {
  Tensor scales;  // 0 for a parameter that is left out.
  linalg::Eigh spectrum;

  double least() const { return spectrum.e(0).item<double>(); }
};

/// Gives nothing if the residuals have no finite second derivatives.
std::optional<Curvature> curvature_at(const Problem& problem, const FitPoint& point, const Tensor& counts) {
  Tensor hessian;
  try {
    hessian = where(counts & expand_dims(counts, 1), problem.relative_hessian(point), 0);
  } catch (const Error&) {
    return std::nullopt;
  }
  if (!all_finite(hessian)) return std::nullopt;

  const Tensor own = abs(linalg::diag_part(hessian));
  const Tensor scales = sqrt(where(own > 0, own, reduce_max(abs(hessian), 1)));
  const Tensor scaled = divide_no_nan(divide_no_nan(hessian, scales), expand_dims(scales, 1));
  return Curvature{.scales = scales, .spectrum = linalg::eigh(scaled)};
}

/// Curvatures up to this are rounding errors, or what is left of the gradient along a curved valley.
double negligible_curvature(const Problem& problem) { return std::cbrt(problem.epsilon()); }

}  // namespace

Verdict diagnose_stationary_point(Problem& problem, const FitPoint& point, const LinearModel& model,
                                  const Tensor& is_free, int64_t rank) {
  if (std::optional<Verdict> plateau = find_plateau(problem, point, model)) return *plateau;
  if (rank == count_true(is_free)) return at_minimum();

  // The first derivatives say nothing about the directions that the Jacobian lacks.
  const Tensor is_inside = (point.x > problem.bounds().lower) & (point.x < problem.bounds().upper);
  const std::optional<Curvature> curvature = curvature_at(problem, point, is_inside);
  if (curvature && curvature->least() < -negligible_curvature(problem)) {
    return {LeastSquaresStop::saddle_point,
            "it is at a saddle point of the sum; start from values that are not zero and differ from each other"};
  }

  const bool has_slope = reduce_any(model.column_norms() > 0).item<bool>();
  if (has_slope || (curvature && reduce_any(curvature->scales > 0))) return at_minimum();
  return {LeastSquaresStop::plateau,
          "the derivatives of the residuals are all zero; try another start, and compute them with tensor ops"};
}

Verdict diagnose_stall(Problem& problem, const FitPoint& point, const LinearModel& model, const Tensor& is_free) {
  if (std::optional<Verdict> plateau = find_plateau(problem, point, model)) return *plateau;

  // It is a minimum if Newton's method, with the true Hessian, promises no gain either.
  const std::optional<Curvature> curvature = curvature_at(problem, point, is_free);
  const double negligible = negligible_curvature(problem);
  const Tensor gradient = where(is_free, model.relative_gradient(), 0);
  if (curvature && curvature->least() >= -negligible && !reduce_any((curvature->scales == 0) & (gradient != 0))) {
    const Tensor slopes =
        linalg::matvec(curvature->spectrum.v, divide_no_nan(gradient, curvature->scales), {.transpose_a = true});
    const Tensor reduction = reduce_sum(square(slopes) / maximum(curvature->spectrum.e, problem.epsilon()));
    if (reduction <= std::sqrt(problem.epsilon())) return at_minimum();
  }
  return {LeastSquaresStop::no_progress,
          "no step lowers the sum, although it is not at a minimum; the residuals may be noisy, not smooth or NaN "
          "nearby, or the start too far off"};
}

}  // namespace tapeflow::solvers
