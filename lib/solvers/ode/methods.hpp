// The formulas for one step of an ODE. Times and step sizes are float64 scalars, whatever the dtype of the state.
#pragma once

#include <tuple>

#include "lib/solvers/support.hpp"
#include "tapeflow/solvers/odeint.hpp"

namespace tapeflow::solvers {

using Slope = std::function<Tensor(const Tensor& time, const Tensor& y)>;

/// A state, and the slope there.
struct OdePoint {
  Tensor y;
  Tensor slope;

  auto tensors() { return std::tie(y, slope); }
};

struct OdeStep {
  OdePoint end;
  Tensor error;   // An estimate for each element, proportional to the fifth power of the step size.
  Tensors curve;  // What `interpolate` needs, apart from the step's start. Each is like the state.
};

struct StepMethod {
  /// `size` is negative for a step back in time. A step of size 0 gives its start.
  OdeStep (*step)(const Slope& slope, const Tensor& time, const OdePoint& start, const Tensor& size);
  /// The state at `offset` from the start of a step. A curve of zeros must give the start, for a step of size 0.
  Tensor (*interpolate)(const Slope& slope, const Tensor& time, const OdePoint& start, const Tensor& size,
                        const Tensors& curve, const Tensor& offset);
  size_t curve_length;
  /// How much rounding adds to the error estimate, in units of epsilon times the largest element of the state.
  double rounding_noise;
};

const StepMethod& step_method(OdeMethod method);

}  // namespace tapeflow::solvers
