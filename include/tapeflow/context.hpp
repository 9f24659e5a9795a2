// Whether this thread's ops run eagerly, and whether its tapes record them.
#pragma once

#include "tapeflow/scope_guard.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// Whether ops run at once, rather than add nodes to a graph or a trace.
bool executing_eagerly();

/// Makes ops run at once, even inside a graph or a trace, and hides them from the tapes that are open.
ScopeGuard init_scope();

/// Pauses every tape that is open. A tape opened inside the scope records as usual.
ScopeGuard stop_recording();

}  // namespace tapeflow
#pragma GCC visibility pop
