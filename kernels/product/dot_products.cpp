// A row that is no multiple of a vector ends with a whole vector that overlaps the one before it, and a row that is
// shorter than a vector is read with narrower vectors. So no load is partial.
#include "kernels/product/in_place_products.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/product/dot_products.cpp"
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

constexpr int kRowsAtOnce = 4;

// Sets totals[r] to the sum of the lanes of sums[r]. Summing four vectors together takes under half the shuffles.
template <class D>
HWY_INLINE void store_sums_of_lanes(const hn::Vec<D> (&sums)[kRowsAtOnce], D d, hn::TFromD<D>* totals) {
  using T = hn::TFromD<D>;
  if constexpr (kLanesOf<D> < kBlockLanes<T>) {
#pragma GCC unroll 4
    for (int r = 0; r < kRowsAtOnce; ++r) totals[r] = hn::GetLane(hn::SumOfLanes(d, sums[r]));
  } else if constexpr (kBlockLanes<T> == 2) {
    store_sum_of_blocks(fold_pair(d, sums[0], sums[1]), d, totals);
    store_sum_of_blocks(fold_pair(d, sums[2], sums[3]), d, totals + 2);
  } else {
    static_assert(kBlockLanes<T> == 4, "a narrower element type needs more rounds of folding");
    store_sum_of_blocks(fold_pair(d, fold_pair(d, sums[0], sums[2]), fold_pair(d, sums[1], sums[3])), d, totals);
  }
}

// The sums of kRowsAtOnce rows by N vectors, with a register for each of those vectors and one for a row, must fit.
constexpr int kMostVectors = kVectorRegisters == 32 ? 6 : 3;

// The lane by lane sums of the products of kRowsAtOnce rows with N vectors.
template <class D, int N>
struct DotTile {
  using T = hn::TFromD<D>;
  using Rows = const T* [kRowsAtOnce];
  static constexpr D d = {};

  hn::Vec<D> sums[N][kRowsAtOnce];

  HWY_INLINE DotTile() {
#pragma GCC unroll 32
    for (int i = 0; i < N * kRowsAtOnce; ++i) sums[i / kRowsAtOnce][i % kRowsAtOnce] = hn::Zero(d);
  }

  // Adds the products of what `load` reads at that column.
  template <class Load>
  HWY_INLINE void add_at(const Rows& rows, const StoredMatrix<T>& vectors, int64_t column, const Load& load) {
    hn::Vec<D> factors[N];
#pragma GCC unroll 8
    for (int v = 0; v < N; ++v) factors[v] = load(vectors.values + v * vectors.stride + column);
#pragma GCC unroll 4
    for (int r = 0; r < kRowsAtOnce; ++r) {
      const auto row = load(rows[r] + column);
#pragma GCC unroll 8
      for (int v = 0; v < N; ++v) sums[v][r] = hn::MulAdd(factors[v], row, sums[v][r]);
    }
  }

  // Adds the whole SIMD vectors that start in [begin, end).
  HWY_INLINE void add_range(const Rows& rows, const StoredMatrix<T>& vectors, int64_t begin, int64_t end) {
    const auto load = [](const T* from) HWY_ATTR { return hn::LoadU(D(), from); };
    for (int64_t column = begin; column < end; column += kLanesOf<D>) add_at(rows, vectors, column, load);
  }

  // The lanes that overlap the columns before are zeroed in both factors, since zero times infinity would be NaN.
  HWY_INLINE void add_last(const Rows& rows, const StoredMatrix<T>& vectors) {
    const auto overlaps = hn::FirstN(d, static_cast<size_t>(-vectors.columns & (kLanesOf<D> - 1)));
    const auto load = [&](const T* from) HWY_ATTR { return hn::IfThenZeroElse(overlaps, hn::LoadU(D(), from)); };
    add_at(rows, vectors, vectors.columns - kLanesOf<D>, load);
  }
};

// Summing a long row in runs of this many SIMD vectors keeps its rounding error small.
constexpr int64_t kRunVectors = 1024;

