// Finding where a NaN or an infinity comes from.
//
// See docs/guide/debugging.md for examples.
#pragma once

#include <string>

#include "tapeflow/scope_guard.hpp"
#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// While the guard lives, an op of this thread throws if its result has a NaN, or has an infinity although no input has
/// one. That includes the ops of backward passes. Traced functions run op by op during that time. If the guard is
/// created in a trace or a Graph, it adds nodes that do the checks when the graph runs.
ScopeGuard check_numerics();

/// Returns `x`. Throws an Error that includes `message` if `x`, or later its gradient, holds a NaN or an infinity.
Tensor check_numerics(const Tensor& x, const std::string& message);

}  // namespace tapeflow
#pragma GCC visibility pop
