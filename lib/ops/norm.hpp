// Norms, as other ops use them.
#pragma once

#include "tapeflow/reduction.hpp"

namespace tapeflow {

/// sqrt(mean(square(x))), even where the squares are out of range. Its gradient at zero is zero.
Tensor root_mean_square(const Tensor& x, const Axes& axes, const ReduceOptions& options);

}  // namespace tapeflow
