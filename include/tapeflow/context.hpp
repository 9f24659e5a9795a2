// Pausing all tapes, and running ops eagerly inside a trace.
#pragma once

#include "tapeflow/scope_guard.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// Whether this thread's ops run at once. It is false while a function is traced or a Graph is built, when ops add
/// nodes instead.
bool executing_eagerly();

/// While the guard lives, this thread's ops run at once, even inside a trace or a Graph, and the open tapes do not
/// record them. In a traced function such code runs only during tracing.
ScopeGuard init_scope();

/// While the guard lives, the tapes that are open on this thread record nothing. A tape that is opened inside the scope
/// records as usual.
ScopeGuard stop_recording();

}  // namespace tapeflow
#pragma GCC visibility pop
