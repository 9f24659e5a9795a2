// Learning rates as functions of the step.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

// A schedule is five numbers, so that it fits in a variable and a traced step can read a different one in each run.
// Checkpoints hold them: neither these positions nor the numbers of the curves may change.
enum SchedulePosition { kCurve, kInitialRate, kPeriod, kFactorOrFinalRate, kWarmUpSteps, kScheduleSize };
enum class Curve { constant = 0, step = 1, exponential = 2, cosine = 3 };

/// The rate of a step, counted from 0.
double scheduled_rate(const double* schedule, int64_t step);

}  // namespace tapeflow::kernels
