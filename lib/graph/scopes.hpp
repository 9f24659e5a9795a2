// Scopes that change a graph's settings, which it copies to each new node.
#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "lib/graph/graph_impl.hpp"

namespace tapeflow {

/// Restores all of a graph's settings when it ends. The library uses it around code that assigns to them directly.
class SettingsScope {
 public:
  explicit SettingsScope(GraphImpl& graph) : graph_(GraphAccess::shared(graph)), before_(graph.settings) {}
  SettingsScope(const SettingsScope&) = delete;
  ~SettingsScope() { graph_->settings = std::move(before_); }

 private:
  std::shared_ptr<GraphImpl> graph_;
  GraphImpl::Settings before_;
};

/// Adds `scope` to the graph's open scopes until the guard ends.
ScopeGuard open_scope(GraphImpl& graph, GraphImpl::OpenScope scope);

/// Changes `setting`, a member of `graph.settings`, until the guard ends. Such guards may end in any order.
template <class T>
ScopeGuard change_setting(GraphImpl& graph, T& setting, T value) {
  const auto restore = [&setting, before = setting] { setting = before; };
  setting = std::move(value);
  return open_scope(graph, {.setting = &setting, .restore = restore});
}

/// The index of an operation's node. Throws unless the node belongs to `graph`.
int index_in(const GraphImpl& graph, const Operation& operation);

}  // namespace tapeflow
