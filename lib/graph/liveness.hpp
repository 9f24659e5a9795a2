// Which values a run of a graph really uses. Unlike `needed_nodes`, this looks inside loops and branches, where an
// output may depend on only some of the inputs, and knows the ops that only forward inputs.
#pragma once

#include <set>
#include <unordered_set>

#include "lib/graph/control_function.hpp"
#include "lib/graph/replay.hpp"

namespace tapeflow {

class Liveness {
 public:
  /// Whether a tensor counts as used when only its shape is read.
  enum class Shapes { count, ignore };

  Liveness(const GraphImpl& graph, const GraphCut& cut, Shapes shapes = Shapes::count);

  bool is_used(Endpoint at) const { return used_.contains(at); }
  bool must_run(int node) const { return running_.contains(node); }
  Flags used_outputs(int node) const;

 private:
  bool is_wanted(int node) const;
  void use_inputs(int node);

  const GraphImpl& graph_;
  std::set<Endpoint> used_;
  std::unordered_set<int> running_;
};

/// The outputs of the needed nodes, and the feeds, to which a gradient could pass from the feeds marked in `sources`.
std::set<Endpoint> differentiable_from(const GraphImpl& graph, const GraphCut& cut, const Flags& sources);

}  // namespace tapeflow
