// Finding where a NaN or an infinity comes from.
#pragma once

#include <string>

#include "tapeflow/scope_guard.hpp"
#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// While the guard lives, an op of this thread throws if it gives a NaN, or an infinity where no input has one, in
/// backward passes too. Traced functions run op by op meanwhile. Opened in a trace or a Graph, it adds checking nodes.
ScopeGuard check_numerics();

/// `x`, unless it or the gradient that comes back to it holds a NaN or an infinity: that throws, with `message`.
Tensor check_numerics(const Tensor& x, const std::string& message);

}  // namespace tapeflow
#pragma GCC visibility pop
