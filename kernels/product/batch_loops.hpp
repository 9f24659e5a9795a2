// Loops over many products that are too small, or too shallow, to pay for a call of `gemm` each.
#pragma once

#include <cstdint>

#include "kernels/product/gemm.hpp"

namespace tapeflow::kernels {

/// Products of contiguous matrices whose operands are evenly spaced, and whose results lie one after the other.
template <class T>
struct ProductRun {
  int64_t count;
  const T* a;
  int64_t a_step;  // In values, from one product to the next. It is 0 for a matrix that all products share.
  const T* b;
  int64_t b_step;
  T* c;
};

/// For float and double, on one thread. All three extents must be positive.
template <class T>
void multiply_run(const Gemm& shape, const ProductRun<T>& run);

}  // namespace tapeflow::kernels
