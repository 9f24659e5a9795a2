#include "lib/graph/first_generation/placement.hpp"

#include <memory>

#include "lib/graph/scopes.hpp"

namespace tapeflow {

Placement placement_of_source(const Placement& in_force) { return {.device = in_force.device}; }

Placement placement_beside(int index, const Placement& placement) {
  const bool is_colocated = placement.colocated_with != Placement::kNoNode;
  return {.device = placement.device, .colocated_with = is_colocated ? placement.colocated_with : index};
}

Placement placement_of_copy(const Placement& original, const Placement& in_force,
                            const std::unordered_map<int, int>& copies) {
  Placement placement = in_force;
  if (!original.device.empty()) placement.device = original.device;
  const auto partner = copies.find(original.colocated_with);
  if (partner != copies.end()) placement.colocated_with = partner->second;
  return placement;
}

std::string Operation::device() const { return node_behind(*this).placement.device; }

Operation Operation::colocated_with() const {
  const int partner = node_behind(*this).placement.colocated_with;
  return partner == Placement::kNoNode ? Operation() : GraphAccess::operation(*graph_, partner);
}

ScopeGuard device(std::string_view name) {
  GraphImpl* graph = current_graph();
  if (graph == nullptr) return ScopeGuard(nullptr);
  return change_setting(*graph, graph->settings.placement.device, std::string(name));
}

ScopeGuard colocate_with(const Dependency& node) {
  const Operation operation = node.operation();
  if (!operation.defined()) return ScopeGuard(nullptr);
  GraphImpl& graph = current_graph() != nullptr ? *current_graph() : GraphAccess::graph_of(operation);

  Placement& in_force = graph.settings.placement;
  ScopeGuard colocation = change_setting(graph, in_force.colocated_with, index_in(graph, operation));
  ScopeGuard same_device = change_setting(graph, in_force.device, operation.device());
  return ScopeGuard(std::make_shared<std::pair<ScopeGuard, ScopeGuard>>(std::move(colocation), std::move(same_device)));
}

}  // namespace tapeflow
