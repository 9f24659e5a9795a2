// Initial value problems of ordinary differential equations.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "tapeflow/solvers/per_element.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::solvers {

/// How `odeint` takes a step. Both methods have order 5, and choose their own steps.
enum class OdeMethod {
  dormand_prince,  ///< Explicit. The usual choice.
  rosenbrock,      ///< Linearly implicit (Rodas5P), for stiff problems. Each step factors the Jacobian of the slope.
};

/// The options of `odeint`. In each step, the estimated error of each element `y` is at most `atol + rtol * |y|`.
struct OdeOptions {
  std::optional<double> rtol = {};  ///< By default 1e-8 in float64, and 1e-5 in float32.
  /// By default at most about the rounding error of the largest element so far, which depends on no units.
  PerElement atol = {};
  OdeMethod method = OdeMethod::dormand_prince;  ///< Use `rosenbrock` if the explicit method takes too many steps.
  /// The longest step. By default it is a tenth of the whole time, and no more than the gap between two times if the
  /// slope uses `t`. Set it if a step could miss a brief input altogether.
  std::optional<double> max_step = {};
  int64_t max_steps = 100'000;  ///< The limit on the steps between two of the times, with those that are rejected.
};

/// Solves `dy/dt = slope(t, y)` with `y = start` at `times(0)`, and stacks `y` at each of the times along a new first
/// axis. `times` ascends or descends. `slope` gets `t` as a scalar of the dtype of `y`, and is traced. Throws an error
/// with the time reached if the solution blows up or takes too many steps.
///
/// The result has derivatives of any order by `start`, by `times`, and by the tensors and variables that `slope`
/// captures. It works in traced functions and under `vmap`, where each example takes its own steps. A derivative is an
/// error if its input moves a jump of the slope that the solution crosses.
Tensor odeint(const std::function<Tensor(const Tensor& t, const Tensor& y)>& slope, const Tensor& start,
              const Tensor& times, const OdeOptions& options = {});

}  // namespace tapeflow::solvers
#pragma GCC visibility pop
