// Levenberg and Marquardt's method as Moré (1978) gives it: each parameter is measured by its effect on the residuals,
// and the step is limited to a region in which the linear model has proved right.
#include "lib/solvers/least_squares/search.hpp"

#include <cmath>
#include <limits>
#include <utility>

#include "tapeflow/order.hpp"

namespace tapeflow::solvers {
namespace {

// A step is judged by the ratio of the actual reduction of the sum of squares to the predicted one.
constexpr double kAcceptableRatio = 1e-4;
constexpr double kPoorRatio = 0.25;
constexpr double kGoodRatio = 0.75;
constexpr double kShrinking = 0.25;
constexpr double kGrowth = 2;
// As a fraction of the step. A longer correction shows that the step went beyond where second-order terms suffice.
constexpr double kLongestCorrection = 0.5;

// The first radius allows a step as long as the start, unless that would hardly change the residuals.
constexpr double kLeastFirstRadius = 1e-3;
// A stalled search starts afresh only if it has lowered the norm by this fraction since it last did.
constexpr double kProgressForRestart = 1e-6;
// Rounding noise in the sum of squares can hide a GaussNewtonStep::gain up to the first limit. In `polish`, each step
// must multiply the remaining gain by at most the second.
constexpr double kMostGainForPolishing = 0.03;
constexpr double kGainAfterPolishing = 0.9;

constexpr double kRoundingErrorsOfExactFit = 8;

// Large terms are taken to cancel if over kCancellingShare of the scaled parameters lies in directions whose singular
// values are within a factor of kWeakDirection of the rounding errors. A second search then starts with kRemovedShare
// of that part removed.
constexpr double kWeakDirection = 16;
constexpr double kCancellingShare = 0.5;
constexpr double kRemovedShare = 0.9;

/// A point, with what its Jacobian says.
struct Linearized {
  FitPoint point;
  LinearModel model;
  Tensor is_free;
  GaussNewtonStep newton;
  // The least relative change of the free parameters that could amount to Newton's step, and to the residuals
  // themselves. Each residual counts by itself, so that a heavily weighted one does not hide the others.
  double relative_step;
  double relative_residuals;
  Tensor term_sizes;  // For each residual, the sum of the magnitudes of what the parameters add to it.

  /// The number of directions in which the data do not determine the free parameters.
  int64_t missing_rank() const { return count_true(is_free) - newton.rank; }
};

/// The position of the first true element, in row-major order.
std::vector<int64_t> first_where(const Tensor& condition) { return where(condition)(0).to_vector<int64_t>(); }

class Search {
 public:
  Search(Problem& problem, const Tensor& start, const LeastSquaresOptions& options)
      : problem_(problem),
        options_(options),
        start_(start),
        now_(checked_start(start)),
        missing_rank_at_start_(now_.missing_rank()) {
    scales_ = now_.model.column_norms();
    const double length_of_start = length_of(scales_ * start);
    const bool is_long_enough = length_of_start > kLeastFirstRadius * now_.point.norm && std::isfinite(length_of_start);
    radius_ = is_long_enough ? length_of_start : now_.point.norm;
  }

  SearchResult run() {
    Verdict verdict = iterate();
    while (verdict.stop == LeastSquaresStop::converged) {
      std::optional<Verdict> at_lower_point = search_without_cancellation();
      if (!at_lower_point) break;
      verdict = std::move(*at_lower_point);
    }
    return {.point = now_.point,
            .model = now_.model,
            .is_free = now_.is_free,
            .iterations = iterations_,
            .hidden_noise = is_exact_fit() ? typical_rounding_error() : 0,
            .verdict = std::move(verdict)};
  }

 private:
  Verdict iterate() {
    while (true) {
      const bool is_stationary_now = is_stationary(options_.tolerance, problem_.epsilon());
      if (!is_stationary_now && iterations_ >= options_.max_iterations) return out_of_iterations();
      if (!is_stationary_now && take_step()) continue;

      const bool has_converged = is_stationary_now || polish();
      if (!has_converged && now_.point.norm < (1 - kProgressForRestart) * norm_at_restart_) {
        restart();
        continue;
      }
      if (!has_converged) problem_.rethrow_last_failure();

      Verdict verdict =
          has_converged ? diagnose_convergence() : diagnose_stall(problem_, now_.point, now_.model, now_.is_free);
      const std::optional<Linearized> lower =
          verdict.lower_point ? try_to_linearize(*verdict.lower_point) : std::nullopt;
      if (!lower) return verdict;
      if (iterations_ >= options_.max_iterations) return out_of_iterations();
      accept(*lower);
      restart();
    }
  }

