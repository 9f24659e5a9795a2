// A loop of n iterations as about sqrt(n) segments of as many. An outer loop never saves what an inner one does, so a
// gradient keeps the carries at the start of each segment, and the values of one segment at a time.
#pragma once

#include "lib/trace/control/loop/loop_builder.hpp"

namespace tapeflow {

/// The loop has no condition, and its body has no stateful op.
LoopResult run_in_segments(const LoopCall& call);

}  // namespace tapeflow
