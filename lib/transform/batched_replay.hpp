// The core of `vmap`: replaying a function that was traced for one example, with each op replaced by ops on a batch.
//
// The rules call ordinary ops. So the result runs eagerly, is recorded by tapes, or joins an outer trace, and the
// transforms compose without any editing of graphs.
#pragma once

#include "lib/trace/graph_function.hpp"
#include "lib/transform/batch.hpp"

namespace tapeflow {

/// `inputs` has a value for each feed. A result that depends on no batched input and no random draw is shared.
BatchedList replay_batched(const GraphFunction& function, const BatchedList& inputs, const Batch& batch);

/// Whether the function has stateful ops that cannot be batched, such as assignments and prints. They must happen once
/// for each example, in order.
bool has_ordered_effects(const GraphFunction& function);

/// Returns the stacked results of calling `function` on each example. The shared inputs are passed to it as they are.
Tensors map_over_batch(const TensorFunction& function, const BatchedList& inputs, const Batch& batch);

}  // namespace tapeflow
