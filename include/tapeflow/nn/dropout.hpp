// Dropout as a function.
#pragma once

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// Sets each element to zero with probability `rate`, in [0, 1), and divides the others by 1 - `rate` to keep the mean.
/// This function always drops. The layer Dropout does so only in training mode.
Tensor dropout(const Tensor& x, double rate);

}  // namespace tapeflow::nn
#pragma GCC visibility pop
