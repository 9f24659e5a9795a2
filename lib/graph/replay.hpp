// Choosing the part of a graph that a run needs, and running it through `execute`.
#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "lib/graph/graph_impl.hpp"

namespace tapeflow {

/// What goes into a run of a graph and what comes out.
struct GraphCut {
  std::vector<Endpoint> feeds = {};
  std::vector<Endpoint> fetches = {};
  std::vector<int> targets = {};  // Nodes to run for their effects.
};

/// The nodes that must run, in the order in which they were made. That keeps every data and control dependency, and
/// the program order of effects. The time it takes does not depend on the rest of the graph.
std::vector<int> needed_nodes(const GraphImpl& graph, const GraphCut& cut);

/// Numbers the outputs of the needed and the fed nodes from zero, and counts how often a run uses each.
class OutputUses {
 public:
  OutputUses(const GraphImpl& graph, const GraphCut& cut, const std::vector<int>& nodes);

  int size() const { return static_cast<int>(uses_.size()); }
  int index(Endpoint at) const { return first_output_.at(at.node) + at.output; }
  bool is_used(Endpoint at) const { return uses_[index(at)] > 0; }
  /// Notes one use, and says whether it was the last.
  bool use(Endpoint at) { return --uses_[index(at)] == 0; }

 private:
  std::unordered_map<int, int> first_output_;
  std::vector<int> uses_;
};

/// Executes the needed nodes as ops of the present mode, so that tapes record them or another graph takes them in.
Tensors replay(const GraphImpl& graph, const GraphCut& cut, std::span<const Tensor> fed);

}  // namespace tapeflow
