// Choosing the part of a graph that a run needs, and running it through `execute`.
#pragma once

#include <functional>
#include <span>
#include <unordered_map>
#include <vector>

#include "lib/core/pool.hpp"
#include "lib/graph/graph_impl.hpp"

namespace tapeflow {

/// What goes into a run of a graph and what comes out.
struct GraphCut {
  std::vector<Endpoint> feeds = {};
  std::vector<Endpoint> fetches = {};
  std::vector<int> targets = {};  // Nodes to run for their effects.
};

/// The nodes that must run, in the order in which they were made. That order respects every data and control
/// dependency, and the program order of effects. The search takes no time for the nodes that are not needed.
std::vector<int> needed_nodes(const GraphImpl& graph, const GraphCut& cut);

/// Gives each output of the needed and the fed nodes an index, counting from zero, and counts its remaining uses.
class OutputUses {
 public:
  OutputUses(const GraphImpl& graph, const GraphCut& cut, const std::vector<int>& nodes);

  int size() const { return static_cast<int>(uses_.size()); }
  int index(Endpoint at) const { return first_output_.at(at.node) + at.output; }
  bool is_used(Endpoint at) const { return uses_[index(at)] > 0; }
  /// Notes one use, and says whether it was the last.
  bool use(Endpoint at) { return --uses_[index(at)] == 0; }

 private:
  using Allocator = pool::Allocator<std::pair<const int, int>>;  // malloc would take most of the constructor's time.

  std::unordered_map<int, int, std::hash<int>, std::equal_to<>, Allocator> first_output_;
  std::vector<int> uses_;
};

/// A node that is being replayed, and the values of its inputs.
struct NodeReplay {
  int index;
  const Node& node;
  const Tensors& inputs;
  const OutputUses& uses;

  /// For each output, whether a later node or a fetch uses it.
  std::vector<bool> used_outputs() const;
  /// Executes the node's op, and gives its outputs. One that is not used may be an empty handle.
  Tensors run_op() const;
};

/// Gives the outputs of a node. A transform passes one to `replay`, to run other ops in place of some nodes.
using NodeRunner = std::function<Tensors(const NodeReplay&)>;

/// Executes the needed nodes as ordinary ops, so that tapes record them, or the current graph gets a copy of them.
/// `fed` has a value for each of the cut's feeds.
Tensors replay(const GraphImpl& graph, const GraphCut& cut, std::span<const Tensor> fed,
               const NodeRunner& run_node = &NodeReplay::run_op);

}  // namespace tapeflow
