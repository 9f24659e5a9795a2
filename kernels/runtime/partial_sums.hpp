// A sum of arrays to which several threads contribute.
#pragma once

#include <cstdint>

#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {

/// Splits [0, items) into `parts` ranges. `body(begin, end, sum)` writes the `size` values that its range sums to, and
/// `total` receives the sum of those, added in a fixed order.
template <class T, class Body>
void sum_in_parts(int parts, int64_t items, T* total, int64_t size, const Body& body) {
  const int64_t stride = (size + 15) & -16;  // No two threads write to one cache line.
  const Scratch<T> others((parts - 1) * stride);
  parallel_parts(parts, [&](int part) {
    body(items * part / parts, items * (part + 1) / parts, part == 0 ? total : others.data() + (part - 1) * stride);
  });
  parallel_for(size, parts - 1, [&](int64_t begin, int64_t end) {
    for (int part = 1; part < parts; ++part) {
      const T* sum = others.data() + (part - 1) * stride;
#pragma omp simd
      for (int64_t i = begin; i < end; ++i) total[i] += sum[i];
    }
  });
}

}  // namespace tapeflow::kernels
