// Guards for functions whose effects are not ops, such as loading a file or setting a flag. In a traced function such
// code runs once, while the function is traced, and not on each call. These keep that from going unnoticed.
#pragma once

#include <functional>
#include <string_view>

#include "tapeflow/scope_guard.hpp"

namespace tapeflow {

/// Whether a function, a branch or a loop body is being traced. It is false in eager mode and while a Graph is built.
bool is_tracing();

/// Switches to eager mode, unless a trace is in progress. A trace runs its stateful ops on each call, whereas in a
/// Graph nobody would fetch them.
ScopeGuard eager_unless_tracing();

// The optional libraries have their own copy of lib/io/support/files.cpp, which calls the next two.
#pragma GCC visibility push(default)

/// Throws if a trace is in progress. `instead` tells the user what to do.
void refuse_while_tracing(std::string_view caller, std::string_view instead = "call it outside the traced code");

/// Lets the current trace serve the call that made it, but throws if a later call would reuse it. A first call that
/// creates variables gets a trace of its own, so it can still load their initial values from a file.
void refuse_to_reuse_trace(std::string_view caller, std::string_view instead);

#pragma GCC visibility pop

/// Call it before setting a flag that traces depend on; `is_set` says whether the flag has the new value. Running a
/// trace does not set the flag, so the current trace is reused only while `is_set` holds. Throws if a branch or a loop
/// body would change the flag, because a body is traced whether or not it runs.
void guard_setter(std::string_view caller, const std::function<bool()>& is_set);

}  // namespace tapeflow
