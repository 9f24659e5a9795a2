// Ops that pass a tensor's values on: unchanged, in another shape, or in another dtype. Also the ops that read a shape.
#pragma once

#include <string>

#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The options of an op whose only option is a name.
struct NameOptions {
  std::string name = {};  ///< The name of the op's node, in a graph.
};

/// The same values as a new tensor, without a copy. Use it to give a name to a tensor in a graph.
Tensor identity(const Tensor& x, const NameOptions& options = {});

/// The same values, through which no gradient passes.
Tensor stop_gradient(const Tensor& x);

/// Converts the elements. Floats become integers by dropping the fraction, and anything but zero becomes true.
Tensor cast(const Tensor& x, DType dtype);

/// The same values in another shape, without a copy. One extent may be -1, and is then inferred.
Tensor reshape(const Tensor& x, const IntList& shape);

/// Adds an axis of extent 1 at `axis`, counted from the end of the result if negative.
Tensor expand_dims(const Tensor& x, int64_t axis);

/// Repeats `x` along its missing axes, and those of extent 1, to reach `shape`.
Tensor broadcast_to(const Tensor& x, const IntList& shape);

/// The extents, the number of elements and the number of axes, as tensors. A graph can compute them at run time.
Tensor shape(const Tensor& x, DType out_type = int32);
Tensor size(const Tensor& x, DType out_type = int32);
Tensor rank(const Tensor& x);

}  // namespace tapeflow
#pragma GCC visibility pop
