#include "lib/optimize/line_search.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

namespace tapeflow::train {
namespace {

// The constants c1 and c2 of the Wolfe conditions, at their usual values for quasi-Newton methods.
constexpr double kSufficientDecrease = 1e-4;
constexpr double kCurvature = 0.9;

constexpr int kMaxTrials = 50;

// The factors by which a step grows while there is no bracket.
constexpr double kLeastGrowth = 2;
constexpr double kMostGrowth = 10;

/// The step at the minimum of the cubic with the values and slopes of the two points. Not finite if it has no minimum.
double cubic_minimum(const LinePoint& a, const LinePoint& b) {
  const double d1 = a.slope + b.slope - 3 * (a.value - b.value) / (a.step - b.step);
  const double d2 = std::copysign(std::sqrt(d1 * d1 - a.slope * b.slope), b.step - a.step);
  return b.step - (b.step - a.step) * (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2);
}

/// The next trial inside a bracket. It stays away from both ends, so that the bracket always shrinks.
double interpolate(const LinePoint& low, const LinePoint& high) {
  constexpr double kLeastFraction = 0.1;
  constexpr double kMostFraction = 0.9;
  constexpr double kFractionWithoutMinimum = 0.25;

  const double fraction = (cubic_minimum(low, high) - low.step) / (high.step - low.step);
  if (!std::isfinite(fraction)) return std::lerp(low.step, high.step, kFractionWithoutMinimum);
  return std::lerp(low.step, high.step, std::clamp(fraction, kLeastFraction, kMostFraction));
}

/// The next trial while there is no bracket yet.
double extrapolate(const LinePoint& previous, const LinePoint& last) {
  const double shortest = kLeastGrowth * last.step;
  const double longest = kMostGrowth * last.step;
  const double minimum = cubic_minimum(previous, last);
  return minimum > last.step ? std::clamp(minimum, shortest, longest) : longest;
}

bool is_too_high(const LinePoint& point, const LinePoint& start, const LinePoint& lowest) {
  if (!std::isfinite(point.value) || !std::isfinite(point.slope)) return true;
  const double sufficient_value = start.value + kSufficientDecrease * point.step * start.slope;
  return point.value > sufficient_value || point.value >= lowest.value;
}

/// Whether a step is too short for the loss to show it: the slope is what it was, and yet the value is no lower.
bool is_lost_in_rounding(const LinePoint& point, const LinePoint& lowest) {
  constexpr double kUnchanged = 1e-6;
  const auto is_unchanged = [](double now, double before) {
    return std::abs(now - before) <= kUnchanged * std::abs(before);
  };
  return point.value >= lowest.value && is_unchanged(point.value, lowest.value) &&
         is_unchanged(point.slope, lowest.slope);
}

bool meets_curvature_condition(const LinePoint& point, const LinePoint& start) {
  return std::abs(point.slope) <= -kCurvature * start.slope;
}

}  // namespace

LinePoint search_line(const std::function<LinePoint(double)>& evaluate, const LinePoint& start) {
  LinePoint low = start;          // The lowest point so far that decreases the value enough.
  std::optional<LinePoint> high;  // Once there is one, an acceptable step lies between it and `low`.
  double step = 1;
  for (int trial = 0; trial < kMaxTrials && step != low.step; ++trial) {
    const LinePoint point = evaluate(step);
    if (!high && is_lost_in_rounding(point, low)) {
      step *= kMostGrowth;
      continue;
    }

    const LinePoint previous_low = low;
    if (is_too_high(point, start, low)) {
      high = point;
    } else {
      if (meets_curvature_condition(point, start)) return point;

      // If the function rises from here toward `high`, the minimum lies back toward the previous low point.
      const double toward_high = high ? high->step - low.step : 1;
      if (point.slope * toward_high >= 0) high = previous_low;
      low = point;
    }
    step = high ? interpolate(low, *high) : extrapolate(previous_low, low);
  }
  return low;
}

}  // namespace tapeflow::train
