// The sum of the squares of a whole array, in one pass on the calling thread.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

/// Computed in double, so that the squares of float32 values neither overflow nor underflow.
double sum_of_squares(const float* values, int64_t count);
double sum_of_squares(const double* values, int64_t count);

}  // namespace tapeflow::kernels
