// Gradient checkpointing for loops: n iterations become an outer loop over about sqrt(n) segments, each an inner loop
// of about sqrt(n) iterations. An outer loop never saves the values of an inner loop. So a gradient keeps only the
// carries at the start of each segment, and the values of one segment at a time.
#pragma once

#include "lib/trace/control/loop/loop_builder.hpp"

namespace tapeflow {

/// The loop has no condition, and its body has no stateful op.
LoopResult run_in_segments(const LoopCall& call);

}  // namespace tapeflow
