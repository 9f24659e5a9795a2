#include "lib/optimize/convergence.hpp"

#include <cmath>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::train {

Convergence::Convergence(const Point& start)
    : first_loss_(start.loss), largest_position_(abs(start.position)), largest_gradient_(abs(start.gradient)) {}

void Convergence::add(const Point& point) {
  largest_position_ = maximum(largest_position_, abs(point.position));
  largest_gradient_ = maximum(largest_gradient_, abs(point.gradient));
}

bool Convergence::is_met(const Point& point, const Tensor& step, double tolerance) const {
  return has_gradient_fallen(point, tolerance) && is_short(point, step, tolerance);
}

// A loss places its minimum to at best half its digits, and fewer if it is ill-conditioned.
bool Convergence::is_met_up_to_rounding(const Point& point, const Tensor& step, double epsilon) const {
  const double tolerance = std::cbrt(epsilon);
  if (step.defined() && is_met(point, step, tolerance)) return true;

  // A search that starts at the minimum has no gradient that could fall. There, a small relative change of any
  // variable has next to no effect on the loss.
  const double negligible = tolerance * std::abs(point.loss);
  const Tensor is_flat =
      where(point.position == 0, point.gradient == 0, abs(point.gradient * point.position) <= negligible);
  return first_loss_ - point.loss <= negligible && reduce_all(is_flat);
}

bool Convergence::has_gradient_fallen(const Point& point, double tolerance) const {
  return reduce_all(abs(point.gradient) <= tolerance * largest_gradient_).item<bool>();
}

bool Convergence::is_short(const Point& point, const Tensor& step, double tolerance) const {
  const double decrease = std::abs(reduce_sum(point.gradient * step).item<double>());
  if (decrease <= tolerance * tolerance * std::abs(point.loss)) return true;

  // A variable that tends to zero has no size of its own, so its largest value gives it one.
  const Tensor sizes = abs(point.position) + tolerance * largest_position_;
  return reduce_all(abs(step) <= tolerance * sizes).item<bool>();
}

}  // namespace tapeflow::train
