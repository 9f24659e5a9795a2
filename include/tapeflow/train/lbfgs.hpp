// Minimising a smooth, deterministic loss to high precision with L-BFGS.
#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>

#include "tapeflow/train/optimizer.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::train {

/// The options of `lbfgs_minimize`.
struct LbfgsOptions {
  int64_t max_iterations = 500;  ///< The limit on the number of iterations.
  int64_t history = 20;          ///< How many recent steps are kept to estimate the curvature.
  /// An absolute tolerance: the search has converged when no element of the gradient is larger than this in magnitude.
  std::optional<double> gradient_tolerance = {};
  /// Called after each iteration, while the variables hold its result. Iterations are counted from 1.
  std::function<void(int64_t iteration, double loss)> on_iteration = {};
  /// A relative tolerance: the search has converged when each element of the gradient has fallen to this fraction of
  /// its largest value so far, and the next step would change the variables by at most this fraction. By default it is
  /// 1e-9, unless `gradient_tolerance` is given.
  std::optional<double> tolerance = {};
};

/// Why `lbfgs_minimize` ended.
enum class LbfgsStop {
  converged,       ///< A tolerance is met, or only rounding errors keep it from being met.
  no_progress,     ///< No step lowers the loss, as at a kink, or where the loss is too noisy to go on.
  max_iterations,  ///< The limit was reached, and the loss might still go lower.
  plateau,         ///< A variable is so large that it has lost its effect on the loss. Try another start.
};

/// The enumerator's name, as in "converged".
std::string to_string(LbfgsStop stop);
/// Writes `to_string(stop)`.
std::ostream& operator<<(std::ostream& out, LbfgsStop stop);

/// The result of `lbfgs_minimize`.
struct LbfgsResult {
  double loss = 0;                             ///< The loss at the variables' final values.
  int64_t iterations = 0;                      ///< The number of steps that were accepted.
  int64_t evaluations = 0;                     ///< How often the loss and its gradient were computed.
  LbfgsStop stop = LbfgsStop::max_iterations;  ///< Why the search ended.
  double gradient_norm = 0;                    ///< The Euclidean norm of the gradient at the variables' final values.
};

namespace detail {
LbfgsResult run_lbfgs(const std::function<Tensor()>& loss, const Variables& variables, const LbfgsOptions& options);
}

/// Minimises the scalar `loss()` over `variables`, by L-BFGS with a strong Wolfe line search. It works best in float64.
/// The variables end at the last accepted point, even if the loss throws. Frozen variables stay as they are.
///
/// It does not throw if it fails to converge, so check the result's `stop`. The search runs eagerly, so call it outside
/// any trace. The loss may call traced functions, which is faster.
template <class F>
LbfgsResult lbfgs_minimize(F&& loss, const Variables& variables, const LbfgsOptions& options = {}) {
  return detail::run_lbfgs(detail::as_loss(loss), variables, options);
}

}  // namespace tapeflow::train
#pragma GCC visibility pop
