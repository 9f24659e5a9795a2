// The property of `gather` that the backward pass needs to ask about.
#pragma once

#include "tapeflow/extend/op_call.hpp"

namespace tapeflow {

/// Whether the op is a gather along axis 0 whose gradient rule gives IndexedSlices. That also takes `params` with a
/// known shape and at least one element.
bool has_sparse_gradient(const Backward& b);

}  // namespace tapeflow
