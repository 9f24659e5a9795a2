// Keeping an op from broadcasting what must have equal shapes.
#pragma once

#include "tapeflow/tensor.hpp"

namespace tapeflow {

/// `x`, which a graph refuses when it runs unless it has the extents `dims`. The caller checks what is known already.
Tensor checked_when_run(const Tensor& x, const Tensor& dims);

}  // namespace tapeflow
