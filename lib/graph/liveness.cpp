#include "lib/graph/liveness.hpp"

#include <algorithm>

#include "lib/dispatch/forwarding.hpp"

namespace tapeflow {

Liveness::Liveness(const GraphImpl& graph, const GraphCut& cut, Shapes shapes)
    : graph_(graph), used_(cut.fetches.begin(), cut.fetches.end()), running_(cut.targets.begin(), cut.targets.end()) {
  const std::vector<int> nodes = needed_nodes(graph, cut);
  for (auto index = nodes.rbegin(); index != nodes.rend(); ++index) {
    if (!is_wanted(*index)) continue;
    const Node& node = graph.node(*index);
    running_.insert(*index);
    running_.insert(node.control_inputs.begin(), node.control_inputs.end());
    if (shapes == Shapes::count || !node.op->has(Trait::shape_only)) use_inputs(*index);
  }
}

Flags Liveness::used_outputs(int node) const {
  Flags used;
  for (int output = 0; output < std::ssize(graph_.node(node).outputs); ++output)
    used.push_back(is_used({node, output}));
  return used;
}

bool Liveness::is_wanted(int node) const {
  if (must_run(node) || graph_.node(node).changes_state()) return true;
  const auto first_used = used_.lower_bound({node, 0});
  return first_used != used_.end() && first_used->node == node;
}

void Liveness::use_inputs(int node) {
  const std::vector<Endpoint>& inputs = graph_.node(node).inputs;
  const ControlFunction* control = control_function_of(graph_.node(node).attrs);
  Flags needed = control != nullptr ? control->needed_inputs(used_outputs(node)) : Flags(inputs.size(), true);
  if (forwards_last_inputs(*graph_.node(node).op)) {
    std::fill_n(needed.begin(), inputs.size() - graph_.node(node).outputs.size(), false);
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (needed[i]) used_.insert(inputs[i]);
  }
}

std::set<Endpoint> differentiable_from(const GraphImpl& graph, const GraphCut& cut, const Flags& sources) {
  std::set<Endpoint> reached;
  const auto reach = [&](Endpoint at) {
    if (is_differentiable(graph.output(at).spec.dtype)) reached.insert(at);
  };
  for (size_t i = 0; i < cut.feeds.size(); ++i) {
    if (sources[i]) reach(cut.feeds[i]);
  }

  for (const int index : needed_nodes(graph, cut)) {
    const Node& node = graph.node(index);
    if (node.hidden || node.op->has(Trait::no_derivative)) continue;
    if (std::ranges::none_of(node.inputs, [&](Endpoint at) { return reached.contains(at); })) continue;
    for (int output = 0; output < std::ssize(node.outputs); ++output) reach({index, output});
  }
  return reached;
}

}  // namespace tapeflow
