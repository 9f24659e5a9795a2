#include "kernels/product/batch_loops.hpp"

#include <algorithm>

#include "kernels/product/batches.hpp"
#include "kernels/runtime/scratch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/product/batch_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/partial-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

// The vectors run along the rows of the result, and are no longer than a row. If they do not divide it, the last one
// overlaps the one before, which is cheaper than a partial vector.

// One product with a plain b. It is passed by value, so that the compiler knows that no store changes it.
struct Extents {
  int64_t m;
  int64_t n;
  int64_t k;
  int64_t a_row_stride;
  int64_t a_column_stride;
};

// A column times a row. This is bound by its stores, so it makes them in the order of their addresses.
template <class D, class T>
HWY_INLINE void multiply_outer(D d, Extents shape, const T* a, const T* b, T* c) {
  const int64_t last = shape.n - kLanesOf<D>;
  for (int64_t i = 0; i < shape.m; ++i) {
    const auto factor = hn::Set(d, a[i]);
    T* row = c + i * shape.n;
    // As in `gemm`, the sum starts from zero, so a product of -0 gives +0.
    const auto store_at = [&](int64_t j) HWY_ATTR {
      hn::StoreU(hn::MulAdd(factor, hn::LoadU(d, b + j), hn::Zero(d)), d, row + j);
    };
#pragma GCC unroll 4
    for (int64_t j = 0; j < last; j += kLanesOf<D>) store_at(j);
    store_at(last);
  }
}

// Computes kRows rows of the result, whose sums are independent and so hide each other's latency.
template <int kRows, class D, class T>
HWY_INLINE void multiply_rows(D d, Extents shape, const T* a, const T* b, T* c) {
  for (int64_t next = 0; next < shape.n; next += kLanesOf<D>) {
    const int64_t j = std::min(next, shape.n - kLanesOf<D>);
    hn::Vec<D> sums[kRows];
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) sums[r] = hn::Zero(d);

    for (int64_t p = 0; p < shape.k; ++p) {
      const auto b_values = hn::LoadU(d, b + p * shape.n + j);
      const T* a_column = a + p * shape.a_column_stride;
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) {
        sums[r] = hn::MulAdd(hn::Set(d, a_column[r * shape.a_row_stride]), b_values, sums[r]);
      }
    }

#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) hn::StoreU(sums[r], d, c + r * shape.n + j);
  }
}

template <class T>
HWY_INLINE void transpose_into(const T* matrix, int64_t rows, int64_t columns, T* transposed) {
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) transposed[j * rows + i] = matrix[i * columns + j];
  }
}

// Takes the rows in groups of kRows, of which the last may overlap the one before. The result has at least that many.
template <int kRows, class D, class T>
HWY_NOINLINE void multiply_in_groups(D d, Extents shape, bool transpose_b, ProductRun<T> run) {
  const Scratch<T> plain_b(transpose_b ? shape.k * shape.n : 0);
  for (int64_t product = 0; product < run.count; ++product) {
    const T* a = run.a + product * run.a_step;
    const T* b = run.b + product * run.b_step;
    T* c = run.c + product * shape.m * shape.n;
    if (transpose_b) {
      transpose_into(b, shape.n, shape.k, plain_b.data());
      b = plain_b.data();
    }
    for (int64_t next = 0; next < shape.m; next += kRows) {
      const int64_t i = std::min(next, shape.m - kRows);
      multiply_rows<kRows>(d, shape, a + i * shape.a_row_stride, b, c + i * shape.n);
    }
  }
}

template <class D, class T>
HWY_NOINLINE void multiply_outers(D d, Extents shape, ProductRun<T> run) {
  for (int64_t product = 0; product < run.count; ++product) {
    T* c = run.c + product * shape.m * shape.n;
    multiply_outer(d, shape, run.a + product * run.a_step, run.b + product * run.b_step, c);
  }
}

// Uses the longest vectors that fit in a row of the result, up to kWidth lanes.
template <class T, int64_t kWidth = kLanesOf<hn::ScalableTag<T>>>
void multiply_with_vectors(const Gemm& shape, const ProductRun<T>& run) {
  if constexpr (kWidth > 1) {
    if (shape.n < kWidth) {
      multiply_with_vectors<T, kWidth / 2>(shape, run);
      return;
    }
  }

  const hn::CappedTag<T, kWidth> d;
  const Extents extents = {.m = shape.m,
                           .n = shape.n,
                           .k = shape.k,
                           .a_row_stride = shape.transpose_a ? 1 : shape.k,
                           .a_column_stride = shape.transpose_a ? shape.m : 1};
  const bool transpose_b = shape.transpose_b && shape.n > 1;
  if (shape.k == 1) {
    multiply_outers(d, extents, run);
  } else if (shape.m >= 4) {
    multiply_in_groups<4>(d, extents, transpose_b, run);
  } else if (shape.m >= 2) {
    multiply_in_groups<2>(d, extents, transpose_b, run);
  } else {
    multiply_in_groups<1>(d, extents, transpose_b, run);
  }
}

void multiply_float_run(const Gemm& shape, const ProductRun<float>& run) { multiply_with_vectors(shape, run); }
void multiply_double_run(const Gemm& shape, const ProductRun<double>& run) { multiply_with_vectors(shape, run); }

}  // namespace
}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapeflow::kernels {

HWY_EXPORT(multiply_float_run);
HWY_EXPORT(multiply_double_run);

namespace {

void dispatch(const Gemm& shape, const ProductRun<float>& run) { HWY_DYNAMIC_DISPATCH(multiply_float_run)(shape, run); }

void dispatch(const Gemm& shape, const ProductRun<double>& run) {
  HWY_DYNAMIC_DISPATCH(multiply_double_run)(shape, run);
}

// A result of one row or one column has the same layout as its transpose, which is b^T a^T. That form is better if it
// has longer rows and reads its right operand in place, or if it need not transpose a matrix for just one row.
bool is_better_transposed(const Gemm& shape) {
  if (shape.n == 1) return shape.transpose_a || shape.k == 1;
  return shape.m == 1 && shape.transpose_b && shape.k > 1;
}

}  // namespace

template <class T>
void multiply_run(const Gemm& shape, const ProductRun<T>& run) {
  if (!is_better_transposed(shape)) {
    dispatch(shape, run);
    return;
  }
  const ProductRun<T> swapped = {
      .count = run.count, .a = run.b, .a_step = run.b_step, .b = run.a, .b_step = run.a_step, .c = run.c};
  dispatch(contiguous_gemm(shape.n, shape.m, shape.k, !shape.transpose_b, !shape.transpose_a), swapped);
}

template void multiply_run(const Gemm&, const ProductRun<float>&);
template void multiply_run(const Gemm&, const ProductRun<double>&);

}  // namespace tapeflow::kernels
#endif
