// What this machine can do at best, measured with the instruction set that the library uses.
#pragma once

#include "bench/kernels/cases.hpp"

namespace tapeflow::bench {

/// Floating-point operations a second, in multiply-adds that never leave the registers.
double peak_flops(DType dtype, int threads);

/// Bytes a second of a bare loop with this traffic. Its arrays are the size of the op's, so they fit in the same cache.
double peak_bandwidth(const Traffic& traffic, int threads);

}  // namespace tapeflow::bench
