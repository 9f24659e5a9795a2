// How a region is cut into slices for some number of threads. The choice follows from shapes alone, so results repeat.
#pragma once

#include <cstdint>
#include <vector>

#include "lib/plan/slices/region.hpp"

namespace tapeflow {

/// Consecutive slices of equal height. A slice's height is its number of units (see sliced_program.hpp).
struct SliceRun {
  int64_t first_unit;
  int64_t height;
  int64_t count;
};

/// The slices that one thread runs.
using Share = std::vector<SliceRun>;

/// One share for each thread that is worth using. A single share runs on the caller, and its kernels are then free to
/// use the other threads.
using Schedule = std::vector<Share>;

Schedule schedule_for(const Region& region, int threads);

/// The whole batch as one slice.
Schedule unsliced_schedule(const Region& region);

/// Whether the schedule might have more than one slice. Inside a loop a region must gain more, because it packs its
/// weights again in each iteration.
bool is_worth_slicing(const Region& region, bool is_in_loop);

}  // namespace tapeflow
