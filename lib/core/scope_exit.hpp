// Running code when a scope ends, whether it returns or throws.
#pragma once

#include <memory>
#include <utility>

#include "tapeflow/scope_guard.hpp"

namespace tapeflow {

/// Calls `action` from its destructor, like `std::experimental::scope_exit`.
template <class Action>
class [[nodiscard]] ScopeExit {
 public:
  explicit ScopeExit(Action action) : action_(std::move(action)) {}
  ScopeExit(const ScopeExit&) = delete;
  ~ScopeExit() { action_(); }

 private:
  Action action_;
};

/// The same in the movable form that public functions return.
template <class Action>
ScopeGuard guard_that_calls(Action action) {
  return ScopeGuard(std::make_shared<ScopeExit<Action>>(std::move(action)));
}

}  // namespace tapeflow
