// Library state that lives outside variables. Code that uses it runs only while it is traced, not on each call.
#pragma once

#include <functional>
#include <string_view>

#include "tapeflow/scope_guard.hpp"

namespace tapeflow {

/// Whether ops go into the trace of a function, a branch or a loop body, as opposed to a Graph or running at once.
bool is_tracing();

/// Makes ops run at once under a Graph, where nobody would run their nodes. A trace keeps them, to run on each call.
ScopeGuard eager_unless_tracing();

// tapeflow-graphdef has its own copy of lib/io/support/files.cpp, which calls the next two.
#pragma GCC visibility push(default)

/// Throws while tracing. `instead` says what to write.
void refuse_while_tracing(std::string_view caller, std::string_view instead = "call it outside the traced code");

/// Lets the trace serve the call that makes it, and throws when a later call would use it. A first call that makes
/// variables has a trace of its own, so it may still read their initial values from a file.
void refuse_to_reuse_trace(std::string_view caller, std::string_view instead);

#pragma GCC visibility pop

/// Call it before setting a flag that traces depend on. The trace is then used only while `is_set` holds, since running
/// it sets nothing. Throws if a branch or loop body would change the flag, since that is traced whether or not it runs.
void guard_setter(std::string_view caller, const std::function<bool()>& is_set);

}  // namespace tapeflow
