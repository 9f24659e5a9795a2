// What the batching rules of several families share. A rule is given the batch as the first axis of each batched input,
// and gives it as the first axis of each output.
#pragma once

#include "tapeflow/extend/op_call.hpp"

namespace tapeflow {

/// The int64 vector of `extent`, an int64 scalar, followed by the integer vector `dims`. It is concrete if both are.
Tensor dims_after(const Tensor& extent, const Tensor& dims);

/// The same for a number, as when an input with an entry for each axis needs one for the batch.
Tensor entries_after(int64_t first, const Tensor& entries);

/// `x`, of which a graph then knows every extent that `shape` has. The caller vouches for those extents.
Tensor with_known_shape(const Tensor& x, const Shape& shape);

/// An input that broadcasts against a batch of examples of the given rank. If it is batched, axes of extent 1 are
/// inserted after its first.
Tensor aligned_input(const BatchedCall& call, int input, int example_rank);

/// Where some axes of an example of the given rank lie in a batch. The result has the dtype and shape of `axes`, and is
/// concrete if that is. An axis that is out of range stays so, and never names the batch.
Tensor axes_in_batch(const Tensor& axes, int example_rank);

/// The same for an attribute, which the shape rule has already checked.
constexpr int64_t axis_in_batch(int64_t axis) { return axis < 0 ? axis : axis + 1; }

/// Whether every input can take a batch axis. A shared one may have the highest rank already.
bool has_room_for_batch(const BatchedCall& call);

/// The call's inputs as they are.
Tensors given_inputs(const BatchedCall& call);

/// Runs the call's op, with its attributes, on other inputs.
Tensors run_on(const BatchedCall& call, const Tensors& inputs);

/// The rule of an elementwise op whose inputs broadcast.
Tensors batch_by_broadcasting(const BatchedCall& call);

/// The rule that Trait::maps_leading_axes stands for: it runs the op on all inputs with the batch as their first axis.
Tensors batch_as_leading_axis(const BatchedCall& call);

/// The rule of an op whose other inputs broadcast to its first, which has the shape of the output.
Tensors batch_by_broadcasting_to_first(const BatchedCall& call);

/// The rule of an op that takes the inputs as they are, batched or not.
Tensors batch_unchanged(const BatchedCall& call);

/// Like `batch_as_leading_axis`, except that one input holds an axis, or a list of axes, of the others.
Tensors batch_along_axes(const BatchedCall& call, int axes_input);

/// That as a rule. A negative position counts from the last input.
template <int kAxesInput>
Tensors batch_with_axes_at(const BatchedCall& call) {
  return batch_along_axes(call, kAxesInput < 0 ? call.num_inputs() + kAxesInput : kAxesInput);
}

}  // namespace tapeflow
