// The batching rules of the ops that hold functions: Branch, Loop and CustomGradient. Each batches those functions.
#pragma once

#include "lib/trace/control/branch/branch.hpp"
#include "lib/trace/control/loop/loop.hpp"
#include "lib/transform/batched_replay.hpp"

namespace tapeflow {

/// These give a value for each output of the op. One that is not used may be an empty handle.
BatchedList batch_branch(const Branch& branch, const BatchedList& inputs, const Flags& used_outputs,
                         const Batch& batch);
BatchedList batch_loop(const Loop& loop, const BatchedList& inputs, const Flags& used_outputs, const Batch& batch);
BatchedList batch_custom_gradient(const Node& node, const BatchedList& inputs, const Batch& batch);

// Where only some examples take a branch or an iteration, the whole batch runs it anyway. The next three functions keep
// the other examples from mattering. `takes` is a bool vector that says which examples take part.

/// The values, with those of each example that does not take part replaced by copies from one that does. At least one
/// must. The code then sees no value that a plain loop over the examples would not have passed to it. So it cannot
/// throw or loop for ever on such a value, or put a NaN into a gradient.
BatchedList with_stand_ins(const Tensor& takes, BatchedList values);

/// `chosen` for the examples that take part, and `other` for the rest. Both have the batch as their first axis.
Tensor select_examples(const Tensor& takes, const Tensor& chosen, const Tensor& other);

/// For a result that only some examples compute. If it is floating, the others get zeros, since it may be a term of a
/// gradient. Any other value stays as it is, because it may be a shape, which the examples must share.
Batched zeros_for_others(const Tensor& takes, const Batched& value, const Batch& batch);

/// Reshapes a batch of predicates, each of one element, to a bool vector.
Tensor as_flag_for_each_example(const Tensor& predicate, const Batch& batch);

}  // namespace tapeflow
