// `tapeflow bench --sweep`: a few hundred products, each beside OpenBLAS.
#pragma once

#include "bench/kernels/cases.hpp"

namespace tapeflow::bench {

/// MxKxN, from thin and ragged products to large ones.
std::vector<Extents> sweep_shapes();

/// Prints a row for each product among the cases that has both contenders, and then a summary.
void run_sweep(const std::vector<Case>& cases, double seconds, double peak_flops);

}  // namespace tapeflow::bench
