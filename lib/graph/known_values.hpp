// The values that a graph knows while it is built: those of constants, and of small integer tensors that follow from
// them. These hooks are exported for the optional libraries.
#pragma once

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// A concrete tensor with the values of `symbolic`, or an empty handle if its graph does not know them.
Tensor values_if_known(const Tensor& symbolic);

/// Like `values_if_known`, for values that decide which nodes are made. A Session then refuses to feed others.
Tensor specialize_if_known(const Tensor& symbolic);

}  // namespace tapeflow
#pragma GCC visibility pop
