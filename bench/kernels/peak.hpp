// What this machine can do at best, measured with the instruction set that the library uses.
#pragma once

#include "bench/kernels/cases.hpp"

namespace tapeflow::bench {

/// Floating-point operations a second, in multiply-adds that never leave the registers.
double peak_flops(DType dtype, int threads);

/// Bytes a second of a bare loop over such arrays, which so stay in whichever cache holds them.
double peak_bandwidth(const Traffic& traffic, int threads);

}  // namespace tapeflow::bench
