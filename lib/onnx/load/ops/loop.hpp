// Loop, which takes a count, a condition and its carries. Its body takes the iteration's number, the condition and the
// carries, and gives the condition, the carries, and outputs that are stacked.
#pragma once

#include "lib/onnx/load/translation.hpp"

namespace tapeflow::onnx {

/// Returns the last carries and then the stacks. In a trace it becomes a `scan` or a `while_loop`.
Values run_loop(const Call& call, const Graph& body);

}  // namespace tapeflow::onnx
