// Changing what a graph notes on its new nodes, for a while.
#pragma once

#include "lib/graph/graph_impl.hpp"

namespace tapeflow {

/// Puts a graph's settings back when it ends.
class SettingsScope {
 public:
  explicit SettingsScope(GraphImpl& graph) : graph_(GraphAccess::shared(graph)), before_(graph.settings) {}
  SettingsScope(const SettingsScope&) = delete;
  ~SettingsScope() { graph_->settings = std::move(before_); }

 private:
  std::shared_ptr<GraphImpl> graph_;
  GraphImpl::Settings before_;
};

}  // namespace tapeflow
