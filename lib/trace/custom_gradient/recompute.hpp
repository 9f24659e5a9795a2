// A form of `recompute_grad` for the library's own solvers.
#pragma once

#include "lib/trace/graph_function.hpp"

namespace tapeflow {

/// `recompute_grad(body)(arguments)` in a graph, where the second run may take another path than the first.
/// See `call_to_recompute_on_any_path`.
Tensors recompute_on_any_path(const TensorFunction& body, const Tensors& arguments);

}  // namespace tapeflow
