// Which values of a graph are used, and until when.
#pragma once

#include <set>

#include "lib/onnx/load/model.hpp"

namespace tapeflow::onnx {

/// Drops the nodes that no output needs, in nested graphs too, and sets the `captures` of nodes with bodies and the
/// `last_uses` of all. Returns the slots that the graph reads and does not compute, among them the inputs that it uses.
std::set<Slot> keep_needed_nodes(Graph& graph);

}  // namespace tapeflow::onnx
