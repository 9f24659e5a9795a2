// A sum of arrays to which several threads contribute.
#pragma once

#include <cstdint>

#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {

/// A parallel reduction into the `size` values of `total`. Splits [0, items) into `parts` ranges, and calls
/// `body(begin, end, sum)` for each, which must write that range's sum to the uninitialised array `sum`. These partial
/// sums are then added in a fixed order, so the result does not depend on timing.
template <class T, class Body>
void sum_in_parts(int parts, int64_t items, T* total, int64_t size, const Body& body) {
  // The first part sums straight into `total`. The other sums are padded, so that no two threads share a cache line.
  constexpr int64_t kAlignment = 16;  // A cache line of floats.
  const int64_t stride = (size + kAlignment - 1) & -kAlignment;
  const Scratch<T> later_sums((parts - 1) * stride);
  const auto later_sum = [&](int part) { return later_sums.data() + (part - 1) * stride; };

  parallel_parts(parts, [&](int part) {
    T* sum = part == 0 ? total : later_sum(part);
    body(start_of_part(items, part, parts), start_of_part(items, part + 1, parts), sum);
  });

  parallel_for(size, /*cost=*/parts - 1, [&](int64_t begin, int64_t end) {
    for (int part = 1; part < parts; ++part) {
      const T* sum = later_sum(part);
#pragma omp simd
      for (int64_t i = begin; i < end; ++i) total[i] += sum[i];
    }
  });
}

}  // namespace tapeflow::kernels