// For rows of at least one vector of `D`, and exactly N vectors. `kLong` says that a row needs several runs.
template <class D, int N, bool kLong, class T>
HWY_NOINLINE HWY_FLATTEN void dot_all_rows(const DotProducts<T>& products) {
  // Local copies, since the compiler must assume that a store changes `products`.
  const StoredMatrix<T> matrix = products.matrix;
  const StoredMatrix<T> vectors = products.vectors;
  const int64_t row_stride = products.row_stride;
  const int64_t vector_stride = products.vector_stride;
  const int64_t last = matrix.columns - kLanesOf<D>;

  for (int64_t first = 0; first < matrix.rows; first += kRowsAtOnce) {
    // Past the end of the matrix the last row is repeated, so that every row is summed in the same order.
    const int64_t count = std::min<int64_t>(kRowsAtOnce, matrix.rows - first);
    const T* rows[kRowsAtOnce] = {matrix.values + first * matrix.stride};
#pragma GCC unroll 4
    for (int r = 1; r < kRowsAtOnce; ++r) rows[r] = rows[r - 1] + (r < count ? matrix.stride : 0);

    DotTile<D, N> tile;
    if constexpr (kLong) {
      static_assert(N == 1, "two tiles of several vectors do not fit in the registers");
      for (int64_t begin = 0; begin < last; begin += kRunVectors * kLanesOf<D>) {
        DotTile<D, 1> run;
        run.add_range(rows, vectors, begin, std::min(last, begin + kRunVectors * kLanesOf<D>));
#pragma GCC unroll 4
        for (int r = 0; r < kRowsAtOnce; ++r) tile.sums[0][r] = hn::Add(tile.sums[0][r], run.sums[0][r]);
      }
    } else {
      tile.add_range(rows, vectors, 0, last);
    }
    tile.add_last(rows, vectors);

    T* out = products.out + first * row_stride;
    if (row_stride == 1 && count == kRowsAtOnce) {
#pragma GCC unroll 8
      for (int v = 0; v < N; ++v) store_sums_of_lanes(tile.sums[v], D(), out + v * vector_stride);
      continue;
    }
    T totals[N][kRowsAtOnce];
#pragma GCC unroll 8
    for (int v = 0; v < N; ++v) store_sums_of_lanes(tile.sums[v], D(), totals[v]);
    for (int64_t r = 0; r < count; ++r) {
#pragma GCC unroll 8
      for (int v = 0; v < N; ++v) out[r * row_stride + v * vector_stride] = totals[v][r];
    }
  }
}

// For one vector. Chooses the widest SIMD vectors that fit in a row.
template <class D, class T>
HWY_INLINE void dot_short_rows(const DotProducts<T>& products) {
  if constexpr (kLanesOf<D> > 1) {
    if (products.matrix.columns < kLanesOf<D>) return dot_short_rows<hn::Half<D>>(products);
  }
  dot_all_rows<D, 1, /*kLong=*/false>(products);
}

// For at most N vectors.
template <class T, int N>
HWY_INLINE void dot_group(const DotProducts<T>& products) {
  using D = hn::ScalableTag<T>;
  if constexpr (N > 1) {
    if (products.vectors.rows < N) return dot_group<T, N - 1>(products);
    dot_all_rows<D, N, /*kLong=*/false>(products);
  } else if (products.matrix.columns > kRunVectors * kLanesOf<D>) {
    dot_all_rows<D, 1, /*kLong=*/true>(products);
  } else {
    dot_short_rows<D>(products);
  }
}

template <class T>
void dot_in_groups(const DotProducts<T>& all) {
  constexpr int64_t kLanes = kLanesOf<hn::ScalableTag<T>>;
  const int64_t columns = all.matrix.columns;
  const int64_t largest_group = columns >= kLanes && columns <= kRunVectors * kLanes ? kMostVectors : 1;
  if (all.vectors.rows <= largest_group) return dot_group<T, kMostVectors>(all);

  // A band of rows stays in the L1 cache while groups of nearly equal size pass over it.
  constexpr int64_t kBandValues = (16 << 10) / sizeof(T);
  const int64_t band_rows = kRowsAtOnce * std::max<int64_t>(1, kBandValues / (kRowsAtOnce * columns));
  const int64_t group_size = hwy::DivCeil(all.vectors.rows, hwy::DivCeil(all.vectors.rows, largest_group));
  DotProducts<T> part = all;
  for (int64_t row = 0; row < all.matrix.rows; row += band_rows) {
    part.matrix.values = all.matrix.values + row * all.matrix.stride;
    part.matrix.rows = std::min(band_rows, all.matrix.rows - row);
    for (int64_t vector = 0; vector < all.vectors.rows; vector += group_size) {
      part.vectors.values = all.vectors.values + vector * all.vectors.stride;
      part.vectors.rows = std::min(group_size, all.vectors.rows - vector);
      part.out = all.out + row * all.row_stride + vector * all.vector_stride;
      dot_group<T, kMostVectors>(part);
    }
  }
}

void float_dot_products(const DotProducts<float>& products) { dot_in_groups(products); }
void double_dot_products(const DotProducts<double>& products) { dot_in_groups(products); }

}  // namespace
}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapeflow::kernels {

HWY_EXPORT(float_dot_products);
HWY_EXPORT(double_dot_products);

template <>
void compute_dot_products(const DotProducts<float>& products) {
  HWY_DYNAMIC_DISPATCH(float_dot_products)(products);
}

template <>
void compute_dot_products(const DotProducts<double>& products) {
  HWY_DYNAMIC_DISPATCH(double_dot_products)(products);
}

}  // namespace tapeflow::kernels
#endif
