#include "kernels/nn/schedule.hpp"

#include <cmath>
#include <numbers>

namespace tapeflow::kernels {

double scheduled_rate(const double* schedule, int64_t step) {
  const double initial = schedule[kInitialRate];
  const double since_warm_up = static_cast<double>(step) - schedule[kWarmUpSteps];
  if (since_warm_up < 0) return initial * static_cast<double>(step + 1) / schedule[kWarmUpSteps];

  const auto is = [&](Curve curve) { return schedule[kCurve] == static_cast<int>(curve); };
  if (is(Curve::constant)) return initial;
  const double periods = since_warm_up / schedule[kPeriod];
  if (is(Curve::cosine)) {
    const double left = (1 + std::cos(std::numbers::pi * std::fmin(periods, 1))) / 2;
    return std::lerp(schedule[kFactorOrFinalRate], initial, left);
  }
  return initial * std::pow(schedule[kFactorOrFinalRate], is(Curve::step) ? std::floor(periods) : periods);
}

}  // namespace tapeflow::kernels
