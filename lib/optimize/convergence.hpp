// Deciding that a search for a minimum is over, in a way that depends on no units.
#pragma once

#include "tapeflow/tensor.hpp"

namespace tapeflow::train {

/// The position and the gradient are float64 vectors.
struct Point {
  Tensor position;
  double loss;
  Tensor gradient;
};

/// Three tests must hold, since each alone can deceive. A gradient falls by any factor on the way down from a distant
/// start. A step is short if the estimate of the curvature has not yet seen a direction. And any loss is level if it
/// has a large constant in it.
class Convergence {
 public:
  explicit Convergence(const Point& start);

  /// Takes in an accepted point.
  void add(const Point& point);
  /// `step` leads to the estimated minimum.
  bool is_met(const Point& point, const Tensor& step, double tolerance) const;
  /// The same for a point from which no step lowers the loss. `step` is an empty handle if there never was an estimate.
  bool is_met_up_to_rounding(const Point& point, const Tensor& step, double epsilon) const;

  /// Which variables are zero, or have shrunk to almost nothing.
  Tensor has_vanished(const Point& point) const;

  /// The steepest descent if each variable is measured by its size, for when the plain gradient leads nowhere.
  Tensor scaled_descent(const Point& point) const;

 private:
  Tensor sizes_at(const Point& point) const;
  bool is_level(const Point& point, double slope_tolerance, double zero_tolerance) const;
  bool has_gradient_fallen(const Point& point, double tolerance) const;
  bool is_short(const Point& point, const Tensor& step, double tolerance) const;

  double first_loss_;
  Tensor started_at_zero_;
  Tensor largest_position_;  // The magnitudes of each element so far.
  Tensor largest_gradient_;
};

}  // namespace tapeflow::train
