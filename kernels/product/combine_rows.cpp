// A row that is no multiple of a vector ends with a whole vector that overlaps the one before it, and a row that is
// shorter than a vector is read with narrower vectors. So no load is partial.
#include "kernels/product/in_place_products.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/product/combine_rows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/partial-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

// Eight sums in flight keep two FMA units busy.
constexpr int kSumsInFlight = 8;

// Some rows and columns of a `combine_rows`, whose sums stay in registers.
template <class T>
struct Panel {
  StoredMatrix<T> matrix;
  const T* weights;
  int64_t weight_stride;
  T* out;
  bool accumulate;  // `out` holds the sum of other rows.
};

// Combines the rows of a panel that is V vectors wide. A narrow panel has several sets of sums, which take turns.
template <class D, int V, class T>
HWY_NOINLINE void combine_vectors(const Panel<T>& panel) {
  constexpr int kSets = kSumsInFlight / V;
  const D d;
  const int64_t rows = panel.matrix.rows;
  const int64_t last = panel.matrix.columns - kLanesOf<D>;
  const auto start_of = [last](int v) { return v + 1 < V ? v * kLanesOf<D> : last; };

  hn::Vec<D> sums[kSets * V];
#pragma GCC unroll 8
  for (int i = 0; i < kSets * V; ++i) sums[i] = hn::Zero(d);

  const auto add_row = [&](int64_t row, int set) HWY_ATTR {
    const auto weight = hn::Set(d, panel.weights[row * panel.weight_stride]);
    const T* from = panel.matrix.values + row * panel.matrix.stride;
#pragma GCC unroll 8
    for (int v = 0; v < V; ++v) {
      sums[set * V + v] = hn::MulAdd(weight, hn::LoadU(d, from + start_of(v)), sums[set * V + v]);
    }
  };
  int64_t row = 0;
  for (; row + kSets <= rows; row += kSets) {
#pragma GCC unroll 8
    for (int set = 0; set < kSets; ++set) add_row(row + set, set);
  }
  for (; row < rows; ++row) add_row(row, 0);

#pragma GCC unroll 8
  for (int i = V; i < kSets * V; ++i) sums[i % V] = hn::Add(sums[i % V], sums[i]);

  // The last two vectors may overlap, so all are loaded before any is stored.
  T* const out = panel.out;
  if (panel.accumulate) {
#pragma GCC unroll 8
    for (int v = 0; v < V; ++v) sums[v] = hn::Add(sums[v], hn::LoadU(d, out + start_of(v)));
  }
#pragma GCC unroll 8
  for (int v = 0; v < V; ++v) hn::StoreU(sums[v], d, out + start_of(v));
}

// Chooses the widest vectors that fit in the panel, and the fewest of them that cover it.
template <class T, class D = hn::ScalableTag<T>, int V = kSumsInFlight>
HWY_INLINE void combine_panel(const Panel<T>& panel) {
  if constexpr (V > 1) {
    if (panel.matrix.columns <= (V - 1) * kLanesOf<D>) {
      combine_panel<T, D, V - 1>(panel);
      return;
    }
  } else if constexpr (kLanesOf<D> > 1) {
    if (panel.matrix.columns < kLanesOf<D>) {
      combine_panel<T, hn::Half<D>, 2>(panel);
      return;
    }
  }
  combine_vectors<D, V>(panel);
}

template <class T>
void combine_all_rows(const StoredMatrix<T>& matrix, const T* weights, int64_t weight_stride, T* out) {
  constexpr int64_t kPanelColumns = kSumsInFlight * kLanesOf<hn::ScalableTag<T>>;

  // Summing in runs of rows keeps the rounding error small. Each long row is also a stream that the CPU's prefetcher
  // must follow, and it can follow only a few.
  constexpr int64_t kLongRowBytes = 1024;
  const bool has_long_rows = matrix.columns * int64_t{sizeof(T)} >= kLongRowBytes;
  const int64_t run_rows = has_long_rows ? 16 : 256;

  // The rows are taken last to first. This product often follows dot products with the same matrix, as its gradient
  // does, and then finds the last rows still in the cache.
  for (int64_t row = matrix.rows - 1; row >= 0; row -= run_rows) {
    for (int64_t column = 0; column < matrix.columns; column += kPanelColumns) {
      combine_panel<T>({.matrix = {.values = matrix.values + row * matrix.stride + column,
                                   .rows = std::min(run_rows, row + 1),
                                   .columns = std::min(kPanelColumns, matrix.columns - column),
                                   .stride = -matrix.stride},
                        .weights = weights + row * weight_stride,
                        .weight_stride = -weight_stride,
                        .out = out + column,
                        .accumulate = row < matrix.rows - 1});
    }
  }
}

void float_combine_rows(const StoredMatrix<float>& matrix, const float* weights, int64_t weight_stride, float* out) {
  combine_all_rows(matrix, weights, weight_stride, out);
}
void double_combine_rows(const StoredMatrix<double>& matrix, const double* weights, int64_t weight_stride,
                         double* out) {
  combine_all_rows(matrix, weights, weight_stride, out);
}

}  // namespace
}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapeflow::kernels {

HWY_EXPORT(float_combine_rows);
HWY_EXPORT(double_combine_rows);

template <>
void combine_rows(const StoredMatrix<float>& matrix, const float* weights, int64_t weight_stride, float* out) {
  HWY_DYNAMIC_DISPATCH(float_combine_rows)(matrix, weights, weight_stride, out);
}

template <>
void combine_rows(const StoredMatrix<double>& matrix, const double* weights, int64_t weight_stride, double* out) {
  HWY_DYNAMIC_DISPATCH(double_combine_rows)(matrix, weights, weight_stride, out);
}

}  // namespace tapeflow::kernels
#endif
