// A schedule as the tensor that an optimizer keeps.
#pragma once

#include "tapeflow/tensor.hpp"
#include "tapeflow/train/schedule.hpp"

namespace tapeflow::train {

struct ScheduleAccess {
  static auto& numbers(Schedule& schedule) { return schedule.numbers_; }
};

/// A concrete float64[5], in any mode.
Tensor to_tensor(Schedule schedule);

/// Throws unless a float64[5] holds a schedule.
Schedule to_schedule(const Tensor& tensor);

}  // namespace tapeflow::train
