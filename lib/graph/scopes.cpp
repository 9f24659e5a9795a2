// Name scopes, control dependencies, devices and groups.
#include "lib/graph/scopes.hpp"

#include "lib/core/fail.hpp"
#include "lib/dispatch/context.hpp"

namespace tapeflow {
namespace {

/// Changes one setting of the default graph, and puts back that one alone, so that guards may end in any order.
template <class T, class Change>
ScopeGuard change_setting(T GraphImpl::Settings::*setting, const Change& change) {
  GraphImpl* graph = current_graph();
  if (graph == nullptr) return ScopeGuard(nullptr);
  T changed = change(*graph);
  const auto restore = [held = GraphAccess::shared(*graph), setting, before = graph->settings.*setting](const void*) {
    held->settings.*setting = before;
  };
  graph->settings.*setting = std::move(changed);
  return ScopeGuard(std::shared_ptr<const void>(nullptr, restore));
}

int node_in(const GraphImpl& graph, const Operation& operation) {
  const GraphImpl& owner = GraphAccess::graph_of(operation);
  owner.require_open();
  if (&owner != &graph) fail("the node {} belongs to another graph", operation.name());
  return GraphAccess::node_of(operation);
}

}  // namespace

ScopeGuard name_scope(std::string_view name) {
  return change_setting(&GraphImpl::Settings::scope,
                        [&](GraphImpl& graph) { return graph.names.claim(graph.settings.scope, name); });
}

ScopeGuard control_dependencies(const Dependencies& dependencies) {
  return change_setting(&GraphImpl::Settings::control_inputs, [&](const GraphImpl& graph) {
    std::vector<int> nodes = graph.settings.control_inputs;
    for (const Dependency& dependency : dependencies) {
      if (dependency.operation().defined()) nodes.push_back(node_in(graph, dependency.operation()));
    }
    return nodes;
  });
}

ScopeGuard device(std::string_view name) {
  return change_setting(&GraphImpl::Settings::device, [&](const GraphImpl&) { return std::string(name); });
}

ScopeGuard colocate_with(const Dependency& node) {
  const Operation operation = node.operation();
  if (!operation.defined()) return ScopeGuard(nullptr);
  auto colocation = change_setting(&GraphImpl::Settings::colocated_with,
                                   [&](const GraphImpl& graph) { return node_in(graph, operation); });
  using Both = std::pair<ScopeGuard, ScopeGuard>;
  return ScopeGuard(std::make_shared<Both>(std::move(colocation), device(operation.device())));
}

Operation group(const Dependencies& dependencies, const NameOptions& options) {
  GraphImpl* graph = current_graph();
  for (const Dependency& dependency : dependencies) {
    if (graph == nullptr && dependency.operation().defined()) graph = &GraphAccess::graph_of(dependency.operation());
  }
  if (graph == nullptr) return {};
  const ModeScope mode(graph->shared_from_this());
  const auto after = control_dependencies(dependencies);
  execute_all(kNoOp, {}, {}, options.name.empty() ? "group_deps" : options.name);
  return GraphAccess::operation(*graph, graph->size() - 1);
}

Operation group_effects(const std::function<void()>& body, const NameOptions& options) {
  GraphImpl* graph = current_graph();
  const int first = graph == nullptr ? 0 : graph->size();
  body();
  if (graph == nullptr) return {};
  Operations effects;
  for (int node = first; node < graph->size(); ++node) {
    if (graph->node(node).changes_state()) effects.push_back(GraphAccess::operation(*graph, node));
  }
  return group(effects, options);
}

}  // namespace tapeflow