  /// Large terms that cancel, as in 100 exp(-a x) - 100 exp(-b x) with a near b, can hide the gradient along a valley
  /// in their rounding errors. So this searches again from a point with smaller terms. Unless that search ends lower,
  /// it keeps the current point and returns nothing.
  std::optional<Verdict> search_without_cancellation() {
    if (is_exact_fit()) return std::nullopt;
    const Tensor scales = where(now_.is_free, now_.model.column_norms(), 0);
    const ScaledJacobian jacobian = now_.model.scaled_by(scales);
    const int64_t strong_directions = count_true(jacobian.factors.s > kWeakDirection * jacobian.cutoff);
    const Tensor weak = jacobian.factors.v(all, Slice{strong_directions, {}});
    const Tensor scaled = scales * now_.point.x;
    const Tensor weak_part = linalg::matvec(weak, linalg::matvec(weak, scaled, {.transpose_a = true}));
    if (length_of(weak_part) <= kCancellingShare * length_of(scaled)) return std::nullopt;

    const std::optional<FitPoint> point =
        problem_.probe(now_.point.x - kRemovedShare * divide_no_nan(weak_part, scales));
    const std::optional<Linearized> start = point ? try_to_linearize(*point) : std::nullopt;
    if (!start) return std::nullopt;

    const Linearized first = std::exchange(now_, *start);
    restart();
    Verdict verdict = iterate();
    if (now_.point.norm < (1 - std::sqrt(problem_.epsilon())) * first.point.norm) return verdict;
    now_ = first;
    return std::nullopt;
  }

  bool is_exact_fit() const {
    return problem_.underflows(now_.point) || now_.relative_residuals <= kRoundingErrorsOfExactFit * problem_.epsilon();
  }

  /// That of the median residual, so that a heavily weighted one does not stand for the others.
  double typical_rounding_error() const {
    return problem_.epsilon() * sort(now_.term_sizes)(now_.term_sizes.size() / 2).item<double>();
  }

  Verdict out_of_iterations() const {
    return {LeastSquaresStop::max_iterations,
            fmt::format("it has not converged in {} {}; try a better start, or raise max_iterations", iterations_,
                        iterations_ == 1 ? "iteration" : "iterations")};
  }

  /// Resets the scales and the trust region. The scales are running maxima, and may reflect derivatives that have long
  /// since shrunk.
  void restart() {
    norm_at_restart_ = now_.point.norm;
    scales_ = now_.model.column_norms();
    radius_ = now_.point.norm;
  }

  Verdict diagnose_convergence() {
    if (is_exact_fit()) return {LeastSquaresStop::converged, "the residuals are zero, apart from rounding errors"};

    // When a parameter diverges, the model degenerates into a simpler one, whose minimum is not a minimum of the real
    // problem.
    const Tensor has_diverged = (start_ != 0) & (abs(now_.point.x) * problem_.epsilon() > abs(start_));
    if (now_.missing_rank() > missing_rank_at_start_ && reduce_any(has_diverged)) {
      const int64_t parameter = first_where(has_diverged)[0];
      return {LeastSquaresStop::plateau,
              fmt::format("parameter {} has run off to {:.6g}, where the data no longer determine it; try a better "
                          "start, or bound it",
                          parameter, now_.point.x(parameter).item<double>())};
    }
    return diagnose_stationary_point(problem_, now_.point, now_.model, now_.missing_rank() > 0);
  }

  /// Whether a full step would change the residuals by at most a fraction of their norm, or by no more than a relative
  /// change of the parameters does. The first is the cosine of the angle between the residuals and the Jacobian's
  /// range.
  bool is_stationary(double fraction_of_norm, double change_of_parameters) const {
    if (problem_.underflows(now_.point)) return true;
    return now_.newton.gain <= fraction_of_norm || now_.relative_step <= change_of_parameters;
  }

  /// Shrinks the region until a step succeeds. Returns false if no step is left that could.
  bool take_step() {
    scales_ = maximum(scales_, now_.model.column_norms());
    while (true) {
      const Tensor x = now_.model.best_within(problem_.bounds(), scales_, radius_);
      const double predicted = now_.model.predicted_reduction(x);
      if (predicted <= epsilon_of(float64) && std::isfinite(predicted)) return false;

      const double length = std::fmin(scaled_distance(x, now_.point.x), radius_);
      const auto ratio_at = [&](const std::optional<FitPoint>& point) {
        const double shrinkage = point ? point->norm / now_.point.norm : 1;
        return (1 - shrinkage) * (1 + shrinkage) / predicted;
      };
      std::optional<FitPoint> trial = problem_.try_to_evaluate(x);
      if (trial && ratio_at(trial) < kGoodRatio) trial = with_second_order_correction(*trial, length);
      const double ratio = ratio_at(trial);
      const std::optional<Linearized> next =
          trial && ratio > kAcceptableRatio ? try_to_linearize(*trial) : std::nullopt;

      if (!next || ratio < kPoorRatio) {
        radius_ = kShrinking * length;
      } else if (ratio > kGoodRatio) {
        radius_ = std::max(radius_, kGrowth * length);
      }
      if (next) {
        accept(*next);
        return true;
      }
      if (!(radius_ > 0)) return false;
    }
  }

