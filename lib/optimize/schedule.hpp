// Converting a Schedule to and from the tensor that an optimizer keeps in a variable, so that traced steps and
// checkpoints can read it. kernels/nn/schedule.hpp says what the five numbers are.
#pragma once

#include "tapeflow/tensor.hpp"
#include "tapeflow/train/schedule.hpp"

namespace tapeflow::train {

struct ScheduleAccess {
  static auto& numbers(Schedule& schedule) { return schedule.numbers_; }
};

/// Gives a concrete float64[5], even under a graph.
Tensor to_tensor(Schedule schedule);

/// Takes a float64[5]. Throws if the numbers are not a valid schedule, as those of a damaged checkpoint may not be.
Schedule to_schedule(const Tensor& tensor);

}  // namespace tapeflow::train
