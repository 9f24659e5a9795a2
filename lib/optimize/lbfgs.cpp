// L-BFGS. It works on all the variables as one float64 vector, whatever their dtypes and shapes.
#include "tapeflow/train/lbfgs.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <ostream>

#include "lib/core/errors/fail.hpp"
#include "lib/core/tensor_impl.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/optimize/convergence.hpp"
#include "lib/optimize/differentiate.hpp"
#include "lib/optimize/frozen.hpp"
#include "lib/optimize/line_search.hpp"
#include "lib/optimize/plateau.hpp"
#include "lib/optimize/replicas/reduced_gradients.hpp"
#include "lib/optimize/step_checks.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/statistics.hpp"

namespace tapeflow::train {
namespace {

constexpr std::string_view kName = "lbfgs_minimize";

constexpr double kDefaultTolerance = 1e-9;

double dot(const Tensor& a, const Tensor& b) { return reduce_sum(a * b).item<double>(); }
double length_of(const Tensor& vector) { return norm(vector).item<double>(); }

bool is_finite_point(const Point& point) {
  return std::isfinite(point.loss) && std::isfinite(length_of(point.gradient));
}

/// All the elements, as one float64 vector.
Tensor flatten(const Tensors& tensors) {
  int64_t size = 0;
  for (const Tensor& tensor : tensors) size += tensor.size();
  Tensor flat = allocate_tensor(float64, {size});
  double* next = mutable_data<double>(flat);
  for (const Tensor& tensor : tensors) {
    const Values<double> values = convert_tensor(tensor, float64).values<double>();
    next = std::copy(values.begin(), values.end(), next);
  }
  return flat;
}

/// The loss as a function of one float64 vector.
class Objective {
 public:
  Objective(const std::function<Tensor()>& loss, const Variables& variables) : loss_(loss), variables_(variables) {}

  void move_to(const Tensor& position) const {
    const double* next = position.values<double>().data();
    for (const Variable& variable : variables_) {
      variable.assign(convert_tensor(Tensor::borrow(next, variable.shape()), variable.dtype()));
      next += variable.size();
    }
  }

  /// Evaluates at the variables' present values. The position is read back from the variables, because a float32
  /// variable rounds what `move_to` assigns to it.
  Point evaluate() {
    ++evaluations_;
    auto [loss, gradients] = differentiate(kName, loss_, variables_);
    if (loss.size() != 1) fail("{}: the loss must be one number, not {}", kName, describe(loss));
    has_single_loss_ = loss.dtype() == float32;
    if (has_replicas()) sum_with_other_replicas(loss, gradients);
    check_connected(kName, gradients, variables_);

    Tensors dense;
    for (size_t i = 0; i < gradients.size(); ++i) {
      dense.push_back(gradients[i].connected() ? gradients[i].dense() : zeros(variables_[i].shape()));
    }
    const Tensors values(variables_.begin(), variables_.end());
    return {.position = flatten(values), .loss = loss.item<double>(), .gradient = flatten(dense)};
  }

