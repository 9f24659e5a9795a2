// Assigning to a part of a variable.
#pragma once

#include "tapeflow/variable.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// Writes `value` over the positions from `start` on along one axis of the variable, whose other extents it must have.
/// `start` is a number, or an int32 or int64 tensor of one element that a traced function reads on each call. A slice
/// that does not lie within the variable is an error, and nothing is then written.
///
/// Like `Variable::assign`, it gives the variable's new value, and works in place unless a snapshot is alive. It then
/// takes time in the size of the slice alone.
Tensor assign_slice(const Variable& variable, const Tensor& value, const Operand& start, int64_t axis = 0);

}  // namespace tapeflow
#pragma GCC visibility pop
