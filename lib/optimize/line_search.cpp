#include "lib/optimize/line_search.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

namespace tapeflow::train {
namespace {

constexpr double kSufficientDecrease = 1e-4;
constexpr double kCurvature = 0.9;
constexpr int kMaxTrials = 50;

// Not finite if the cubic through the two points has no minimum.
double cubic_minimum(const LinePoint& a, const LinePoint& b) {
  const double d1 = a.slope + b.slope - 3 * (a.value - b.value) / (a.step - b.step);
  const double d2 = std::copysign(std::sqrt(d1 * d1 - a.slope * b.slope), b.step - a.step);
  return b.step - (b.step - a.step) * (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2);
}

// Keeps a tenth away from both ends, so that the bracket always shrinks.
double step_between(const LinePoint& low, const LinePoint& high) {
  const double fraction = (cubic_minimum(low, high) - low.step) / (high.step - low.step);
  return std::lerp(low.step, high.step, std::isfinite(fraction) ? std::clamp(fraction, 0.1, 0.9) : 0.25);
}

double step_beyond(const LinePoint& before, const LinePoint& last) {
  const double minimum = cubic_minimum(before, last);
  return minimum > last.step ? std::clamp(minimum, 2 * last.step, 10 * last.step) : 10 * last.step;
}

}  // namespace

LinePoint search_line(const std::function<LinePoint(double)>& evaluate, const LinePoint& start, double first_step) {
  LinePoint low = start;
  std::optional<LinePoint> high;  // Once there is one, an acceptable step lies between it and `low`.
  double step = first_step;
  for (int trial = 0; trial < kMaxTrials && step != low.step; ++trial) {
    const LinePoint point = evaluate(step);
    const LinePoint before = low;
    const bool finite = std::isfinite(point.value) && std::isfinite(point.slope);
    if (!finite || point.value > start.value + kSufficientDecrease * step * start.slope || point.value >= low.value) {
      high = point;
    } else {
      if (std::abs(point.slope) <= -kCurvature * start.slope) return point;
      if (point.slope * (high ? high->step - low.step : 1) >= 0) high = low;
      low = point;
    }
    step = high ? step_between(low, *high) : step_beyond(before, low);
  }
  return low;
}

}  // namespace tapeflow::train
