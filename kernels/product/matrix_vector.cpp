// A row that is no multiple of a vector ends with a whole vector that overlaps the one before it, and a row that is
// shorter than a vector is read with narrower vectors. So no load is partial.
#include "kernels/product/matrix_vector.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/product/matrix_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/partial-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

// Functions that the scalar target lacks, such as InterleaveUpper, are found by argument-dependent lookup.

// Shuffles are cheap only within a block of 128 bits, which has this many lanes.
template <class T>
constexpr int64_t kBlockLanes = 16 / sizeof(T);

// Adds up the 128-bit blocks of a vector, and stores that one block.
template <class D>
HWY_INLINE void store_sum_of_blocks(hn::Vec<D> value, D d, hn::TFromD<D>* to) {
  if constexpr (kLanesOf<D> <= kBlockLanes<hn::TFromD<D>>) {
    hn::StoreU(value, d, to);
  } else {
    const hn::Half<D> half;
    store_sum_of_blocks(hn::Add(LowerHalf(half, value), UpperHalf(half, value)), half, to);
  }
}

// In each block, adds the upper half of the lanes to the lower half, and interleaves these sums of the two vectors.
template <class D>
HWY_INLINE hn::Vec<D> fold_pair(D d, hn::Vec<D> first, hn::Vec<D> second) {
  return hn::Add(InterleaveLower(d, first, second), InterleaveUpper(d, first, second));
}

constexpr int kDotsAtOnce = 4;

// Sets totals[r] to the sum of the lanes of sums[r]. Summing four vectors together takes under half the shuffles.
template <class D>
HWY_INLINE void store_sums_of_lanes(const hn::Vec<D> (&sums)[kDotsAtOnce], D d, hn::TFromD<D>* totals) {
  using T = hn::TFromD<D>;
  if constexpr (kLanesOf<D> < kBlockLanes<T>) {
#pragma GCC unroll 4
    for (int r = 0; r < kDotsAtOnce; ++r) totals[r] = hn::GetLane(hn::SumOfLanes(d, sums[r]));
  } else if constexpr (kBlockLanes<T> == 2) {
    store_sum_of_blocks(fold_pair(d, sums[0], sums[1]), d, totals);
    store_sum_of_blocks(fold_pair(d, sums[2], sums[3]), d, totals + 2);
  } else {
    static_assert(kBlockLanes<T> == 4, "a narrower element type needs more rounds of folding");
    store_sum_of_blocks(fold_pair(d, fold_pair(d, sums[0], sums[2]), fold_pair(d, sums[1], sums[3])), d, totals);
  }
}

// Adds the products of the vectors that start in [begin, end) to the sums of the rows.
template <class D, class T>
HWY_INLINE void add_products(const T* const (&row)[kDotsAtOnce], const T* vector, int64_t begin, int64_t end, D d,
                             hn::Vec<D> (&sums)[kDotsAtOnce]) {
  for (int64_t j = begin; j < end; j += kLanesOf<D>) {
    const auto factor = hn::LoadU(d, vector + j);
#pragma GCC unroll 4
    for (int r = 0; r < kDotsAtOnce; ++r) sums[r] = hn::MulAdd(factor, hn::LoadU(d, row[r] + j), sums[r]);
  }
}

// Summing a long row in runs of this many vectors keeps its rounding error small.
constexpr int64_t kRunVectors = 1024;

// The dot products of `vector` with rows of at least one vector of `D`. `kLong` says that they need several runs.
template <bool kLong, class D, class T>
HWY_INLINE void dot_some_rows(const T* const (&row)[kDotsAtOnce], const T* vector, int64_t columns, D d, T* totals) {
  constexpr int64_t kLanes = kLanesOf<D>;
  const int64_t last = columns - kLanes;
  hn::Vec<D> sums[kDotsAtOnce] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  if constexpr (kLong) {
    for (int64_t begin = 0; begin < last; begin += kRunVectors * kLanes) {
      hn::Vec<D> run[kDotsAtOnce] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
      add_products(row, vector, begin, std::min(last, begin + kRunVectors * kLanes), d, run);
#pragma GCC unroll 4
      for (int r = 0; r < kDotsAtOnce; ++r) sums[r] = hn::Add(sums[r], run[r]);
    }
  } else {
    add_products(row, vector, 0, last, d, sums);
  }

  // In the last vector, the lanes that overlap are zeroed in both factors, since zero times infinity would be NaN.
  const auto overlaps = hn::FirstN(d, static_cast<size_t>(-columns & (kLanes - 1)));
  const auto factor = hn::IfThenZeroElse(overlaps, hn::LoadU(d, vector + last));
#pragma GCC unroll 4
  for (int r = 0; r < kDotsAtOnce; ++r) {
    sums[r] = hn::MulAdd(factor, hn::IfThenZeroElse(overlaps, hn::LoadU(d, row[r] + last)), sums[r]);
  }
  store_sums_of_lanes(sums, d, totals);
}

