// Integrating dy/dt = f(t, y) with adaptive steps. The function f is called the "slope" throughout. The loops are
// written with tensor ops, so they can be traced, batched and differentiated.
#pragma once

#include "lib/solvers/ode/methods.hpp"

namespace tapeflow::solvers {

/// What is fixed about a problem. It holds no tensors.
struct OdeSettings {
  OpenFunction slope;  // It takes a time and a state.
  bool uses_time;
  OdeMethod method;
  double rtol;
  bool has_atol;
  std::optional<double> max_step;
  int64_t max_steps;
};

struct OdeInputs {
  Tensor start;
  Tensor times;  // float64.
  Tensor atol;
  Tensors captures;
};

/// A change of the start and of some captures.
struct OdeDirection {
  Tensor start;
  Tensors captures;  // An empty handle for each that does not change.
};

/// The state at each of the times.
Tensor integrate(const OdeSettings& settings, const OdeInputs& inputs);

/// The same for a result that is to be differentiated. Steps that suit the solution need not suit its derivatives: at
/// an equilibrium any step is exact. So here the steps also keep the derivative along `direction` accurate.
Tensor integrate_for_gradient(const OdeSettings& settings, const OdeInputs& inputs, const OdeDirection& direction);

struct MovingJump {
  Tensor is_crossed;
  // The times of the first step that crosses it.
  Tensor from;
  Tensor to;
};

/// Whether the solution crosses a jump of the slope that moves along `direction`. It integrates only if the ops of the
/// slope could make such a jump.
MovingJump find_moving_jump(const OdeSettings& settings, const OdeInputs& inputs, const OdeDirection& direction);

}  // namespace tapeflow::solvers
