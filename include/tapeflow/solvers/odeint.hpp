// Solving initial value problems of ordinary differential equations.
//
// See docs/guide/odes.md for examples, and docs/reference/solvers.md for the methods.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "tapeflow/solvers/per_element.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::solvers {

/// How `odeint` takes a step. Both methods have order 5, and adapt their step size.
enum class OdeMethod {
  dormand_prince,  ///< An explicit Runge-Kutta method. The usual choice.
  rosenbrock,      ///< A linearly implicit method (Rodas5P), for stiff problems. Each step factors a dense Jacobian.
};

/// The options of `odeint`. In each step, the estimated error of each element `y` is at most `atol + rtol * |y|`.
struct OdeOptions {
  std::optional<double> rtol = {};  ///< The relative tolerance. By default 1e-8 in float64, and 1e-5 in float32.
  /// The absolute tolerance. By default it is at most about the rounding error of the largest element so far, and so
  /// does not depend on units.
  PerElement atol = {};
  OdeMethod method = OdeMethod::dormand_prince;  ///< Use `rosenbrock` if the explicit method takes too many steps.
  /// The largest step size. By default it is a tenth of the whole time span, and no more than the gap between two of
  /// the times if `slope` uses `t`. Set it if a step could skip a brief input altogether.
  std::optional<double> max_step = {};
  int64_t max_steps = 100'000;  ///< The limit on the number of steps between two of the times, including rejected ones.
};

/// Solves `dy/dt = slope(t, y)`, with `y = start` at `times(0)`. Returns `y` at each of the times, stacked along a new
/// first axis. `times` is a vector that ascends or descends. `slope` is traced. It gets `t` as a scalar of the dtype of
/// `y`, and returns a tensor shaped like `y`. If the solution blows up or takes too many steps, it throws an Error with
/// the time reached.
///
/// The result has derivatives of any order with respect to `start`, `times`, and the tensors and variables that `slope`
/// captures. A derivative throws if its input moves a discontinuity of `slope` that the solution crosses. `odeint`
/// works in traced functions and under `vmap`, where each example takes its own steps.
Tensor odeint(const std::function<Tensor(const Tensor& t, const Tensor& y)>& slope, const Tensor& start,
              const Tensor& times, const OdeOptions& options = {});

}  // namespace tapeflow::solvers
#pragma GCC visibility pop
