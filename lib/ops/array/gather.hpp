// What the backward pass must know of gathering.
#pragma once

#include "tapeflow/extend/op_call.hpp"

namespace tapeflow {

/// Whether the op gathered whole rows, so that its gradient is IndexedSlices.
bool has_sparse_gradient(const Backward& b);

}  // namespace tapeflow
