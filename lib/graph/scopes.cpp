// Name scopes, control dependencies, devices and groups.
#include "lib/graph/scopes.hpp"

#include <algorithm>

#include "lib/core/errors/fail.hpp"
#include "lib/core/scope_exit.hpp"
#include "lib/dispatch/context.hpp"
#include "tapeflow/extend/execute.hpp"

namespace tapeflow {
namespace {

// Guards may end in any order: one that ends early leaves its work to the next that changed the same setting.
void close_scope(GraphImpl& graph, std::list<GraphImpl::OpenScope>::iterator scope) {
  const auto same_setting = [&](const GraphImpl::OpenScope& other) { return other.setting == scope->setting; };
  const auto heir = std::find_if(std::next(scope), graph.open_scopes.end(), same_setting);
  if (heir == graph.open_scopes.end()) {
    scope->restore();
  } else {
    heir->restore = std::move(scope->restore);
  }
  graph.open_scopes.erase(scope);
}

template <class T>
ScopeGuard change_setting(GraphImpl& graph, T& setting, T value) {
  const auto restore = [&setting, before = std::exchange(setting, std::move(value))] { setting = before; };
  const auto scope = graph.open_scopes.insert(graph.open_scopes.end(), {&setting, restore});
  return guard_that_calls([held = GraphAccess::shared(graph), scope] { close_scope(*held, scope); });
}

/// The default graph, or in eager mode that of the first node, as for an op with a symbolic input. Null if neither.
GraphImpl* graph_for(const Dependencies& dependencies) {
  if (current_graph() != nullptr) return current_graph();
  for (const Dependency& dependency : dependencies) {
    if (dependency.operation().defined()) return &GraphAccess::graph_of(dependency.operation());
  }
  return nullptr;
}

int node_in(const GraphImpl& graph, const Operation& operation) {
  const GraphImpl& owner = GraphAccess::graph_of(operation);
  owner.require_open();
  if (&owner != &graph) fail("the node {} belongs to another graph", operation.name());
  return GraphAccess::node_of(operation);
}

}  // namespace

ScopeGuard name_scope(std::string_view name) {
  GraphImpl* graph = current_graph();
  if (graph == nullptr) return ScopeGuard(nullptr);
  return change_setting(*graph, graph->settings.scope, graph->names.claim(graph->settings.scope, name));
}

ScopeGuard control_dependencies(const Dependencies& dependencies) {
  GraphImpl* graph = graph_for(dependencies);
  if (graph == nullptr) return ScopeGuard(nullptr);
  std::vector<int> nodes = graph->settings.control_inputs;
  for (const Dependency& dependency : dependencies) {
    if (dependency.operation().defined()) nodes.push_back(node_in(*graph, dependency.operation()));
  }
  return change_setting(*graph, graph->settings.control_inputs, std::move(nodes));
}

ScopeGuard device(std::string_view name) {
  GraphImpl* graph = current_graph();
  if (graph == nullptr) return ScopeGuard(nullptr);
  return change_setting(*graph, graph->settings.device, std::string(name));
}

ScopeGuard colocate_with(const Dependency& node) {
  const Operation operation = node.operation();
  if (!operation.defined()) return ScopeGuard(nullptr);
  GraphImpl& graph = current_graph() != nullptr ? *current_graph() : GraphAccess::graph_of(operation);
  auto colocation = change_setting(graph, graph.settings.colocated_with, node_in(graph, operation));
  auto same_device = change_setting(graph, graph.settings.device, operation.device());
  return ScopeGuard(std::make_shared<std::pair<ScopeGuard, ScopeGuard>>(std::move(colocation), std::move(same_device)));
}

Operation group(const Dependencies& dependencies, const NameOptions& options) {
  GraphImpl* graph = graph_for(dependencies);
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

Dependencies::Dependencies(std::initializer_list<Dependency> items) : vector(items) {}
Dependencies::Dependencies(const Operations& operations) : vector(operations.begin(), operations.end()) {}
Dependencies::Dependencies(const Tensors& tensors) : vector(tensors.begin(), tensors.end()) {}

}  // namespace tapeflow
