// The C++ form of Python's `with`.
#pragma once

#include <memory>
#include <utility>

#pragma GCC visibility push(default)
namespace tapeflow {

/// Keeps a setting of this thread in force until it is destroyed. Give it a name: `auto paused = tape.pause();`.
class [[nodiscard]] ScopeGuard {
 public:
  /// Owns `scope`, whose destructor undoes the setting.
  explicit ScopeGuard(std::shared_ptr<const void> scope) : scope_(std::move(scope)) {}
  ScopeGuard(ScopeGuard&&) = default;
  ScopeGuard& operator=(ScopeGuard&&) = delete;

 private:
  std::shared_ptr<const void> scope_;
};

}  // namespace tapeflow
#pragma GCC visibility pop
