// Small integer tensors of which a graph knows some elements while it is built. An example is the shape of a tensor
// whose batch size is unknown, and whatever is picked, joined or computed from that shape.
#pragma once

#include <memory>

#include "lib/graph/graph_impl.hpp"

namespace tapeflow {

/// Enough for any shape, list of axes or table of paddings.
inline constexpr int64_t kMostKnownElements = 2 * Shape::kMaxRank;

/// Sets `known` for each output of a new node that has only known elements of its inputs, as `shape(x)(2)` may.
void fold_picked_elements(const GraphImpl& graph, Node& node);

/// Whether any element of the output is known.
bool has_known_elements(const GraphImpl& graph, Endpoint at);

/// The payload for a tensor of the graph. It is a ComputedShape if the tensor can be one.
std::unique_ptr<Symbol> make_symbol(GraphImpl& graph, Endpoint at);

}  // namespace tapeflow
