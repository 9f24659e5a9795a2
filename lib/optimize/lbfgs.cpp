#include "tapeflow/train/lbfgs.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <ostream>

#include "lib/core/errors/fail.hpp"
#include "lib/core/tensor_impl.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/optimize/differentiate.hpp"
#include "lib/optimize/frozen.hpp"
#include "lib/optimize/line_search.hpp"
#include "lib/optimize/replicas/reduced_gradients.hpp"
#include "lib/optimize/step_checks.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::train {
namespace {

constexpr std::string_view kName = "lbfgs_minimize";

double dot(const Tensor& a, const Tensor& b) { return reduce_sum(a * b).item<double>(); }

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

struct Point {
  Tensor position;
  double loss;
  Tensor gradient;
};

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

  /// The position is read back, since float32 variables round it.
  Point evaluate() {
    ++evaluations;
    auto [loss, gradients] = differentiate(kName, loss_, variables_);
    if (loss.size() != 1) fail("{}: the loss must be one number, not {}", kName, describe(loss));
    if (has_replicas()) reduce(loss, gradients);
    check_connected(kName, gradients, variables_);
    Tensors dense;
    for (size_t i = 0; i < gradients.size(); ++i) {
      dense.push_back(gradients[i].connected() ? gradients[i].dense() : zeros(variables_[i].shape()));
    }
    return {flatten(Tensors(variables_.begin(), variables_.end())), loss.item<double>(), flatten(dense)};
  }

  int64_t evaluations = 0;

 private:
  // The loss travels as one more gradient, and so gets the same weight.
  void reduce(Tensor& loss, Gradients& gradients) const {
    Variables variables = variables_;
    variables.push_back(private_variable(zeros_like(loss), "loss"));
    gradients.emplace_back(loss);
    gradients = reduce_over_replicas(std::string(kName), gradients, variables);
    loss = gradients.back().dense();
    gradients.pop_back();
  }

  const std::function<Tensor()>& loss_;
  const Variables& variables_;
};

/// An estimate of the inverse Hessian, from the latest changes in position and gradient.
class Curvature {
 public:
  explicit Curvature(int64_t history) : history_(history) {}

  bool empty() const { return changes_.empty(); }
  void forget() { changes_.clear(); }

  void learn(const Point& from, const Point& to) {
    Change change{to.position - from.position, to.gradient - from.gradient};
    change.product = dot(change.position, change.gradient);
    if (!(change.product > 0)) return;  // It would make the estimate indefinite.
    changes_.push_back(std::move(change));
    if (std::ssize(changes_) > history_) changes_.pop_front();
  }

  /// The two-loop recursion.
  Tensor descent_direction(const Tensor& gradient) const {
    Tensor direction = -gradient;
    std::vector<double> weights(changes_.size());
    for (size_t i = changes_.size(); i-- > 0;) {
      weights[i] = dot(changes_[i].position, direction) / changes_[i].product;
      direction -= weights[i] * changes_[i].gradient;
    }
    if (!empty()) direction *= changes_.back().product / dot(changes_.back().gradient, changes_.back().gradient);
    for (size_t i = 0; i < changes_.size(); ++i) {
      direction += (weights[i] - dot(changes_[i].gradient, direction) / changes_[i].product) * changes_[i].position;
    }
    return direction;
  }

 private:
  struct Change {
    Tensor position;
    Tensor gradient;
    double product = 0;
  };

  int64_t history_;
  std::deque<Change> changes_;
};

/// A lower point along the estimated direction, if there is one. The variables are left anywhere.
std::optional<Point> descend(Objective& objective, const Curvature& curvature, const Point& from) {
  const Tensor direction = curvature.descent_direction(from.gradient);
  const double slope = dot(from.gradient, direction);
  if (!(slope < 0)) return std::nullopt;
  Point last;
  double last_step = 0;
  const auto evaluate = [&](double step) -> LinePoint {
    objective.move_to(from.position + step * direction);
    last = objective.evaluate();
    last_step = step;
    return {step, last.loss, dot(last.gradient, direction)};
  };
  // With no curvature to give a scale, the first trial moves a distance of one.
  const double step = search_line(evaluate, {0, from.loss, slope}, curvature.empty() ? 1 / std::sqrt(-slope) : 1).step;
  if (step == 0) return std::nullopt;
  if (step != last_step) evaluate(step);
  return last;
}

LbfgsResult iterate(Objective& objective, Point& point, const LbfgsOptions& options) {
  Curvature curvature(options.history);
  int64_t iterations = 0;
  const auto result = [&](LbfgsStop stop) { return LbfgsResult{point.loss, iterations, objective.evaluations, stop}; };
  while (reduce_max(abs(point.gradient)).item<double>() > options.gradient_tolerance) {
    if (iterations == options.max_iterations) return result(LbfgsStop::max_iterations);
    if (std::optional<Point> lower = descend(objective, curvature, point)) {
      curvature.learn(point, *lower);
      point = std::move(*lower);
      ++iterations;
      if (options.on_iteration) options.on_iteration(iterations, point.loss);
    } else if (curvature.empty()) {
      objective.move_to(point.position);
      return result(LbfgsStop::no_progress);
    } else {
      curvature.forget();
    }
  }
  return result(LbfgsStop::converged);
}

void check_arguments(const Variables& variables, const LbfgsOptions& options) {
  if (!executing_eagerly()) fail("{}: its line search needs values, so call it outside any graph or trace", kName);
  if (options.max_iterations < 0)
    fail("{}: max_iterations must not be negative, not {}", kName, options.max_iterations);
  if (options.history < 1) fail("{}: history must be at least 1, not {}", kName, options.history);
  if (!(options.gradient_tolerance >= 0)) {
    fail("{}: gradient_tolerance must not be negative, not {}", kName, options.gradient_tolerance);
  }
  check_variables(kName, variables);
  const Variables moving = without_frozen(variables);
  if (moving.empty()) fail("{}: all the variables are frozen; thaw those to train with set_trainable(true)", kName);
  for (const Variable& variable : moving) {
    check_floating(kName, variable);
    if (variable.value().is_symbolic())
      fail("{}: {} is a RefVariable, which only a Graph can read", kName, variable.name());
  }
}

}  // namespace

std::string to_string(LbfgsStop stop) {
  if (stop == LbfgsStop::converged) return "converged";
  return stop == LbfgsStop::no_progress ? "no_progress" : "max_iterations";
}

std::ostream& operator<<(std::ostream& out, LbfgsStop stop) { return out << to_string(stop); }

LbfgsResult detail::run_lbfgs(const std::function<Tensor()>& loss, const Variables& variables,
                              const LbfgsOptions& options) {
  check_arguments(variables, options);
  const ScopeGuard unrecorded = stop_recording();
  const Variables moving = without_frozen(variables);
  Objective objective(loss, moving);
  Point point = objective.evaluate();
  if (!std::isfinite(point.loss) || !std::isfinite(dot(point.gradient, point.gradient))) {
    fail("{}: the loss, {}, or its gradient is not finite at the start", kName, point.loss);
  }
  try {
    return iterate(objective, point, options);
  } catch (...) {
    objective.move_to(point.position);
    throw;
  }
}

}  // namespace tapeflow::train
