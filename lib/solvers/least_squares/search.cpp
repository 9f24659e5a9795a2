// Levenberg and Marquardt's method as Moré (1978) gives it: each parameter is measured by its effect on the residuals,
// and the step is limited to a region in which the linear model has proved right.
#include "lib/solvers/least_squares/search.hpp"

#include <cmath>
#include <exception>
#include <limits>

namespace tapeflow::solvers {
namespace {

// A step is judged by the ratio of the actual reduction of the sum of squares to the predicted one.
constexpr double kAcceptableRatio = 1e-4;
constexpr double kPoorRatio = 0.25;
constexpr double kGoodRatio = 0.75;
constexpr double kShrinking = 0.25;
constexpr double kGrowth = 2;

// The first radius allows a step as long as the start, unless that would hardly change the residuals.
constexpr double kLeastFirstRadius = 1e-3;
// A stalled search starts afresh only if it has lowered the norm by this fraction since it last did.
constexpr double kProgressForRestart = 1e-6;
// Once the sum is too noisy to judge a step by, the step must reduce the remaining gain to this fraction.
constexpr double kGainAfterPolishing = 0.9;

/// A point, with what its Jacobian says.
struct Linearized {
  FitPoint point;
  LinearModel model;
  Tensor is_free;
  GaussNewtonStep newton;
  // How much the residuals would change if every parameter changed by all of its value. Times epsilon, that is their
  // rounding error.
  double leverage;
};

/// The position of the first true element, in row-major order.
std::vector<int64_t> first_where(const Tensor& condition) { return where(condition)(0).to_vector<int64_t>(); }

class Search {
 public:
  Search(Problem& problem, const Tensor& start, const LeastSquaresOptions& options)
      : problem_(problem), options_(options), largest_x_(abs(start)), now_(checked_start(start)) {
    scales_ = now_.model.column_norms();
    const double length_of_start = length_of(scales_ * start);
    const bool is_long_enough = length_of_start > kLeastFirstRadius * now_.point.norm && std::isfinite(length_of_start);
    radius_ = is_long_enough ? length_of_start : now_.point.norm;
  }

  SearchResult run() {
    Verdict verdict = iterate();
    return {.point = now_.point,
            .model = now_.model,
            .is_free = now_.is_free,
            .iterations = iterations_,
            .verdict = std::move(verdict)};
  }

 private:
  Verdict iterate() {
    const double epsilon = problem_.epsilon();
    double norm_at_restart = std::numeric_limits<double>::infinity();
    while (!is_stationary(options_.tolerance, epsilon)) {
      if (iterations_ == options_.max_iterations) {
        return {LeastSquaresStop::max_iterations,
                fmt::format("it has not converged in {} iterations; try a better start, or raise max_iterations",
                            iterations_)};
      }
      if (take_step()) continue;

      // The sum of squares cannot show a gain below the square root of its own noise, which may be well above epsilon.
      if (is_stationary(std::pow(epsilon, 1.0 / 4), std::pow(epsilon, 2.0 / 5))) {
        polish();
        break;
      }
      if (now_.point.norm >= (1 - kProgressForRestart) * norm_at_restart) {
        if (last_failure_) std::rethrow_exception(last_failure_);
        return diagnose_stall(problem_, now_.point, now_.model, now_.is_free);
      }

      // The scales may remember derivatives that have long since shrunk.
      norm_at_restart = now_.point.norm;
      scales_ = now_.model.column_norms();
      radius_ = now_.point.norm;
    }

    const bool fits_exactly = now_.point.norm <= std::pow(epsilon, 3.0 / 4) * now_.leverage;
    if (fits_exactly) return {LeastSquaresStop::converged, "the residuals are zero, apart from rounding errors"};
    return diagnose_stationary_point(problem_, now_.point, now_.model, now_.is_free, now_.newton.rank);
  }

  /// Whether a full step would change the residuals by at most a fraction of their norm, or by no more than a relative
  /// change of the parameters does. The first is the cosine of the angle between the residuals and the Jacobian's
  /// range.
  bool is_stationary(double fraction_of_norm, double change_of_parameters) const {
    const double gain = now_.newton.gain;
    return gain <= fraction_of_norm || gain * now_.point.norm <= change_of_parameters * now_.leverage;
  }

