// Checking the arguments of a traced function against its `FunctionOptions::input_shapes`.
#pragma once

#include <span>
#include <vector>

#include "lib/trace/routine.hpp"

namespace tapeflow {

/// Throws unless there is a tensor for each of the `shapes`, and it has that shape as far as its own is known.
void check_input_shapes(const Shapes& shapes, std::span<const Tensor> arguments);

/// The parameters to trace with: the dtypes of the arguments, with the declared shapes.
std::vector<TensorSpec> specs_with_shapes(const Shapes& shapes, std::span<const Tensor> arguments);

/// Calls `function` on the arguments. An extent that `shapes` fixes may be unknown in a symbolic argument. A node then
/// checks it when the graph runs, and the call's results and effects depend on that node.
Tensors call_with_shapes_ensured(const Shapes& shapes, std::span<const Tensor> arguments,
                                 const TensorFunction& function);

}  // namespace tapeflow
