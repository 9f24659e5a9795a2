// What the batching rules of several families share. A rule is given the batch as the first axis of each batched input,
// and gives it as the first axis of each output.
#pragma once

#include "tapeflow/extend/op_call.hpp"

namespace tapeflow {

/// The int64 vector of `extent`, an int64 scalar, followed by the integer vector `dims`. It is concrete if both are.
Tensor dims_after(const Tensor& extent, const Tensor& dims);

/// `x`, of which a graph then knows every extent that `shape` has. The caller vouches for those extents.
Tensor with_known_shape(const Tensor& x, const Shape& shape);

/// An input that broadcasts against a batch of examples of the given rank. If it is batched, axes of extent 1 are
/// inserted after its first.
Tensor aligned_input(const BatchedCall& call, int input, int example_rank);

/// The rule of an elementwise op whose inputs broadcast.
Tensors batch_by_broadcasting(const BatchedCall& call);

/// The rule that Trait::maps_leading_axes stands for: it runs the op on all inputs with the batch as their first axis.
Tensors batch_as_leading_axis(const BatchedCall& call);

}  // namespace tapeflow
