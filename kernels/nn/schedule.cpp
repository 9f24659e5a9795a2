#include "kernels/nn/schedule.hpp"

#include <cmath>
#include <numbers>

namespace tapeflow::kernels {

double scheduled_rate(const double* schedule, int64_t step) {
  const double initial = schedule[kInitialRate];
  const double since_warm_up = static_cast<double>(step) - schedule[kWarmUpSteps];
  if (since_warm_up < 0) return initial * static_cast<double>(step + 1) / schedule[kWarmUpSteps];

  // The curve is compared as a double, because converting an arbitrary double to an enum is undefined.
  const auto curve_is = [&](Curve curve) { return schedule[kCurve] == static_cast<int>(curve); };
  if (curve_is(Curve::constant)) return initial;

  const double periods = since_warm_up / schedule[kPeriod];
  if (curve_is(Curve::cosine)) {
    const double final_rate = schedule[kFactorOrFinalRate];
    const double remaining = (1 + std::cos(std::numbers::pi * std::fmin(periods, 1))) / 2;
    return std::lerp(final_rate, initial, remaining);
  }

  const double factor = schedule[kFactorOrFinalRate];
  const double exponent = curve_is(Curve::step) ? std::floor(periods) : periods;
  return initial * std::pow(factor, exponent);
}

}  // namespace tapeflow::kernels
