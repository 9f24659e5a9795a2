// A run-time check that a tensor has a given shape, for callers whose next op would silently broadcast a wrong one.
#pragma once

#include "tapeflow/tensor.hpp"

namespace tapeflow {

/// Returns `x`. If its shape or the int64 vector `dims` is unknown until the graph runs, the result also throws in any
/// run in which the two differ. Extents that are known now are for the caller to compare, with a better message.
Tensor require_shape_at_run_time(const Tensor& x, const Tensor& dims);

}  // namespace tapeflow
