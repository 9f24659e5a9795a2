// Assigning to a part of a variable.
#pragma once

#include "tapeflow/variable.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// Writes `value` into the variable along `axis`, from position `start` on, and returns the variable's new value. In
/// NumPy's terms, for axis 0, that is `variable[start : start + len(value)] = value`. Along all other axes `value` must
/// have the sizes of the variable.
///
/// `start` is a number, or an int32 or int64 tensor of one element, which a traced function reads on each call. Throws,
/// and writes nothing, if the slice does not lie within the variable.
///
/// Like `Variable::assign`, it works in place unless a snapshot is alive. Its time then depends only on the size of the
/// slice.
Tensor assign_slice(const Variable& variable, const Tensor& value, const Operand& start, int64_t axis = 0);

}  // namespace tapeflow
#pragma GCC visibility pop
