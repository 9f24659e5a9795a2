// The learning-rate curves, and the encoding of a schedule as numbers, which is part of the checkpoint format.
//
// This is not a vector loop like its neighbours. It is among the kernels because the BeginStep op evaluates a schedule
// in each training step, and ops cannot include lib/optimize, where train::Schedule builds and validates the numbers.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

// A schedule is an array of kScheduleSize doubles. In that form it fits in a variable, so a traced training step can
// read a different schedule in each run, and a checkpoint saves it like any other variable.
//
// Changing the value of any enumerator below would make existing checkpoints load wrongly or not at all.

/// The index of each number in the array.
enum SchedulePosition {
  kCurve = 0,              // A Curve.
  kInitialRate = 1,        // The rate at the end of the warm-up, where the curve starts.
  kPeriod = 2,             // In steps. The constant curve ignores it.
  kFactorOrFinalRate = 3,  // The factor of the step and exponential curves, or the final rate of the cosine curve.
  kWarmUpSteps = 4,        // For this many steps, the rate rises linearly to the initial rate.
  kScheduleSize = 5,
};

/// How the rate changes after the warm-up.
enum class Curve {
  constant = 0,
  step = 1,         // It is multiplied by the factor at the end of each period.
  exponential = 2,  // It changes smoothly, by the factor over each period.
  cosine = 3,       // It follows half a cosine wave to the final rate over one period, and stays there.
};

/// The learning rate of a training step, counted from 0.
double scheduled_rate(const double* schedule, int64_t step);

}  // namespace tapeflow::kernels
