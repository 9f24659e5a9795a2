// The kernel that runs a region, with the schedule for the number of threads that there are at the time.
#pragma once

#include "lib/plan/slices/region.hpp"

namespace tapeflow {

Kernel sliced_kernel(Region region);

}  // namespace tapeflow
