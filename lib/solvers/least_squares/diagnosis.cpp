#include "lib/solvers/least_squares/diagnosis.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

namespace tapeflow::solvers {
namespace {

// A parameter has no effect nearby if changing it by all of its value would change the norm by this many epsilons.
constexpr double kNegligibleEffect = 1000;
constexpr double kNearbyMultiples[] = {0.95, 1.05};
// The multiples of such a parameter at which to look for an effect. The last two are only for a slope of exactly zero:
// a parameter that is merely very small has an effect there too.
constexpr double kSmallerMultiples[] = {0.5, 0.0625, 1e-3, 0};
constexpr double kLargerMultiples[] = {16, 1e3};

Verdict at_minimum() { return {LeastSquaresStop::converged, "it is at a minimum of the sum"}; }

/// At the nearest point within the bounds. Gives nothing if the model is not defined there.
std::optional<FitPoint> probe(Problem& problem, const Tensor& x) {
  return problem.try_to_evaluate(clip_by_value(x, problem.bounds().lower, problem.bounds().upper));
}

bool changes_norm(Problem& problem, const FitPoint& point, int64_t parameter, double multiple) {
  const Tensor multiples =
      one_hot(constant(parameter), point.x.size(), {.on_value = multiple, .off_value = 1, .dtype = float64});
  const std::optional<FitPoint> moved = probe(problem, point.x * multiples);
  return moved && std::abs(moved->norm / point.norm - 1) > std::cbrt(problem.epsilon());
}

/// Finds a parameter with no effect nearby, but with one further off, such as the rate of a decay that is over before
/// the first sample.
std::optional<Verdict> find_plateau(Problem& problem, const FitPoint& point, const LinearModel& model) {
  const Values<double> x = point.x.values<double>();
  const Values<double> slopes = model.column_norms().values<double>();
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    if (x[i] == 0 || slopes[i] * std::abs(x[i]) > kNegligibleEffect * problem.epsilon() * point.norm) continue;

    const auto has_effect = [&](double multiple) { return changes_norm(problem, point, i, multiple); };
    if (std::ranges::all_of(kNearbyMultiples, has_effect)) continue;  // The slope is zero because it is a minimum.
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

/// Looks along the direction of the least curvature. A symmetric start, such as equal rates for two decays, leads to a
/// saddle point from which no gradient points away.
std::optional<Verdict> find_saddle(Problem& problem, const FitPoint& point, const Curvature& curvature) {
  if (curvature.least() >= -negligible_curvature(problem)) return std::nullopt;

  const Tensor direction = divide_no_nan(curvature.spectrum.v(all, 0), curvature.scales);
  const double least_reduction = std::sqrt(problem.epsilon());
  // At this distance the curvature alone would take away all of the sum.
  for (double reach = 1; reach * reach > least_reduction; reach /= 2) {
    for (const double sign : {1, -1}) {
      const double distance = sign * reach / std::sqrt(-curvature.least());
      const std::optional<FitPoint> moved = probe(problem, point.x + distance * direction);
      if (moved && moved->norm < (1 - least_reduction) * point.norm) {
        return Verdict{LeastSquaresStop::no_progress, "it is at a saddle point; try another start", moved};
      }
    }
  }
  return std::nullopt;
}

}  // namespace

Verdict diagnose_stationary_point(Problem& problem, const FitPoint& point, const LinearModel& model, bool lacks_rank) {
  if (std::optional<Verdict> plateau = find_plateau(problem, point, model)) return *plateau;
  if (!lacks_rank) return at_minimum();

  // The first derivatives say nothing about the directions that the Jacobian lacks.
  const std::optional<Curvature> curvature = curvature_at(problem, point, model.free_parameters(problem.bounds()));
  if (curvature) {
    if (std::optional<Verdict> saddle = find_saddle(problem, point, *curvature)) return *saddle;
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
  if (curvature) {
    if (std::optional<Verdict> saddle = find_saddle(problem, point, *curvature)) return *saddle;
  }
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
