#include "kernels/product/tile.hpp"

#include <algorithm>

#include "kernels/simd/prefetch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/product/tile.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/partial-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vector = hn::Vec<Tag<T>>;
template <class T>
constexpr int64_t kLanes = kLanesOf<Tag<T>>;

// A tile of R rows by V vectors takes R * V registers for its sums, V for a row of b and one for a value of a.
constexpr int kRegisters = HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3) ? 32 : 16;
constexpr int kMaxVectors = kRegisters / 8;

// Eight sums keep two FMA units busy, and more than eight rows would run out of registers for their addresses.
constexpr int rows_for(int vectors) { return vectors == kMaxVectors ? 6 : 8; }

template <class T>
HWY_INLINE Vector<T> relu(Vector<T> value) {
  return hn::IfThenZeroElse(hn::Lt(value, hn::Zero(Tag<T>())), value);
}

template <class T>
void finish(T* c, int64_t stride, int64_t rows, int64_t columns, const Epilogue<T>& epilogue) {
  const Tag<T> d;
  const auto [bias, addend, addend_stride, rectify] = epilogue;
  for (int64_t i = 0; i < rows; ++i, c += stride) {
    for (int64_t j = 0; j < columns; j += kLanes<T>) {
      const int64_t count = std::min(kLanes<T>, columns - j);
      auto value = load_first(d, c + j, count);
      if (bias != nullptr) value = hn::Add(value, load_first(d, bias + j, count));
      if (addend != nullptr) value = hn::Add(value, load_first(d, addend + i * addend_stride + j, count));
      store_first(rectify ? relu<T>(value) : value, d, c + j, count);
    }
  }
}

// The sums of one tile. Every loop over them is unrolled, so that they never leave their registers.
template <class T, int R, int V>
struct Tile {
  Vector<T> sums[R * V];

  HWY_INLINE Tile() {}  // An implicit one is not compiled for the target, and could not construct NEON's vectors.

  HWY_INLINE void clear() {
#pragma GCC unroll 32
    for (int i = 0; i < R * V; ++i) sums[i] = hn::Zero(Tag<T>());
  }

  HWY_INLINE void add_outer_product(const T* const (&a)[R], int64_t step, const T* b) {
    Vector<T> row[V];
#pragma GCC unroll 4
    for (int v = 0; v < V; ++v) row[v] = hn::LoadU(Tag<T>(), b + v * kLanes<T>);
#pragma GCC unroll 16
    for (int r = 0; r < R; ++r) {
      const auto factor = hn::Set(Tag<T>(), a[r][step]);
#pragma GCC unroll 4
      for (int v = 0; v < V; ++v) sums[r * V + v] = hn::MulAdd(factor, row[v], sums[r * V + v]);
    }
  }

  HWY_INLINE void add_to_each_row(const T* row, int64_t last_lanes) {
#pragma GCC unroll 4
    for (int v = 0; v < V; ++v) {
      const auto value = load_first(Tag<T>(), row + v * kLanes<T>, v + 1 < V ? kLanes<T> : last_lanes);
#pragma GCC unroll 16
      for (int r = 0; r < R; ++r) sums[r * V + v] = hn::Add(sums[r * V + v], value);
    }
  }

  HWY_INLINE void add(const T* from, int64_t stride, int64_t rows, int64_t last_lanes) {
#pragma GCC unroll 16
    for (int r = 0; r < R; ++r, from += stride) {
      if (r == rows) break;
#pragma GCC unroll 4
      for (int v = 0; v < V; ++v) {
        const auto value = load_first(Tag<T>(), from + v * kLanes<T>, v + 1 < V ? kLanes<T> : last_lanes);
        sums[r * V + v] = hn::Add(sums[r * V + v], value);
      }
    }
  }

  HWY_INLINE void rectify() {
#pragma GCC unroll 32
    for (int i = 0; i < R * V; ++i) sums[i] = relu<T>(sums[i]);
  }

  HWY_INLINE void store(T* to, int64_t stride, int64_t rows, int64_t last_lanes) const {
#pragma GCC unroll 16
    for (int r = 0; r < R; ++r, to += stride) {
      if (r == rows) break;
#pragma GCC unroll 4
      for (int v = 0; v < V; ++v) {
        store_first(sums[r * V + v], Tag<T>(), to + v * kLanes<T>, v + 1 < V ? kLanes<T> : last_lanes);
      }
    }
  }
};

