// Minimizing a smooth, deterministic loss to high precision.
#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <string>

#include "tapeflow/train/optimizer.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::train {

/// The options of `lbfgs_minimize`.
struct LbfgsOptions {
  int64_t max_iterations = 500;      ///< It stops after this many.
  int64_t history = 20;              ///< How many recent steps estimate the curvature.
  double gradient_tolerance = 1e-9;  ///< It has converged when no element of the gradient is larger.
  /// Called after each iteration, counted from 1, while the variables hold its result.
  std::function<void(int64_t iteration, double loss)> on_iteration = {};
};

/// Why `lbfgs_minimize` ended.
enum class LbfgsStop {
  converged,       ///< The gradient is within the tolerance.
  no_progress,     ///< No step lowers the loss, as when it has reached the limit of its dtype's precision.
  max_iterations,  ///< It might still go lower.
};

/// Its name, as in "converged".
std::string to_string(LbfgsStop stop);
/// Writes that.
std::ostream& operator<<(std::ostream& out, LbfgsStop stop);

/// What `lbfgs_minimize` reached.
struct LbfgsResult {
  double loss = 0;                             ///< At the variables' final values.
  int64_t iterations = 0;                      ///< The steps that were accepted.
  int64_t evaluations = 0;                     ///< Of the loss and its gradient.
  LbfgsStop stop = LbfgsStop::max_iterations;  ///< Why it ended.
};

namespace detail {
LbfgsResult run_lbfgs(const std::function<Tensor()>& loss, const Variables& variables, const LbfgsOptions& options);
}

/// Lowers the scalar `loss()` by L-BFGS with a strong Wolfe line search. It runs eagerly, and so does a traced
/// function that the loss calls. The variables end at the last accepted point, also when the loss throws.
/// Frozen ones stay as they are.
template <LossFunction F>
LbfgsResult lbfgs_minimize(F&& loss, const Variables& variables, const LbfgsOptions& options = {}) {
  return detail::run_lbfgs([&]() -> Tensor { return loss(); }, variables, options);
}

}  // namespace tapeflow::train
#pragma GCC visibility pop
