#include "tapeflow/train/schedule.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/nn/schedule.hpp"
#include "lib/core/errors/fail.hpp"
#include "lib/core/tensor_impl.hpp"
#include "lib/optimize/schedule.hpp"

namespace tapeflow::train {
namespace {

using kernels::Curve;

bool is_finite_and_not_negative(double number) { return std::isfinite(number) && number >= 0; }

/// Whether a stored number that is not negative names a Curve, with a period if that curve needs one.
bool is_valid_curve(double curve, double period) {
  constexpr Curve kLastCurve = Curve::cosine;
  if (curve == static_cast<int>(Curve::constant)) return true;
  return curve == std::floor(curve) && curve <= static_cast<int>(kLastCurve) && period >= 1;
}

Schedule decay(std::string_view caller, Curve curve, double initial, int64_t steps, double factor_or_final_rate) {
  if (steps < 1) fail("{}: the number of steps must be at least 1, not {}", caller, steps);
  if (!is_finite_and_not_negative(factor_or_final_rate)) {
    const std::string_view argument = curve == Curve::cosine ? "final rate" : "factor";
    fail("{}: the {} must be finite and not negative, not {}", caller, argument, factor_or_final_rate);
  }

  Schedule schedule(initial);
  auto& numbers = ScheduleAccess::numbers(schedule);
  numbers[kernels::kCurve] = static_cast<int>(curve);
  numbers[kernels::kPeriod] = static_cast<double>(steps);
  numbers[kernels::kFactorOrFinalRate] = factor_or_final_rate;
  return schedule;
}

}  // namespace

Schedule::Schedule(double rate) : numbers_() {
  static_assert(std::tuple_size_v<decltype(numbers_)> == kernels::kScheduleSize);
  if (!is_finite_and_not_negative(rate)) fail("a learning rate must be finite and not negative, not {}", rate);
  numbers_[kernels::kInitialRate] = rate;
}

double Schedule::operator()(int64_t step) const {
  if (step < 0) fail("Schedule: steps are counted from 0, so there is no step {}", step);
  return kernels::scheduled_rate(numbers_.data(), step);
}

Schedule step_decay(double initial, int64_t steps, double factor) {
  return decay("step_decay", Curve::step, initial, steps, factor);
}

Schedule exponential_decay(double initial, int64_t steps, double factor) {
  return decay("exponential_decay", Curve::exponential, initial, steps, factor);
}

Schedule cosine_decay(double initial, int64_t steps, double final_rate) {
  return decay("cosine_decay", Curve::cosine, initial, steps, final_rate);
}

Schedule warm_up(int64_t steps, const Schedule& then) {
  if (steps < 0) fail("warm_up: the number of steps must not be negative, not {}", steps);
  Schedule schedule = then;
  double& warm_up_steps = ScheduleAccess::numbers(schedule)[kernels::kWarmUpSteps];
  if (warm_up_steps != 0) fail("warm_up: the schedule already warms up, for {} steps", warm_up_steps);
  warm_up_steps = static_cast<double>(steps);
  return schedule;
}

Tensor to_tensor(Schedule schedule) {
  const auto& numbers = ScheduleAccess::numbers(schedule);
  return copy_tensor(float64, {numbers.size()}, numbers.data());
}

Schedule to_schedule(const Tensor& tensor) {
  Schedule schedule(0);
  auto& numbers = ScheduleAccess::numbers(schedule);
  std::copy_n(tensor.values<double>().begin(), numbers.size(), numbers.begin());
  if (!std::ranges::all_of(numbers, is_finite_and_not_negative) ||
      !is_valid_curve(numbers[kernels::kCurve], numbers[kernels::kPeriod])) {
    fail("{} is not a learning rate schedule", to_string(tensor));
  }
  return schedule;
}

}  // namespace tapeflow::train
