#include "lib/optimize/convergence.hpp"

#include <cmath>
#include <limits>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::train {
namespace {

// How steep the loss may be where no step lowers it. Single precision loses a slope in a narrow valley far sooner.
constexpr double kSlopeAtStallInFloat64 = 0.03;
constexpr double kSlopeAtStallInFloat32 = 0.002;

constexpr double kVanishedFraction = 1e-6;  // Of a variable's largest value.

}  // namespace

Convergence::Convergence(const Point& start)
    : first_loss_(start.loss),
      started_at_zero_(start.position == 0),
      largest_position_(abs(start.position)),
      largest_gradient_(abs(start.gradient)) {}

void Convergence::add(const Point& point) {
  largest_position_ = maximum(largest_position_, abs(point.position));
  largest_gradient_ = maximum(largest_gradient_, abs(point.gradient));
}

bool Convergence::is_met(const Point& point, const Tensor& step, double tolerance) const {
  return has_gradient_fallen(point, tolerance) && is_short(point, step, tolerance) &&
         is_level(point, std::sqrt(tolerance), tolerance);
}

// A loss places its minimum to at best half its digits, and fewer if it is ill-conditioned.
bool Convergence::is_met_up_to_rounding(const Point& point, const Tensor& step, double epsilon) const {
  const double tolerance = std::cbrt(epsilon);
  const bool is_single = epsilon >= std::numeric_limits<float>::epsilon();
  if (!is_level(point, is_single ? kSlopeAtStallInFloat32 : kSlopeAtStallInFloat64, std::sqrt(epsilon))) return false;
  if (step.defined() && has_gradient_fallen(point, tolerance) && is_short(point, step, tolerance)) return true;

  // A search that starts at the minimum has no gradient that could fall.
  const bool has_hardly_moved = first_loss_ - point.loss <= tolerance * std::abs(point.loss);
  return has_hardly_moved && is_level(point, tolerance, 0) &&
         !reduce_any((point.position == 0) & (point.gradient != 0));
}

Tensor Convergence::has_vanished(const Point& point) const {
  return abs(point.position) <= kVanishedFraction * largest_position_;
}

Tensor Convergence::scaled_descent(const Point& point) const {
  const Tensor sizes = sizes_at(point);
  const Tensor slopes = point.gradient * sizes;
  return -sizes * divide_no_nan(slopes, reduce_max(abs(slopes)));
}

// A variable that started at zero may still be far below its natural size. That is where it would weigh as much as the
// others.
Tensor Convergence::sizes_at(const Point& point) const {
  const Tensor own = abs(point.position);
  const Tensor weights = divide_no_nan(largest_gradient_, reduce_max(largest_gradient_));
  return where(started_at_zero_, maximum(own, divide_no_nan(reduce_max(weights * own), weights)), own);
}

// Either a relative change of any variable has next to no effect on the loss, or a tiny one accounts for all of the
// loss, whose minimum is then zero.
bool Convergence::is_level(const Point& point, double slope_tolerance, double zero_tolerance) const {
  const Tensor slopes = abs(point.gradient);
  const double loss = std::abs(point.loss);
  if (reduce_max(slopes * sizes_at(point)) <= slope_tolerance * loss) return true;
  const Tensor changes = zero_tolerance * (abs(point.position) + zero_tolerance * largest_position_);
  return loss <= reduce_sum(slopes * changes).item<double>();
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