  /// Shrinks the region until a step succeeds. Gives false if no step is left that could.
  bool take_step() {
    scales_ = maximum(scales_, now_.model.column_norms());
    last_failure_ = nullptr;
    while (true) {
      const Tensor x = now_.model.best_within(problem_.bounds(), scales_, radius_);
      const double predicted = now_.model.predicted_reduction(x);
      if (predicted <= epsilon_of(float64) && std::isfinite(predicted)) return false;

      const double length = std::fmin(length_of(scales_ * (x - now_.point.x)), radius_);
      double ratio = 0;
      const std::optional<Linearized> next = try_point(x, [&](const FitPoint& point) {
        const double shrinkage = point.norm / now_.point.norm;
        ratio = (1 - shrinkage) * (1 + shrinkage) / predicted;
        return ratio > kAcceptableRatio;
      });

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

  /// Full steps, judged by the gradient, give the digits that the sum of squares cannot resolve.
  void polish() {
    const double highest_norm = (1 + std::sqrt(problem_.epsilon())) * now_.point.norm;
    const auto is_no_higher = [&](const FitPoint& point) { return point.norm <= highest_norm; };
    while (iterations_ < options_.max_iterations && !is_stationary(options_.tolerance, problem_.epsilon())) {
      const Tensor x = clip_by_value(now_.point.x + now_.newton.step, problem_.bounds().lower, problem_.bounds().upper);
      const std::optional<Linearized> next = try_point(x, is_no_higher);
      if (!next || next->newton.gain > kGainAfterPolishing * now_.newton.gain) return;
      accept(*next);
    }
  }

  /// Gives nothing if the point is not acceptable, or if the model fails there, as when its ODE blows up.
  std::optional<Linearized> try_point(const Tensor& x, const std::function<bool(const FitPoint&)>& is_acceptable) {
    if (!all_finite(x)) return std::nullopt;
    try {
      const FitPoint point = problem_.evaluate(x);
      last_failure_ = nullptr;
      if (!is_acceptable(point)) return std::nullopt;
      const Tensor jacobian = problem_.jacobian(point.x);
      if (!all_finite(jacobian)) return std::nullopt;
      return linearized(point, jacobian);
    } catch (const Error&) {
      last_failure_ = std::current_exception();
      return std::nullopt;
    }
  }

  void accept(const Linearized& next) {
    now_ = next;
    largest_x_ = maximum(largest_x_, abs(now_.point.x));
    ++iterations_;
  }

  Linearized linearized(const FitPoint& point, const Tensor& jacobian) const {
    LinearModel model(point, jacobian, problem_.epsilon());
    const Tensor is_free = model.free_parameters(problem_.bounds());
    const GaussNewtonStep newton = model.gauss_newton(is_free);
    // A parameter that tends to zero has no size of its own, so its largest value gives it one.
    const Tensor sizes = abs(point.x) + problem_.epsilon() * largest_x_;
    const double leverage = length_of(linalg::matvec(abs(jacobian), sizes));
    return {.point = point, .model = std::move(model), .is_free = is_free, .newton = newton, .leverage = leverage};
  }

  Linearized checked_start(const Tensor& start) {
    const FitPoint point = problem_.evaluate(start);
    if (!all_finite(point.residuals)) {
      const int64_t row = first_where(~is_finite(point.residuals))[0];
      fail("least_squares: residual {} is not finite at the start, but {}; check the data for NaN, or start elsewhere",
           row, point.residuals(row).item<double>() + 0);
    }
    const Tensor jacobian = problem_.jacobian(point.x);
    if (!all_finite(jacobian)) {
      fail("least_squares: the derivatives of residual {} are NaN or infinite at the start; start elsewhere",
           first_where(~is_finite(jacobian))[0]);
    }
    return linearized(point, jacobian);
  }

  Problem& problem_;
  const LeastSquaresOptions& options_;
  Tensor largest_x_;
  Linearized now_;
  Tensor scales_;      // The largest norm of each column of the Jacobian so far.
  double radius_ = 0;  // Of the trust region. Like a scaled step, it has the units of the residuals.
  int64_t iterations_ = 0;
  std::exception_ptr last_failure_;  // What the model threw at the last point that was tried.
};

}  // namespace

SearchResult search(Problem& problem, const Tensor& start, const LeastSquaresOptions& options) {
  return Search(problem, start, options).run();
}

}  // namespace tapeflow::solvers
