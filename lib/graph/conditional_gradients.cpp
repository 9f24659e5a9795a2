#include "lib/graph/conditional_gradients.hpp"

#include <unordered_set>
#include <vector>

#include "lib/graph/graph_impl.hpp"
#include "lib/ops/support/patterns.hpp"

namespace tapeflow {
namespace {

/// The inputs of which the node's output is only a scaled or clipped copy.
std::span<const Endpoint> scaled_inputs(const Node& node) {
  if (node.op == &patterns::multiply) return node.inputs;
  for (const OpDef* op : {&patterns::divide, &patterns::negative, &patterns::clip_by_value, &patterns::identity}) {
    if (node.op == op) return std::span(node.inputs).first(1);
  }
  return {};
}

}  // namespace

void GraphImpl::note_condition(const Tensor& values, const Tensor& condition) {
  if (&graph_of(condition) == this) gradient_conditions[endpoint_of(values)] = endpoint_of(condition);
}

Tensor condition_behind(const Tensor& values) {
  GraphImpl& graph = graph_of(values);
  if (graph.gradient_conditions.empty()) return {};

  std::unordered_set<int> seen;
  std::vector<Endpoint> pending{endpoint_of(values)};
  while (!pending.empty()) {
    const Endpoint at = pending.back();
    pending.pop_back();
    const auto found = graph.gradient_conditions.find(at);
    if (found != graph.gradient_conditions.end()) return graph.tensor(found->second);
    if (!seen.insert(at.node).second) continue;
    for (const Endpoint input : scaled_inputs(graph.node(at.node))) pending.push_back(input);
  }
  return {};
}

}  // namespace tapeflow
