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

/// The values with those of the other examples replaced by copies from an example that takes part, of which there must
/// be one. So the code meets no value that the plain loop would not have given it: it cannot fail or loop for ever on
/// one, nor put a NaN into a gradient.
BatchedList with_stand_ins(const Tensor& takes, BatchedList values);

/// `chosen` for the examples that take part, and `other` for the rest. Both have the batch as their first axis.
Tensor select_examples(const Tensor& takes, const Tensor& chosen, const Tensor& other);

/// For a value that the other examples do not give: zeros for them if it is floating, since it may be a term of a
/// gradient. Any other value stays as it is, because it may be a shape, which the examples must share.
Batched zeros_for_others(const Tensor& takes, const Batched& value, const Batch& batch);

/// Reshapes a batch of predicates, each of one element, to a bool vector.
Tensor as_flag_for_each_example(const Tensor& predicate, const Batch& batch);

}  // namespace tapeflow