// Rows [begin, end) of a strip. A last tile that is too tall repeats the last row, and drops the repeats.
// `kRagged` says that the strip ends within its last vector.
template <class T, int R, int V, bool kRagged>
HWY_NOINLINE void multiply_rows(const Strip<T>& strip, int64_t begin, int64_t end) {
  for (int64_t first = begin; first < end; first += R) {
    const int64_t* offsets = strip.a_rows + first;
    int64_t repeating[R];
    if (first + R > end) [[unlikely]] {
      for (int r = 0; r < R; ++r) repeating[r] = strip.a_rows[std::min(first + r, end - 1)];
      offsets = repeating;
    }
    const T* a[R];
#pragma GCC unroll 16
    for (int r = 0; r < R; ++r) a[r] = strip.a + offsets[r];

    Tile<T, R, V> tile;
    tile.clear();
    const T* b = strip.b;
    const int64_t* step = strip.a_steps;
    do {
      tile.add_outer_product(a, *step, b);
      b += strip.b_stride;
    } while (++step != strip.a_steps + strip.depth);

    const int64_t rows = end - first, last_lanes = kRagged ? strip.columns - (V - 1) * kLanes<T> : kLanes<T>;
    T* const c = strip.c + first * strip.c_stride;
    const auto& [bias, addend, addend_stride, rectify] = strip.epilogue;
    if (strip.accumulate) tile.add(c, strip.c_stride, rows, last_lanes);
    if (bias != nullptr) tile.add_to_each_row(bias, last_lanes);
    if (addend != nullptr) tile.add(addend + first * addend_stride, addend_stride, rows, last_lanes);
    if (rectify) tile.rectify();
    tile.store(c, strip.c_stride, rows, last_lanes);
  }
}

template <class T, int V, bool kRagged>
void multiply_vectors(const Strip<T>& strip) {
  constexpr int kRows = rows_for(V);
  if constexpr (kRows == 8 && V <= 2) {  // The gradient of a 3 by 3 filter on one channel: 8 + 1 takes twice as long.
    if (strip.rows == 9) return multiply_rows<T, 9, V, kRagged>(strip, 0, 9);
  }
  // The last rows go to tiles of four where that wastes less: 6 + 2 becomes 4 + 4, and 8 + 3 becomes 8 + 4.
  int64_t left = strip.rows % kRows;
  if (left > 4) left = 0;
  if (kRows == 6 && (left == 1 || left == 2) && strip.rows > kRows) left += kRows;
  const int64_t split = strip.rows - left;
  if (split > 0) multiply_rows<T, kRows, V, kRagged>(strip, 0, split);
  if (left == 1) return multiply_rows<T, 1, V, kRagged>(strip, split, strip.rows);
  if (left > 0) multiply_rows<T, 4, V, kRagged>(strip, split, strip.rows);
}

template <class T, int V = kMaxVectors>
void multiply(const Strip<T>& strip) {
  if constexpr (V > 1) {
    if (strip.columns <= (V - 1) * kLanes<T>) return multiply<T, V - 1>(strip);
  }
  if (strip.columns == V * kLanes<T>) return multiply_vectors<T, V, false>(strip);
  multiply_vectors<T, V, (kLanes<T> > 1)>(strip);
}

constexpr int64_t kRowsAhead = 16;

// With `kPad`, writes zeros after the values, up to a whole vector. A later copy will read `ahead` values further on.
template <bool kPad, class T>
HWY_INLINE void copy(const T* from, int64_t count, T* to, int64_t ahead) {
  const Tag<T> d;
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) {
    prefetch_ahead(from + i, ahead * int64_t{sizeof(T)});
    hn::StoreU(hn::LoadU(d, from + i), d, to + i);
  }
  if (i < count) store_first(load_first(d, from + i, count - i), d, to + i, kPad ? kLanes<T> : count - i);
}

template <class T>
void pack(const T* b, int64_t stride, int64_t depth, int64_t columns, T* panel) {
  const int64_t width = (columns + kLanes<T> - 1) & -kLanes<T>;
  for (int64_t p = 0; p < depth; ++p) copy<true>(b + p * stride, columns, panel + p * width, kRowsAhead * stride);
}

template <class T>
void pack_left(const T* a, const int64_t* a_rows, const int64_t* a_steps, int64_t rows, int64_t depth, T* to) {
  for (int64_t begin = 0, end = 0; begin < rows; begin = end) {
    for (end = begin + 1; end < rows && a_rows[end] == a_rows[end - 1] + 1;) ++end;
    for (int64_t p = 0; p < depth; ++p) {
      copy<false>(a + a_rows[begin] + a_steps[p], end - begin, to + p * kChunkRows + begin,
                  a_steps[std::min(p + kRowsAhead, depth - 1)] - a_steps[p]);
    }
  }
}

// Shuffles are cheap only within 128 bits, so a transpose works on squares of that size, side by side in a vector.
template <class T>
constexpr int kSquare = static_cast<int>(std::min<int64_t>(kLanes<T>, 16 / sizeof(T)));

// Fills each 128 bits of a vector from a row of its own: rows[0], rows[kSquare], and so on.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_across(D d, const T* const* rows, int64_t offset) {
  if constexpr (kLanesOf<D> <= kSquare<T>) {
    return hn::LoadU(d, rows[0] + offset);
  } else {
    const hn::Half<D> half;
    return Combine(d, load_across(half, rows + kLanesOf<D> / 2, offset), load_across(half, rows, offset));
  }
}