  /// For a position far from the search's path, where the loss need not be defined.
  std::optional<Point> try_at(const Tensor& position) {
    move_to(position);
    try {
      Point point = evaluate();
      if (!is_finite_point(point)) return std::nullopt;
      return point;
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  int64_t evaluations() const { return evaluations_; }

  /// The precision of the loss or of the variables, whichever is less.
  double epsilon() const {
    const auto is_single = [](const Variable& variable) { return variable.dtype() == float32; };
    const bool has_single = has_single_loss_ || std::ranges::any_of(variables_, is_single);
    return has_single ? std::numeric_limits<float>::epsilon() : std::numeric_limits<double>::epsilon();
  }

 private:
  // The loss is sent as one more gradient, so that it is weighted as the gradients are.
  void sum_with_other_replicas(Tensor& loss, Gradients& gradients) const {
    Variables variables = variables_;
    variables.push_back(private_variable(zeros_like(loss), "loss"));
    gradients.emplace_back(loss);
    gradients = reduce_over_replicas(std::string(kName), gradients, variables);
    loss = gradients.back().dense();
    gradients.pop_back();
  }

  const std::function<Tensor()>& loss_;
  const Variables& variables_;
  int64_t evaluations_ = 0;
  bool has_single_loss_ = false;
};

/// An estimate of the inverse Hessian, from the latest changes in position and gradient.
class InverseHessian {
 public:
  explicit InverseHessian(int64_t history) : history_(history) {}

  bool empty() const { return changes_.empty(); }
  void reset() { changes_.clear(); }

  void update(const Point& from, const Point& to) {
    Change change{.position = to.position - from.position, .gradient = to.gradient - from.gradient};
    change.inner_product = dot(change.position, change.gradient);
    if (!(change.inner_product > 0)) return;  // Such a change would make the estimate indefinite.
    changes_.push_back(std::move(change));
    if (std::ssize(changes_) > history_) changes_.pop_front();
  }

  /// The estimate times the negated gradient, by the two-loop recursion. With no estimate to give a scale, it has a
  /// length of one.
  Tensor descent_direction(const Tensor& gradient) const {
    Tensor direction = -gradient;
    if (empty()) return direction / length_of(gradient);

    std::vector<double> alphas(changes_.size());
    for (auto i = std::ssize(changes_) - 1; i >= 0; --i) {
      const Change& change = changes_[i];
      alphas[i] = dot(change.position, direction) / change.inner_product;
      direction -= alphas[i] * change.gradient;
    }

    // The initial estimate is a multiple of the identity, scaled by the latest change.
    const Change& latest = changes_.back();
    const double change_of_gradient = length_of(latest.gradient);  // Its square could overflow or underflow.
    direction *= latest.inner_product / change_of_gradient / change_of_gradient;

    for (size_t i = 0; i < changes_.size(); ++i) {
      const Change& change = changes_[i];
      const double beta = dot(change.gradient, direction) / change.inner_product;
      direction += (alphas[i] - beta) * change.position;
    }
    return direction;
  }

 private:
  /// The differences over one iteration, usually called s and y.
  struct Change {
    Tensor position;
    Tensor gradient;
    double inner_product = 0;
  };

  int64_t history_;
  std::deque<Change> changes_;
};

/// A lower point along the descent direction, if the line search finds one. If it does not, the variables are left at
/// its last trial.
std::optional<Point> descend(Objective& objective, const Point& from, const Tensor& direction) {
  const double slope = dot(from.gradient, direction);
  if (!(slope < 0)) return std::nullopt;

  Point last;
  double last_step = 0;
  const auto evaluate = [&](double step) -> LinePoint {
    objective.move_to(from.position + step * direction);
    last = objective.evaluate();
    last_step = step;
    return {.step = step, .value = last.loss, .slope = dot(last.gradient, direction)};
  };

  const LinePoint start{.step = 0, .value = from.loss, .slope = slope};
  const double step = search_line(evaluate, start).step;
  if (step == 0) return std::nullopt;
  if (step != last_step) evaluate(step);
  return last;
}

/// The main loop. `point` is kept at the last accepted point, for the caller to return to if the loss throws.
class Search {
 public:
  Search(Objective& objective, Point& point, const LbfgsOptions& options)
      : objective_(objective), point_(point), options_(options), convergence_(point) {}

  LbfgsResult run() {
    const LbfgsStop stop = descend_past_plateaus();
    objective_.move_to(point_.position);
    return {.loss = point_.loss,
            .iterations = iterations_,
            .evaluations = objective_.evaluations(),
            .stop = stop,
            .gradient_norm = length_of(point_.gradient)};
  }

 private:
  LbfgsStop descend_past_plateaus() {
    const Probe probe = [&](const Tensor& position) { return objective_.try_at(position); };
    while (true) {
      const LbfgsStop stop = iterate();
      // A bound on the gradient is the user's own test, and a plateau meets it.
      if (stop == LbfgsStop::max_iterations || options_.gradient_tolerance) return stop;

      const std::optional<Plateau> plateau =
          find_plateau(probe, point_, convergence_.has_vanished(point_), objective_.epsilon());
      if (!plateau) return stop;
      if (!plateau->way_down) return LbfgsStop::plateau;
      if (iterations_ == options_.max_iterations) return LbfgsStop::max_iterations;
      objective_.move_to(plateau->way_down->position);
      accept(*plateau->way_down);
    }
  }

  LbfgsStop iterate() {
    InverseHessian estimate(options_.history);
    const bool tests_relative = options_.tolerance || !options_.gradient_tolerance;
    const double tolerance = options_.tolerance.value_or(kDefaultTolerance);
    Tensor latest_estimated_step;  // It outlasts a reset of the estimate.
    while (reduce_max(abs(point_.gradient)).item<double>() > options_.gradient_tolerance.value_or(0)) {
      const Tensor direction = estimate.descent_direction(point_.gradient);
      if (!estimate.empty()) {
        latest_estimated_step = direction;
        if (tests_relative && convergence_.is_met(point_, direction, tolerance)) break;
      }
      if (iterations_ == options_.max_iterations) return LbfgsStop::max_iterations;

      std::optional<Point> lower = descend(objective_, point_, direction);
      if (!lower && estimate.empty() && tests_relative)
        lower = descend(objective_, point_, convergence_.scaled_descent(point_));
      if (lower) {
        estimate.update(point_, *lower);
        accept(std::move(*lower));
      } else if (!estimate.empty()) {
        estimate.reset();  // The estimate may be at fault, so try again along the plain gradient.
      } else {
        if (tests_relative && convergence_.is_met_up_to_rounding(point_, latest_estimated_step, objective_.epsilon()))
          break;
        return LbfgsStop::no_progress;
      }
    }
    return LbfgsStop::converged;
  }

  /// The variables must hold the point.
  void accept(Point lower) {
    point_ = std::move(lower);
    convergence_.add(point_);
    ++iterations_;
    if (options_.on_iteration) options_.on_iteration(iterations_, point_.loss);
  }

  Objective& objective_;
  Point& point_;
  const LbfgsOptions& options_;
  Convergence convergence_;
  int64_t iterations_ = 0;
};

void check_arguments(const Variables& variables, const LbfgsOptions& options) {
  if (!executing_eagerly()) fail("{}: its line search needs values, so call it outside any graph or trace", kName);

  if (options.max_iterations < 0) {
    fail("{}: max_iterations must not be negative, not {}", kName, options.max_iterations);
  }
  if (options.history < 1) fail("{}: history must be at least 1, not {}", kName, options.history);
  if (!(options.gradient_tolerance.value_or(0) >= 0)) {
    fail("{}: gradient_tolerance must not be negative, not {}", kName, options.gradient_tolerance.value_or(0));
  }
  if (const double tolerance = options.tolerance.value_or(0); !(tolerance >= 0 && tolerance < 1)) {
    fail("{}: tolerance must be from 0 to below 1, not {}", kName, tolerance);
  }

  check_variables(kName, variables);
  const Variables trained = without_frozen(variables);
  if (trained.empty()) fail("{}: all the variables are frozen; thaw those to train with set_trainable(true)", kName);
  for (const Variable& variable : trained) {
    check_differentiable(kName, variable);
    // The search runs on a float64 vector, which can hold only real numbers.
    if (!is_floating(variable.dtype())) tapeflow::detail::refuse_dtype(kName, variable.dtype());
    if (variable.value().is_symbolic()) {
      fail("{}: {} is a RefVariable, which only a Graph can read", kName, variable.name());
    }
  }
}

}  // namespace

std::string to_string(LbfgsStop stop) {
  switch (stop) {
    case LbfgsStop::converged:
      return "converged";
    case LbfgsStop::no_progress:
      return "no_progress";
    case LbfgsStop::plateau:
      return "plateau";
    case LbfgsStop::max_iterations:
      break;
  }
  return "max_iterations";
}

std::ostream& operator<<(std::ostream& out, LbfgsStop stop) { return out << to_string(stop); }

LbfgsResult detail::run_lbfgs(const std::function<Tensor()>& loss, const Variables& variables,
                              const LbfgsOptions& options) {
  check_arguments(variables, options);
  const ScopeGuard unrecorded = stop_recording();
  const Variables trained = without_frozen(variables);
  Objective objective(loss, trained);

  Point point = objective.evaluate();
  if (!is_finite_point(point)) {
    fail("{}: the loss, {}, or its gradient is not finite at the start", kName, point.loss);
  }

  try {
    return Search(objective, point, options).run();
  } catch (...) {
    objective.move_to(point.position);
    throw;
  }
}

}  // namespace tapeflow::train
