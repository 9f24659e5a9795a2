// A region that is ready to run with one schedule. Each thread takes its slices through a BoundPlan, whose arguments
// and results it binds to each slice's part of the step's buffers.
#pragma once

#include <cstddef>
#include <map>
#include <vector>

#include "lib/plan/bound_plan.hpp"
#include "lib/plan/slices/schedule.hpp"

namespace tapeflow {

class ScheduledRegion {
 public:
  ScheduledRegion(const Region& region, Schedule schedule, const BackendPointer& backend);

  bool is_one_slice() const { return schedule_.size() == 1 && !repeats_; }
  void run(Buffers buffers) const;

 private:
  class ShareRun;

  /// An input or an output of the step.
  struct Port {
    int axis;
    DType dtype;
    size_t bytes;
    // A slice of a value that is cut consists of `runs` contiguous pieces, each with `unit_bytes` bytes for each unit.
    int64_t runs = 1;
    size_t unit_bytes = 0;
    // The offset in a thread's staging memory of a slice that is not contiguous, or the offset of a sum in its sums.
    size_t offset = 0;
  };

  Port port_for(const Region& region, ValueId value, int64_t tallest_slice);
  void add_sums(Buffers buffers, const std::byte* later_sums) const;

  Schedule schedule_;
  bool repeats_ = false;                // Whether any thread has several slices. The plans then add to the sums.
  std::map<int64_t, BoundPlan> plans_;  // By height.
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  size_t staging_bytes_ = 0;
  size_t sum_bytes_ = 0;
  std::vector<std::byte> zeros_;  // The value of a Slicing::kSummed input for all slices but the first.
};

}  // namespace tapeflow
