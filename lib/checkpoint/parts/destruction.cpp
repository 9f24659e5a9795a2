#include "lib/checkpoint/parts/destruction.hpp"

#include <algorithm>
#include <string_view>

#include "lib/core/errors/fail.hpp"
#include "lib/core/errors/source_lines.hpp"
#include "lib/io/support/text.hpp"

namespace tapeflow::detail {

DestructionCause cause_of_destruction(const Fate& fate) {
  // The members of standard containers and smart pointers that destroy elements while the container lives on.
  constexpr std::string_view kChanges[] = {"operator=", "assign", "reset", "clear", "erase", "pop_back", "resize"};

  const std::string call = call_that_destroyed(fate.calls);
  if (call.empty()) return DestructionCause::unknown;
  if (call == "emplace") return DestructionCause::emplaced_over;
  if (std::ranges::count(kChanges, call) > 0) return DestructionCause::container_changed;
  return DestructionCause::out_of_scope;
}

void fail_changed_and_destroyed(const std::string& name) {
  fail("{} was changed and then destroyed, so its last contents are unknown; keep it alive until the last save",
       io::quote(name));
}

void fail_replaced(const std::string& name) {
  fail(
      "what was added as {} has been replaced along with its container; assign to the object itself, as in "
      "`*pointer = ...` or `list[i] = ...`, add a module rather than a list of its variables, or make a new Checkpoint",
      io::quote(name));
}

}  // namespace tapeflow::detail
