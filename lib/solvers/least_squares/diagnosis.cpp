#include "lib/solvers/least_squares/diagnosis.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "lib/solvers/least_squares/curvature.hpp"

namespace tapeflow::solvers {
namespace {

// A derivative counts as zero if changing the parameter by 100% would change the norm by at most this many epsilons.
constexpr double kNegligibleEffect = 1000;

// Such a parameter is multiplied by these, to see whether it affects the residuals after all. The larger multiples are
// tried only if the derivative is exactly zero, since a parameter that is merely tiny would have an effect there too.
constexpr double kNearbyMultiples[] = {0.95, 1.05};
constexpr double kSmallerMultiples[] = {0.5, 0.0625, 1e-3, 0};
constexpr double kLargerMultiples[] = {16, 1e3};
// The values to try for a parameter that is zero, and so has no scale.
constexpr double kValuesForZero[] = {1, -1, 1e-3, -1e-3, 1e3, -1e3, 1e-6, -1e-6};

Verdict at_minimum() { return {LeastSquaresStop::converged, "it is at a minimum of the sum"}; }

Verdict continue_from(const FitPoint& lower) {
  return {LeastSquaresStop::no_progress, "the sum is lower nearby, where its derivatives are not finite", lower};
}

bool changes_norm(Problem& problem, const FitPoint& point, int64_t parameter, double multiple) {
  const Tensor multiples =
      one_hot(constant(parameter), point.x.size(), {.on_value = multiple, .off_value = 1, .dtype = float64});
  const std::optional<FitPoint> moved = problem.probe(point.x * multiples);
  return moved && std::abs(moved->norm / point.norm - 1) > std::cbrt(problem.epsilon());
}

/// Finds a parameter that affects the residuals although their derivative with respect to it is zero. It may do so
/// farther away, like the rate of a decay that is over before the first sample, or through jumps.
std::optional<Verdict> find_hidden_effect(Problem& problem, const FitPoint& point, const LinearModel& model,
                                          const std::optional<Curvature>& curvature) {
  const Values<double> x = point.x.values<double>();
  const Values<double> derivatives = model.column_norms().values<double>();
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    if (x[i] == 0 || derivatives[i] * std::abs(x[i]) > kNegligibleEffect * problem.epsilon() * point.norm) continue;

    const auto has_effect = [&](double multiple) { return changes_norm(problem, point, i, multiple); };
    if (std::ranges::all_of(kNearbyMultiples, has_effect)) {
      if (derivatives[i] > 0 || (curvature && curvature->scales(i) > 0))
        continue;  // It is flat because it is a minimum.
      return Verdict{
          LeastSquaresStop::no_progress,
          fmt::format("parameter {} changes the residuals, but their derivative with respect to it is zero; use it in "
                      "smooth tensor ops, not through item() or a comparison",
                      i)};
    }
    if (std::ranges::any_of(kSmallerMultiples, has_effect) ||
        (derivatives[i] == 0 && std::ranges::any_of(kLargerMultiples, has_effect))) {
      return Verdict{LeastSquaresStop::plateau,
                     fmt::format("parameter {} is {:.6g}, where it has no effect on the residuals; try a better "
                                 "start, or bound it",
                                 i, x[i])};
    }
  }
  return std::nullopt;
}

/// Parameters that start at zero may have no effect to any low order, as in a * (1 - cos(b * x)).
std::optional<FitPoint> descend_from_zeros(Problem& problem, const FitPoint& point, const LinearModel& model) {
  const Tensor is_stuck = (point.x == 0) & (model.column_norms() == 0);
  if (!reduce_any(is_stuck)) return std::nullopt;
  for (const double value : kValuesForZero) {
    std::optional<FitPoint> moved = problem.probe(where(is_stuck, value, point.x));
    if (moved && moved->norm < (1 - std::sqrt(problem.epsilon())) * point.norm) return moved;
  }
  return std::nullopt;
}

/// Looks for plateaus and saddle points, which first derivatives cannot tell from a minimum. Returns nothing if it
/// finds none.
std::optional<Verdict> look_further(Problem& problem, const FitPoint& point, const LinearModel& model,
                                    const std::optional<Curvature>& curvature) {
  if (std::optional<Verdict> hidden = find_hidden_effect(problem, point, model, curvature)) return hidden;
  std::optional<FitPoint> lower =
      curvature ? descend_by_hessian(problem, point, *curvature) : descend_by_differences(problem, point, model);
  if (!lower) lower = descend_from_zeros(problem, point, model);
  return lower ? std::optional(continue_from(*lower)) : std::nullopt;
}

}  // namespace

Verdict diagnose_stationary_point(Problem& problem, const FitPoint& point, const LinearModel& model, bool lacks_rank) {
  const std::optional<Curvature> curvature =
      lacks_rank ? curvature_at(problem, point, model.free_parameters(problem.bounds())) : std::nullopt;
  if (std::optional<Verdict> verdict = look_further(problem, point, model, curvature)) return *verdict;

  const bool has_derivative = reduce_any(model.column_norms() > 0).item<bool>();
  if (!lacks_rank || has_derivative || (curvature && reduce_any(curvature->scales > 0))) return at_minimum();
  return {LeastSquaresStop::plateau,
          "the derivatives of the residuals are all zero; try another start, and compute them with tensor ops"};
}

Verdict diagnose_stall(Problem& problem, const FitPoint& point, const LinearModel& model, const Tensor& is_free) {
  const std::optional<Curvature> curvature = curvature_at(problem, point, is_free);
  if (std::optional<Verdict> verdict = look_further(problem, point, model, curvature)) return *verdict;

  // It is a minimum if Newton's method, with the true Hessian, predicts no reduction either.
  const Tensor gradient = where(is_free, model.relative_gradient(), 0);
  const bool is_convex = curvature && curvature->least() >= -negligible_curvature(problem);
  if (is_convex && !reduce_any((curvature->scales == 0) & (gradient != 0))) {
    const Tensor derivatives =
        linalg::matvec(curvature->spectrum.v, divide_no_nan(gradient, curvature->scales), {.transpose_a = true});
    const Tensor reduction = reduce_sum(square(derivatives) / maximum(curvature->spectrum.e, problem.epsilon()));
    if (reduction <= std::sqrt(problem.epsilon())) return at_minimum();
  }
  return {
      LeastSquaresStop::no_progress,
      "no step lowers the sum, although its derivatives say that one should; the residuals may be noisy, not smooth "
      "or NaN nearby, or the start too far off"};
}

}  // namespace tapeflow::solvers
