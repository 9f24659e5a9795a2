// Reshaping, casting and broadcasting a tensor, stopping its gradient, and reading its shape as a tensor.
#pragma once

#include <string>

#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The options of an op whose only option is a name.
struct NameOptions {
  std::string name = {};  ///< The name of the op's node, in a graph.
};

/// Returns the same values as a new tensor, without a copy. Use it to give a name to a tensor in a graph.
Tensor identity(const Tensor& x, const NameOptions& options = {});

/// Returns the same values, which count as a constant for every gradient.
Tensor stop_gradient(const Tensor& x);

/// Converts the elements to another dtype. Floating-point values become integers by dropping the fraction, and anything
/// but zero becomes true. Gradients pass only between floating-point dtypes.
Tensor cast(const Tensor& x, DType dtype);

/// Returns the same elements in another shape, without a copy. One size may be -1, and is then inferred. Throws if the
/// number of elements would change.
Tensor reshape(const Tensor& x, const IntList& shape);

/// Inserts an axis of size 1, which becomes axis `axis` of the result. A negative axis counts from the end of the
/// result.
Tensor expand_dims(const Tensor& x, int64_t axis);

/// Repeats `x` to reach `shape`, by NumPy's rules: along missing leading axes, and along axes of size 1.
Tensor broadcast_to(const Tensor& x, const IntList& shape);

/// Returns the shape of `x` as an int32 or int64 vector. Unlike `Tensor::shape`, it works for sizes that are not known
/// until a graph runs.
Tensor shape(const Tensor& x, DType out_type = int32);
/// Returns the number of elements of `x` as an int32 or int64 scalar.
Tensor size(const Tensor& x, DType out_type = int32);
/// Returns the number of axes of `x` as an int32 scalar.
Tensor rank(const Tensor& x);

}  // namespace tapeflow
#pragma GCC visibility pop
