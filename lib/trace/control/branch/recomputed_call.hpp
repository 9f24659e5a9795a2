// Calling a traced function so that its gradient runs it again, in place of saving its values.
#pragma once

#include "lib/trace/graph_function.hpp"

namespace tapeflow {

/// The results of the function. Its second run takes the same path through loops and branches as its first.
Tensors call_to_recompute(const FunctionPointer& function, const Tensors& inputs);

/// The same for a function whose results hardly depend on its path, such as an adaptive solver that ends at a given
/// time. Its second run may take another path, which lets both runs be part of a small program.
Tensors call_to_recompute_on_any_path(const FunctionPointer& function, const Tensors& inputs);

}  // namespace tapeflow
