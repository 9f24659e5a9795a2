// From a graph to a program.
#pragma once

#include <span>

#include "lib/graph/replay.hpp"
#include "lib/plan/program.hpp"

namespace tapeflow {

/// The needed nodes as steps, with shapes inferred again for tensors like `fed`, and constants and shapes folded.
Program lower(const GraphImpl& graph, const GraphCut& cut, std::span<const Tensor> fed);

}  // namespace tapeflow
