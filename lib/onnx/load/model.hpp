// A model as the library holds it. Each value that the file names has a numbered slot, in nested graphs too.
#pragma once

#include <string>
#include <vector>

#include "lib/onnx/load/translation.hpp"
#include "tapeflow/onnx.hpp"

namespace tapeflow::onnx {

using Slot = int;
using Slots = std::vector<Slot>;

/// An input or an output that is left out, or an output that nothing uses.
inline constexpr Slot kNoSlot = -1;

struct Node {
  std::string op;  ///< With its domain before it, unless that is ONNX's own.
  std::string name;
  Slots inputs = {};
  Slots outputs = {};
  Attributes attributes = Attributes();
  std::string problem = {};  ///< Why one of its attributes could not be read.

  std::vector<std::shared_ptr<Graph>> bodies = {};  ///< The graphs among its attributes.
  /// The nodes that a fused node replaces. They run instead if its translation gives no outputs.
  std::vector<Node> parts = {};
  Slots captures = {};  ///< What its bodies or parts read from outside.

  Translation translation = {};
  Kind kind = Kind::pure;
  Slots last_uses = {};  ///< The values that can be freed after it.
};

struct Graph {
  Slots inputs;
  std::vector<Node> nodes;
  Slots outputs;
  std::vector<io::OnnxPort> declared_outputs;
};

/// An initializer that becomes a variable.
struct Weight {
  std::string name;
  Slot slot;
  Order order;  ///< In which the variable stores the axes.
  bool is_state;
};

struct Model {
  Graph graph;
  std::vector<io::OnnxPort> declared_inputs;
  /// For each slot, its value if it is one of the file's constants. A run starts from a copy.
  Values constants;
  std::vector<Weight> weights;  ///< In the order of their slots.
};

/// Calls `visit` for a graph, and for all that are nested in it.
template <class AnyGraph, class Visit>
void for_each_graph(AnyGraph& graph, const Visit& visit) {
  visit(graph);
  for (auto& node : graph.nodes) {
    for (const auto& body : node.bodies) for_each_graph<AnyGraph>(*body, visit);
  }
}

}  // namespace tapeflow::onnx
