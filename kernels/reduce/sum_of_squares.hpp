// The square of a norm, in one pass.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

/// Computed in double, so that the squares of float32 values neither overflow nor vanish.
double sum_of_squares(const float* values, int64_t count);
double sum_of_squares(const double* values, int64_t count);

}  // namespace tapeflow::kernels
