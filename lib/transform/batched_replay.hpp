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

/// A function that was traced for one example, and the value of each of its feeds.
struct ExampleTrace {
  std::shared_ptr<const GraphFunction> function;
  BatchedList inputs;
};

/// Traces `function` on one example of `inputs`. The shared inputs are passed to it as they are.
ExampleTrace trace_for_example(const TensorFunction& function, const BatchedList& inputs);

/// Traces `function` for one example, and replays it on the batch.
BatchedList call_batched(const TensorFunction& function, const BatchedList& inputs, const Batch& batch);

/// Runs `function` for one example after the other, in a loop, and stacks its results.
Tensors run_in_loop(const TensorFunction& function, const BatchedList& inputs, const Batch& batch);

}  // namespace tapeflow