template <bool kLong, class D, class T>
HWY_NOINLINE void dot_all_rows(const StoredMatrix<T>& matrix, const T* HWY_RESTRICT vector, T* HWY_RESTRICT out,
                               int64_t out_stride) {
  const int64_t rows = matrix.rows;
  const int64_t columns = matrix.columns;
  const int64_t stride = matrix.stride;
  const T* from = matrix.values;
  int64_t first = 0;
  for (; out_stride == 1 && first + kDotsAtOnce <= rows; first += kDotsAtOnce) {
    const T* const row = from + first * stride;
    dot_some_rows<kLong>({row, row + stride, row + 2 * stride, row + 3 * stride}, vector, columns, D(), out + first);
  }

  // Past the end of the matrix the last row is repeated, so that every row is summed in the same order.
  const auto row_at = [&](int64_t i) { return from + std::min(i, rows - 1) * stride; };
  for (; first < rows; first += kDotsAtOnce) {
    T totals[kDotsAtOnce];
    dot_some_rows<kLong>({row_at(first), row_at(first + 1), row_at(first + 2), row_at(first + 3)}, vector, columns, D(),
                         totals);
#pragma GCC unroll 4
    for (int r = 0; r < kDotsAtOnce; ++r) {
      if (first + r < rows) out[(first + r) * out_stride] = totals[r];
    }
  }
}

// Chooses the widest vectors that fit in a row.
template <class D, class T>
HWY_INLINE void dot_short_rows(const StoredMatrix<T>& matrix, const T* vector, T* out, int64_t out_stride) {
  if constexpr (kLanesOf<D> > 1) {
    if (matrix.columns < kLanesOf<D>) {
      dot_short_rows<hn::Half<D>>(matrix, vector, out, out_stride);
      return;
    }
  }
  dot_all_rows</*kLong=*/false, D>(matrix, vector, out, out_stride);
}

template <class T>
void dot_rows(const StoredMatrix<T>& matrix, const T* vector, T* out, int64_t out_stride) {
  using D = hn::ScalableTag<T>;
  if (matrix.columns > kRunVectors * kLanesOf<D>) {
    dot_all_rows</*kLong=*/true, D>(matrix, vector, out, out_stride);
  } else {
    dot_short_rows<D>(matrix, vector, out, out_stride);
  }
}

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
void combine_rows(const StoredMatrix<T>& matrix, const T* weights, int64_t weight_stride, T* out) {
  constexpr int64_t kPanelColumns = kSumsInFlight * kLanesOf<hn::ScalableTag<T>>;

  // Summing in runs of rows keeps the rounding error small. Each long row is also a stream that the CPU's prefetcher
  // must follow, and it can follow only a few.
  constexpr int64_t kLongRowBytes = 1024;
  const bool has_long_rows = matrix.columns * int64_t{sizeof(T)} >= kLongRowBytes;
  const int64_t run_rows = has_long_rows ? 16 : 256;

  // The rows are taken last to first. This product often follows `dot_rows` on the same matrix, as its gradient does,
  // and then finds the last rows still in the cache.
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

template <class T>
constexpr MatrixVectorKernels<T> kKernels = {.dot_rows = dot_rows<T>, .combine_rows = combine_rows<T>};

const MatrixVectorKernels<float>* float_matrix_vector_kernels() { return &kKernels<float>; }
const MatrixVectorKernels<double>* double_matrix_vector_kernels() { return &kKernels<double>; }

}  // namespace
}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapeflow::kernels {

HWY_EXPORT(float_matrix_vector_kernels);
HWY_EXPORT(double_matrix_vector_kernels);

template <>
const MatrixVectorKernels<float>& matrix_vector_kernels() {
  return *HWY_DYNAMIC_DISPATCH(float_matrix_vector_kernels)();
}

template <>
const MatrixVectorKernels<double>& matrix_vector_kernels() {
  return *HWY_DYNAMIC_DISPATCH(double_matrix_vector_kernels)();
}

}  // namespace tapeflow::kernels
#endif
