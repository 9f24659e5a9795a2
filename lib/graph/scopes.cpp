// Name scopes, control dependencies and groups.
#include "lib/graph/scopes.hpp"

#include <algorithm>

#include "lib/core/errors/fail.hpp"
#include "lib/core/scope_exit.hpp"
#include "lib/dispatch/context.hpp"
#include "tapeflow/extend/execute.hpp"

namespace tapeflow {
namespace {

// If a newer scope has changed the same setting and is still open, the setting stays as it is, and the newer scope
// takes over restoring the old value.
void close_scope(GraphImpl& graph, std::list<GraphImpl::OpenScope>::iterator scope) {
  const auto same_setting = [&](const GraphImpl::OpenScope& other) { return other.setting == scope->setting; };
  const auto newer = std::find_if(std::next(scope), graph.open_scopes.end(), same_setting);
  if (newer == graph.open_scopes.end()) {
    scope->restore();
  } else {
    newer->restore = std::move(scope->restore);
  }
  graph.open_scopes.erase(scope);
}

/// The default graph. In eager mode it is the graph of the first dependency that has a node, or null if none has.
GraphImpl* graph_for(const Dependencies& dependencies) {
  if (current_graph() != nullptr) return current_graph();
  for (const Dependency& dependency : dependencies) {
    if (dependency.operation().defined()) return &GraphAccess::graph_of(dependency.operation());
  }
  return nullptr;
}

}  // namespace

ScopeGuard open_scope(GraphImpl& graph, GraphImpl::OpenScope scope) {
  const auto entry = graph.open_scopes.insert(graph.open_scopes.end(), std::move(scope));
  return guard_that_calls([held = GraphAccess::shared(graph), entry] { close_scope(*held, entry); });
}

int index_in(const GraphImpl& graph, const Operation& operation) {
  const GraphImpl& owner = GraphAccess::graph_of(operation);
  owner.require_open();
  if (&owner != &graph) fail("the node {} belongs to another graph", operation.name());
  return GraphAccess::node_of(operation);
}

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
    if (dependency.operation().defined()) nodes.push_back(index_in(*graph, dependency.operation()));
  }
  return change_setting(*graph, graph->settings.control_inputs, std::move(nodes));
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
