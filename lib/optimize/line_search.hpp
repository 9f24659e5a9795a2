// Finding a step that meets the strong Wolfe conditions: algorithms 3.5 and 3.6 of Nocedal and Wright.
#pragma once

#include <functional>

namespace tapeflow::train {

/// A function's value and derivative at some distance along a line.
struct LinePoint {
  double step;
  double value;
  double slope;
};

/// Searches from `start`, which is at step 0 and has a negative slope, and first tries step 1. If no step meets both
/// conditions in a limited number of trials, it gives the lowest point that meets the condition of sufficient decrease,
/// or else `start`. Values that are not finite count as too high.
LinePoint search_line(const std::function<LinePoint(double step)>& evaluate, const LinePoint& start);

}  // namespace tapeflow::train
