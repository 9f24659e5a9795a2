// Detecting discontinuities of the slope whose position depends on an input. Differentiating the steps treats that
// position as fixed, and so would miss the saltation term: the size of the jump times the derivative of its time.
#pragma once

#include "lib/solvers/ode/integration.hpp"
#include "lib/solvers/ode/switches.hpp"

namespace tapeflow::solvers {

/// A time, in the dtype of the state, with the state and the slope there.
struct TimedPoint {
  Tensor t;
  Tensor y;
  Tensor slope;

  auto tensors() { return std::tie(t, y, slope); }
};

/// Looks for a jump that moves along a direction, one step at a time.
class JumpSearch {
 public:
  /// It keeps the references.
  JumpSearch(const OpenFunction& slope, const OdeInputs& inputs, const OdeDirection& direction);

  /// False if the ops of the slope rule such a jump out.
  bool is_needed() const { return !switches_.empty(); }

  /// Whether a step crosses such a jump. `tangent` is the derivative of the state along the direction at the step's
  /// start, and `largest_slope` has the largest magnitude of each element of the slope so far.
  Tensor finds_jump(const TimedPoint& start, const TimedPoint& end, const Tensor& tangent,
                    const Tensor& largest_slope) const;

 private:
  struct Bracket;

  Tensor may_switch_between(const TimedPoint& from, const TimedPoint& to) const;
  Bracket halved(const Bracket& bracket, const Tensor& negligible) const;
  Tensor effect_of_rounding(const TimedPoint& point) const;
  Tensor second_difference(const TimedPoint& point, const Tensor& tangent) const;

  const OpenFunction& slope_;
  const Tensors& captures_;
  const OdeDirection& direction_;
  Switches switches_;
  DType dtype_;
};

}  // namespace tapeflow::solvers
