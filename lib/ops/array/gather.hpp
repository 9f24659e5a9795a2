// Lets the backward pass ask whether a gather's gradient will be sparse.
#pragma once

#include "tapeflow/extend/op_call.hpp"

namespace tapeflow {

/// Whether the op is a gather whose gradient rule gives IndexedSlices. The gather must be along axis 0, and its
/// `params` must have a known shape and at least one element.
bool has_sparse_gradient(const Backward& b);

}  // namespace tapeflow
