// ScopeGuard, which keeps a setting in force for a scope, as Python's `with` does.
#pragma once

#include <memory>
#include <utility>

#pragma GCC visibility push(default)
namespace tapeflow {

/// Keeps a setting in force until it is destroyed. Give it a name, or it is destroyed at once:
/// `auto paused = tape.pause();`.
class [[nodiscard]] ScopeGuard {
 public:
  /// Takes ownership of `scope`, whose destructor undoes the setting.
  explicit ScopeGuard(std::shared_ptr<const void> scope) : scope_(std::move(scope)) {}
  ScopeGuard(ScopeGuard&&) = default;
  ScopeGuard& operator=(ScopeGuard&&) = delete;

 private:
  std::shared_ptr<const void> scope_;
};

}  // namespace tapeflow
#pragma GCC visibility pop
