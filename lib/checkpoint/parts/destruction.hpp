// Telling why a part's object was destroyed. An object that went out of scope is harmless, but one that was replaced
// along with its container leaves the checkpoint with stale state:
//
//     checkpoint.add("adam", *optional_adam);
//     optional_adam.emplace();  // Destroys the optimizer that was added. `save` throws.
//
// The destructor is the same in both cases, so the cause is read from the call stack at the time of destruction.
#pragma once

#include <string>

#include "lib/core/tracking/follower.hpp"

namespace tapeflow::detail {

/// What a Follower must keep for `cause_of_destruction`.
constexpr StacksToKeep kStackOfDestruction{.of_destruction = true};

enum class DestructionCause {
  unknown,            // The program has no debug information.
  out_of_scope,       // Its scope ended, or its container's did.
  container_changed,  // Its container was assigned to, reset or shrunk, so another object may stand in its place.
  emplaced_over,      // Another object certainly stands in its place.
};

DestructionCause cause_of_destruction(const Fate& fate);

/// The errors for a part, named `name`, that is known to be stale.
[[noreturn]] void fail_changed_and_destroyed(const std::string& name);
[[noreturn]] void fail_replaced(const std::string& name);

}  // namespace tapeflow::detail