// Writes kSquare vectors, the i-th of which holds the value at `offset + i` of each row.
template <class T>
HWY_INLINE void transpose_squares(const T* const* rows, int64_t offset, T* to, int64_t stride) {
  const Tag<T> d;
  const auto first = load_across(d, rows, offset);
  if constexpr (kSquare<T> == 1) {
    hn::StoreU(first, d, to);
  } else if constexpr (kSquare<T> == 2) {
    const auto second = load_across(d, rows + 1, offset);
    hn::StoreU(InterleaveLower(d, first, second), d, to);
    hn::StoreU(InterleaveUpper(d, first, second), d, to + stride);
  } else {
    const auto second = load_across(d, rows + 1, offset);
    const auto third = load_across(d, rows + 2, offset);
    const auto fourth = load_across(d, rows + 3, offset);
    const auto even_low = InterleaveLower(d, first, third), even_high = InterleaveUpper(d, first, third);
    const auto odd_low = InterleaveLower(d, second, fourth), odd_high = InterleaveUpper(d, second, fourth);
    hn::StoreU(InterleaveLower(d, even_low, odd_low), d, to);
    hn::StoreU(InterleaveUpper(d, even_low, odd_low), d, to + stride);
    hn::StoreU(InterleaveLower(d, even_high, odd_high), d, to + 2 * stride);
    hn::StoreU(InterleaveUpper(d, even_high, odd_high), d, to + 3 * stride);
  }
}

template <class T>
void pack_transposed(const T* b, int64_t stride, int64_t depth, int64_t columns, T* panel) {
  const int64_t width = (columns + kLanes<T> - 1) & -kLanes<T>;
  for (int64_t j = 0; j < columns; j += kLanes<T>) {
    const T* rows[kLanes<T>];  // The padding repeats the last column.
    for (int64_t lane = 0; lane < kLanes<T>; ++lane) rows[lane] = b + std::min(j + lane, columns - 1) * stride;
    int64_t p = 0;
    for (; p + kSquare<T> <= depth; p += kSquare<T>) transpose_squares(rows, p, panel + p * width + j, width);
    for (; p < depth; ++p) {
      for (int64_t lane = 0; lane < kLanes<T>; ++lane) panel[p * width + j + lane] = rows[lane][p];
    }
  }
}

template <class T, int R>
HWY_INLINE void dot_rows(const T* matrix, int64_t stride, int64_t depth, const T* vector, T* out, int64_t out_stride) {
  const Tag<T> d;
  Tile<T, R, 1> tile;
  tile.clear();
  int64_t p = 0;
  while (p + kLanes<T> <= depth) {  // In blocks, because one long running sum would drift.
    Tile<T, R, 1> block;
    block.clear();
    for (const int64_t end = std::min(depth, p + 1024 * kLanes<T>); p + kLanes<T> <= end; p += kLanes<T>) {
      const auto factor = hn::LoadU(d, vector + p);
#pragma GCC unroll 8
      for (int r = 0; r < R; ++r) {
        block.sums[r] = hn::MulAdd(factor, hn::LoadU(d, matrix + r * stride + p), block.sums[r]);
      }
    }
#pragma GCC unroll 8
    for (int r = 0; r < R; ++r) tile.sums[r] = hn::Add(tile.sums[r], block.sums[r]);
  }
  if (p < depth) {
    const auto factor = load_first(d, vector + p, depth - p);
#pragma GCC unroll 8
    for (int r = 0; r < R; ++r) {
      tile.sums[r] = hn::MulAdd(factor, load_first(d, matrix + r * stride + p, depth - p), tile.sums[r]);
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < R; ++r) out[r * out_stride] = hn::GetLane(hn::SumOfLanes(d, tile.sums[r]));
}

template <class T>
void dots(const T* matrix, int64_t stride, int64_t rows, int64_t depth, const T* vector, T* out, int64_t out_stride) {
  int64_t i = 0;
  for (; i + 4 <= rows; i += 4) {
    dot_rows<T, 4>(matrix + i * stride, stride, depth, vector, out + i * out_stride, out_stride);
  }
  for (; i < rows; ++i) dot_rows<T, 1>(matrix + i * stride, stride, depth, vector, out + i * out_stride, out_stride);
}

template <class T>
constexpr TileKernels<T> kKernels = {kLanes<T>,          kMaxVectors* kLanes<T>, multiply<T>, pack<T>,
                                     pack_transposed<T>, pack_left<T>,           dots<T>,     finish<T>};

const TileKernels<float>* float_tile_kernels() { return &kKernels<float>; }
const TileKernels<double>* double_tile_kernels() { return &kKernels<double>; }

}  // namespace
}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapeflow::kernels {

HWY_EXPORT(float_tile_kernels);
HWY_EXPORT(double_tile_kernels);

template <>
const TileKernels<float>& tile_kernels() {
  return *HWY_DYNAMIC_DISPATCH(float_tile_kernels)();
}

template <>
const TileKernels<double>& tile_kernels() {
  return *HWY_DYNAMIC_DISPATCH(double_tile_kernels)();
}

}  // namespace tapeflow::kernels
#endif
