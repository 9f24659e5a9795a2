// Ops that hand a tensor's values on: as they are, in another shape, or in another dtype.
#pragma once

#include <string>

#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The options of an op that has none but a name.
struct NameOptions {
  std::string name = {};  ///< For the node, in a graph.
};

/// The same values as a new tensor, without a copy. It is the way to name a node.
Tensor identity(const Tensor& x, const NameOptions& options = {});

/// The same values, through which no gradient passes.
Tensor stop_gradient(const Tensor& x);

/// Converts the elements. Floats become integers by dropping the fraction, and anything but zero becomes true.
Tensor cast(const Tensor& x, DType dtype);

/// The same values in another shape, without a copy. One extent may be -1, to take what the others leave.
Tensor reshape(const Tensor& x, const IntList& shape);

/// Adds an axis of extent 1 at `axis`, counted from the end of the result if negative.
Tensor expand_dims(const Tensor& x, int64_t axis);

/// Repeats `x` along its missing axes, and those of extent 1, to reach `shape`.
Tensor broadcast_to(const Tensor& x, const IntList& shape);

/// The extents, the number of elements and the number of axes as tensors, which a graph can compute as it runs.
Tensor shape(const Tensor& x, DType out_type = int32);
Tensor size(const Tensor& x, DType out_type = int32);
Tensor rank(const Tensor& x);

}  // namespace tapeflow
#pragma GCC visibility pop
