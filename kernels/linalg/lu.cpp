// A blocked elimination, with most of its arithmetic in `gemm`. OpenBLAS's own would need transposed copies and a lock,
// and multiplies by the reciprocals of the pivots, which overflow for denormals.
#include "kernels/linalg/lu.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/product/gemm.hpp"
#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {
namespace {

constexpr int64_t kPanelWidth = 32;

template <class T>
void subtract_multiple(T factor, const T* from, int64_t count, T* to) {
#pragma omp simd
  for (int64_t j = 0; j < count; ++j) to[j] -= factor * from[j];
}

// Eliminates within the columns [first, end), but swaps whole rows.
template <class T, class Index>
void factor_panel(int64_t n, int64_t first, int64_t end, T* lu, Index* source_rows) {
  for (int64_t k = first; k < end; ++k) {
    int64_t best = k;
    for (int64_t i = k + 1; i < n; ++i) {
      if (std::abs(lu[i * n + k]) > std::abs(lu[best * n + k])) best = i;
    }
    T* const pivot_row = lu + k * n;
    if (best != k) {
      std::swap_ranges(pivot_row, pivot_row + n, lu + best * n);
      std::swap(source_rows[k], source_rows[best]);
    }

    for (int64_t i = k + 1; i < n; ++i) {
      T* const row = lu + i * n;
      row[k] = pivot_row[k] == 0 ? 0 : row[k] / pivot_row[k];  // Below a zero pivot there are only zeros.
      subtract_multiple(row[k], pivot_row + k + 1, end - k - 1, row + k + 1);
    }
  }
}

// Applies the panel's row operations to the columns on its right.
template <class T>
void update_after_panel(int64_t n, int64_t first, int64_t end, T* lu) {
  const int64_t width = end - first;
  const int64_t rest = n - end;
  for (int64_t i = first + 1; i < end; ++i) {
    for (int64_t k = first; k < i; ++k) subtract_multiple(lu[i * n + k], lu + k * n + end, rest, lu + i * n + end);
  }

  // `gemm` can only add its product, so it gets the negated multipliers.
  const Scratch<T> negated(rest * width);
  for (int64_t i = 0; i < rest; ++i) {
    for (int64_t k = 0; k < width; ++k) negated[i * width + k] = -lu[(end + i) * n + first + k];
  }
  const Gemm shape = {.m = rest,
                      .n = rest,
                      .k = width,
                      .transpose_a = false,
                      .transpose_b = false,
                      .a_stride = width,
                      .b_stride = n,
                      .c_stride = n};
  T* const corner = lu + end * n + end;
  gemm<T>(shape, negated.data(), lu + first * n + end, corner, {.addend = corner, .addend_stride = n});
}

template <class T, class Index>
void factor_one(int64_t n, const T* a, T* lu, Index* source_rows) {
  std::iota(source_rows, source_rows + n, Index{0});
  if (!all_finite(a, n * n)) {
    std::fill_n(lu, n * n, std::numeric_limits<T>::quiet_NaN());
    return;
  }

  std::copy_n(a, n * n, lu);
  for (int64_t first = 0; first < n; first += kPanelWidth) {
    const int64_t end = std::min(first + kPanelWidth, n);
    factor_panel(n, first, end, lu, source_rows);
    if (end < n) update_after_panel(n, first, end, lu);
  }
}

}  // namespace

template <class T, class Index>
void factor_lu(const Matrices& shape, const T* a, T* lu, Index* source_rows) {
  constexpr int64_t kCostOfCall = 128;
  const int64_t n = shape.rows;
  parallel_for(shape.count, kCostOfCall + n * n * n, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) factor_one(n, a + i * n * n, lu + i * n * n, source_rows + i * n);
  });
}

template void factor_lu(const Matrices&, const float*, float*, int32_t*);
template void factor_lu(const Matrices&, const float*, float*, int64_t*);
template void factor_lu(const Matrices&, const double*, double*, int32_t*);
template void factor_lu(const Matrices&, const double*, double*, int64_t*);

}  // namespace tapeflow::kernels