  /// The better of a trial and its second-order correction. In a narrow curved valley a straight step climbs the wall,
  /// and without the correction the region stays so small that the search takes thousands of steps.
  FitPoint with_second_order_correction(const FitPoint& trial, double length) {
    const Tensor x = now_.model.corrected_by(trial).best_within(problem_.bounds(), scales_, radius_);
    if (!(scaled_distance(x, trial.x) <= kLongestCorrection * length)) return trial;
    const std::optional<FitPoint> corrected = problem_.try_to_evaluate(x);
    return corrected && corrected->norm < trial.norm ? *corrected : trial;
  }

  double scaled_distance(const Tensor& a, const Tensor& b) const { return length_of(scales_ * (a - b)); }

  /// For a search that has stalled. Takes full Gauss-Newton steps and judges them by the gradient, which gains the
  /// digits that noise in the sum of squares hides. Returns whether the point is then as accurate as that noise allows,
  /// which may be well above epsilon.
  bool polish() {
    const double epsilon = problem_.epsilon();
    const double highest_norm = (1 + now_.newton.gain) * now_.point.norm;
    while (now_.newton.gain <= kMostGainForPolishing && iterations_ < options_.max_iterations &&
           !is_stationary(options_.tolerance, epsilon)) {
      const std::optional<FitPoint> trial = problem_.probe(now_.point.x + now_.newton.step);
      const std::optional<Linearized> next =
          trial && trial->norm <= highest_norm ? try_to_linearize(*trial) : std::nullopt;
      if (!next || next->newton.gain > kGainAfterPolishing * now_.newton.gain) break;
      accept(*next);
    }
    return is_stationary(std::pow(epsilon, 1.0 / 4), std::pow(epsilon, 2.0 / 5));
  }

  std::optional<Linearized> try_to_linearize(const FitPoint& point) {
    const std::optional<Tensor> jacobian = problem_.try_jacobian(point.x);
    if (!jacobian) return std::nullopt;
    return linearized(point, *jacobian);
  }

  void accept(const Linearized& next) {
    now_ = next;
    ++iterations_;
  }

  Linearized linearized(const FitPoint& point, const Tensor& jacobian) const {
    LinearModel model(point, jacobian, problem_.jacobian_error());
    const Tensor is_free = model.free_parameters(problem_.bounds());
    const GaussNewtonStep newton = model.gauss_newton(is_free);
    const Tensor magnitudes = abs(jacobian);
    const Tensor leverage = linalg::matvec(magnitudes, where(is_free, abs(point.x), 0));
    const auto relative = [&](const Tensor& change) {
      return largest_magnitude(where(change == 0, 0, change / leverage)).item<double>();
    };
    return {.point = point,
            .model = std::move(model),
            .is_free = is_free,
            .newton = newton,
            .relative_step = relative(linalg::matvec(jacobian, newton.step)),
            .relative_residuals = relative(point.residuals),
            .term_sizes = linalg::matvec(magnitudes, abs(point.x))};
  }

  Linearized checked_start(const Tensor& start) {
    const FitPoint point = problem_.evaluate(start);
    if (!all_finite(point.residuals)) {
      const int64_t row = first_where(~is_finite(point.residuals))[0];
      fail(
          "least_squares: the residuals are not finite at the start: number {} is {}; check the data, or start "
          "elsewhere",
          row, is_nan(point.residuals(row)) ? "NaN" : "infinite");
    }
    const Tensor jacobian = problem_.jacobian(point.x);
    if (!all_finite(jacobian)) {
      fail(
          "least_squares: residual {} has no derivative at the start, and is not finite on either side; start "
          "elsewhere",
          first_where(~is_finite(jacobian))[0]);
    }
    return linearized(point, jacobian);
  }

  Problem& problem_;
  const LeastSquaresOptions& options_;
  Tensor start_;
  Linearized now_;
  int64_t missing_rank_at_start_;
  Tensor scales_;      // The largest norm of each column of the Jacobian so far.
  double radius_ = 0;  // Of the trust region. Like a scaled step, it has the units of the residuals.
  double norm_at_restart_ = std::numeric_limits<double>::infinity();
  int64_t iterations_ = 0;
};

}  // namespace

SearchResult search(Problem& problem, const Tensor& start, const LeastSquaresOptions& options) {
  return Search(problem, start, options).run();
}

}  // namespace tapeflow::solvers
