// Lowering: turning the nodes of a graph into a Program for particular argument shapes.
#pragma once

#include <map>
#include <span>

#include "lib/graph/replay.hpp"
#include "lib/plan/program.hpp"

namespace tapeflow {

/// Concrete tensors for outputs that a graph does not know as constants. An output that stands for a variable gets the
/// variable's value, and then no node may assign to it.
using GivenConstants = std::map<Endpoint, Tensor>;

/// The backend for a plan of the graph that is not inside another plan.
BackendPointer backend_for(const GraphImpl& graph);

/// Makes steps of the nodes that the cut needs. Shapes are inferred again for arguments like `fed`, and nodes that
/// depend only on constants and shapes are folded. The steps point to the origins of the graph's nodes.
Program lower(const GraphImpl& graph, const GraphCut& cut, std::span<const Tensor> fed, BackendPointer backend,
              const GivenConstants& given = {});

/// The same, except that a concrete tensor in `fed` is taken for a constant. Its argument is then never read.
Program lower_with_constants(const GraphImpl& graph, const GraphCut& cut, std::span<const Tensor> fed,
                             BackendPointer backend);

}  // namespace tapeflow
