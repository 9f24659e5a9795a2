// Merging and splitting axes. Above all this folds the batch of `vmap` into another axis, so that an op which treats
// the positions along that axis separately can run once for all examples.
//
// An extent is an int64 scalar here, which is concrete unless a graph does not know it. No reshape infers an extent
// from a -1, since that fails for an empty batch.
#pragma once

#include "tapeflow/extend/op_call.hpp"

namespace tapeflow {

/// An extent as a number, which is Shape::kUnknown if it is symbolic.
int64_t known_extent(const Tensor& extent);

/// The extents of the axes of `x` from `begin` up to `end`, or to the last.
Tensors extents_between(const Tensor& x, int begin, int end = Shape::kMaxRank);

/// The product of some extents, which is concrete if they all are.
Tensor product_of_extents(const Tensors& extents);

/// Some extents as an int64 vector, which is concrete if they all are.
Tensor dims_from_extents(const Tensors& extents);

/// Reshapes `x`. A graph knows those extents of the result that are concrete.
Tensor reshape_to_extents(const Tensor& x, const Tensors& extents);

/// Joins the axes from `begin` up to `end` into one, or replaces one axis by several. Neither costs a copy.
Tensor merge_axes(const Tensor& x, int begin, int end);
Tensor split_axis(const Tensor& x, int axis, const Tensors& extents);

/// Concatenates the examples of a batch along one of their axes. A negative axis counts from the end.
Tensor fold_batch(const Tensor& batch, int axis);

/// The inverse of `fold_batch`, for examples that each have `extent` along that axis.
Tensor unfold_batch(const BatchedCall& call, const Tensor& folded, int axis, const Tensor& extent);

/// A batch of empty vectors, which stand for an output that an op does not compute.
Tensor empty_vectors(const BatchedCall& call, DType dtype);

}  // namespace tapeflow
