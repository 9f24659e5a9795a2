// Ops that make constants, read shapes, or rearrange, join and cut tensors.
#pragma once

#include "lib/onnx/load/translation.hpp"

namespace tapeflow::onnx {

/// The value of a Constant node.
Tensor constant_of(Attributes& attributes);

/// `x` with axes of extent 1 at these positions of the result, or without the given axes of extent 1.
Value unsqueezed(const Value& x, const Integers& axes);
Value squeezed(const Value& x, const Integers& axes);

/// Joins values along an axis, or cuts a value into pieces of the given sizes.
Value concatenated(const Values& values, int64_t axis);
Values split_into(const Value& x, const Extents& sizes, int64_t axis);

}  // namespace tapeflow::onnx
