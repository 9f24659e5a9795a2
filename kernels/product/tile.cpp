#include "kernels/product/tile.hpp"

#include <algorithm>
#include <cstring>

#include "kernels/simd/prefetch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/product/tile.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/partial-inl.hpp"
#include "kernels/simd/vector_math-inl.hpp"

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
constexpr int kMaxVectors = kVectorRegisters / 8;  // V for the widest tile.

// The height of a tile. Eight sums keep two FMA units busy, and more than eight rows would run out of registers for
// their addresses. The widest tile has vector registers for only six rows.
constexpr int rows_for(int vectors) { return vectors == kMaxVectors ? 6 : 8; }

template <class T>
constexpr int64_t round_up_to_vectors(int64_t count) {
  return (count + kLanes<T> - 1) & -kLanes<T>;
}

// Unlike Max, this keeps NaN on every target.
template <class T>
HWY_INLINE Vector<T> relu(Vector<T> value) {
  return math::at_least(value, hn::Zero(Tag<T>()));
}

template <class T>
void apply_epilogue(T* c, int64_t stride, int64_t rows, int64_t columns, const Epilogue<T>& epilogue) {
  const Tag<T> d;
  const auto [bias, addend, addend_stride, rectify, ceiling] = epilogue;
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; j += kLanes<T>) {
      const int64_t count = std::min(kLanes<T>, columns - j);
      auto value = load_first(d, c + j, count);
      if (bias != nullptr) value = hn::Add(value, load_first(d, bias + j, count));
      if (addend != nullptr) value = hn::Add(value, load_first(d, addend + i * addend_stride + j, count));
      if (ceiling) value = math::at_most(value, hn::Set(d, *ceiling));
      store_first(rectify ? relu<T>(value) : value, d, c + j, count);
    }
    c += stride;
  }
}

// The sums of one tile of R rows by V vectors. Every loop over them is unrolled, so that they never leave their
// registers. At the edges of c, only the first `rows` rows and `last_lanes` lanes of the last vector touch memory.
template <class T, int R, int V>
struct Tile {
  Vector<T> sums[R * V];

  // An implicit constructor is not compiled for the SIMD target, so it could not construct NEON's vectors.
  HWY_INLINE Tile() {}

  HWY_INLINE void clear() {
#pragma GCC unroll 32
    for (int i = 0; i < R * V; ++i) sums[i] = hn::Zero(Tag<T>());
  }

  // Adds the outer product of a column of a, which lies at offset `column` in each of its rows, and a row of b.
  HWY_INLINE void add_outer_product(const T* const (&a)[R], int64_t column, const T* b) {
    Vector<T> row[V];
#pragma GCC unroll 4
    for (int v = 0; v < V; ++v) row[v] = hn::LoadU(Tag<T>(), b + v * kLanes<T>);
#pragma GCC unroll 16
    for (int r = 0; r < R; ++r) {
      const auto factor = hn::Set(Tag<T>(), a[r][column]);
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
    for (int r = 0; r < R; ++r) {
      if (r == rows) break;
#pragma GCC unroll 4
      for (int v = 0; v < V; ++v) {
        const auto value = load_first(Tag<T>(), from + v * kLanes<T>, v + 1 < V ? kLanes<T> : last_lanes);
        sums[r * V + v] = hn::Add(sums[r * V + v], value);
      }
      from += stride;
    }
  }

  HWY_INLINE void rectify() {
#pragma GCC unroll 32
    for (int i = 0; i < R * V; ++i) sums[i] = relu<T>(sums[i]);
  }

  HWY_INLINE void cap(T ceiling) {
#pragma GCC unroll 32
    for (int i = 0; i < R * V; ++i) sums[i] = math::at_most(sums[i], hn::Set(Tag<T>(), ceiling));
  }

  HWY_INLINE void store(T* to, int64_t stride, int64_t rows, int64_t last_lanes) const {
#pragma GCC unroll 16
    for (int r = 0; r < R; ++r) {
      if (r == rows) break;
#pragma GCC unroll 4
      for (int v = 0; v < V; ++v) {
        store_first(sums[r * V + v], Tag<T>(), to + v * kLanes<T>, v + 1 < V ? kLanes<T> : last_lanes);
      }
      to += stride;
    }
  }
};

// Prefetches a strip's `next_b` at an even pace, so that all its rows are requested when the strip's last tile ends.
template <class T>
class Lookahead {
 public:
  Lookahead(const Strip<T>& strip, int64_t tiles)
      : next_b_(strip.next_b), stride_bytes_(strip.b_stride * int64_t{sizeof(T)}), tiles_(tiles) {}

  HWY_INLINE void before_outer_product() {
    if (--countdown_ != 0) return;
    constexpr int64_t kLineBytes = 64;
    constexpr int64_t kRowBytes = kMaxVectors * kLanes<T> * sizeof(T);
    // In the L1 cache it would displace the panel that is in use.
#pragma GCC unroll 4
    for (int64_t byte = 0; byte < kRowBytes; byte += kLineBytes) prefetch_ahead<Cache::l2>(next_b_, offset_ + byte);
    offset_ += stride_bytes_;
    countdown_ = tiles_;
  }

 private:
  const T* next_b_;
  int64_t stride_bytes_;
  int64_t tiles_;
  int64_t offset_ = 0;
  int64_t countdown_ = 1;
};

struct NoLookahead {
  HWY_INLINE void before_outer_product() {}
};

// Multiplies rows [begin, end) of a strip in tiles of R rows by V vectors. If fewer than R rows are left, the tile is
// filled up with repeats of the last row, which are not stored. `kRagged` says that the last vector is a partial one.
// The lookahead is passed and returned by value, which lets it stay in registers.
template <class T, int R, int V, bool kRagged, class Ahead>
HWY_NOINLINE Ahead multiply_rows(const Strip<T>& strip, int64_t begin, int64_t end, Ahead ahead) {
  // What is added to the sums at the end is fetched while they are computed.
  const T* const earlier_sums = strip.accumulate ? strip.c : strip.epilogue.addend;
  const int64_t earlier_stride = strip.accumulate ? strip.c_stride : strip.epilogue.addend_stride;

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

    if (earlier_sums != nullptr) {
#pragma GCC unroll 16
      for (int r = 0; r < R; ++r)
        prefetch_ahead(earlier_sums + first * earlier_stride, r * earlier_stride * int64_t{sizeof(T)});
    }

    Tile<T, R, V> tile;
    tile.clear();
    const T* b = strip.b;
    const int64_t* column = strip.a_columns;
    do {
      ahead.before_outer_product();
      tile.add_outer_product(a, *column, b);
      b += strip.b_stride;
      ++column;
    } while (column != strip.a_columns + strip.depth);

    const int64_t rows = end - first;
    const int64_t last_lanes = kRagged ? strip.columns - (V - 1) * kLanes<T> : kLanes<T>;
    T* const c = strip.c + first * strip.c_stride;
    const auto& [bias, addend, addend_stride, rectify, ceiling] = strip.epilogue;
    if (strip.accumulate) tile.add(c, strip.c_stride, rows, last_lanes);
    if (bias != nullptr) tile.add_to_each_row(bias, last_lanes);
    if (addend != nullptr) tile.add(addend + first * addend_stride, addend_stride, rows, last_lanes);
    if (rectify) tile.rectify();
    if (ceiling) tile.cap(*ceiling);
    tile.store(c, strip.c_stride, rows, last_lanes);
  }
  return ahead;
}

// Chooses the heights of the tiles for a strip that is V vectors wide.
template <class T, int V, bool kRagged, class Ahead = NoLookahead>
void multiply_vectors(const Strip<T>& strip, Ahead ahead = {}) {
  constexpr int kRows = rows_for(V);
  constexpr int kShortRows = 4;

  // The gradient of a 3 by 3 filter on one channel has nine rows. Splitting them into tiles of 8 rows and 1 row would
  // take twice as long as a single tile of 9.
  if constexpr (kRows == 8 && V <= 2) {
    constexpr int kFilterRows = 9;
    if (strip.rows == kFilterRows) {
      multiply_rows<T, kFilterRows, V, kRagged>(strip, 0, kFilterRows, ahead);
      return;
    }
  }

  // The last rows go to short tiles where that wastes less: 6 + 2 rows become 4 + 4, and 8 + 3 become 8 + 4.
  int64_t tail_rows = strip.rows % kRows;
  if (tail_rows > kShortRows) tail_rows = 0;
  if (kRows == 6 && (tail_rows == 1 || tail_rows == 2) && strip.rows > kRows) tail_rows += kRows;

  const int64_t tail_begin = strip.rows - tail_rows;
  if (tail_begin > 0) ahead = multiply_rows<T, kRows, V, kRagged>(strip, 0, tail_begin, ahead);
  if (tail_rows == 1) {
    multiply_rows<T, 1, V, kRagged>(strip, tail_begin, strip.rows, ahead);
  } else if (tail_rows > 0) {
    multiply_rows<T, kShortRows, V, kRagged>(strip, tail_begin, strip.rows, ahead);
  }
}

// Chooses the narrowest tile that covers the strip's columns.
template <class T, int V = kMaxVectors>
void multiply(const Strip<T>& strip) {
  if constexpr (V > 1) {
    if (strip.columns <= (V - 1) * kLanes<T>) {
      multiply<T, V - 1>(strip);
      return;
    }
  }
  if constexpr (V == kMaxVectors) {
    if (strip.next_b != nullptr && strip.columns == V * kLanes<T>) {
      const int64_t tiles = hwy::DivCeil(strip.rows, rows_for(V));
      multiply_vectors<T, V, /*kRagged=*/false>(strip, Lookahead<T>(strip, tiles));
      return;
    }
  }
  if (strip.columns == V * kLanes<T>) {
    multiply_vectors<T, V, /*kRagged=*/false>(strip);
  } else {
    constexpr bool kCanBeRagged = kLanes<T> > 1;
    multiply_vectors<T, V, kCanBeRagged>(strip);
  }
}

// How far ahead along k the packing loops prefetch.
constexpr int64_t kPrefetchDepth = 16;

template <class T>
void pack(const T* b, int64_t stride, int64_t depth, int64_t columns, T* panel) {
  const Tag<T> d;
  const int64_t width = round_up_to_vectors<T>(columns);
  for (int64_t p = 0; p < depth; ++p) {
    const T* from = b + p * stride;
    T* to = panel + p * width;
    int64_t j = 0;
    for (; j + kLanes<T> <= columns; j += kLanes<T>) {
      prefetch_ahead(from + j, kPrefetchDepth * stride * int64_t{sizeof(T)});
      hn::StoreU(hn::LoadU(d, from + j), d, to + j);
    }
    if (j < columns) hn::StoreU(load_first(d, from + j, columns - j), d, to + j);
  }
}

template <class T>
void pack_left(const T* a, const int64_t* a_columns, int64_t rows, int64_t depth, T* to) {
  // A group's column is copied with two values too many, as whole vectors. The next column overwrites those.
  constexpr int64_t kWidth = 8;
  const hn::CappedTag<T, kWidth> d;
  constexpr int64_t kLineValues = 64 / sizeof(T);
  const int64_t group_size = packed_group_size(depth);

  for (int64_t p = 0; p < depth; ++p) {
    const T* from = a + a_columns[p];
    const T* ahead = a + a_columns[std::min(p + kPrefetchDepth, depth - 1)];
    for (int64_t i = 0; i < rows; i += kLineValues) prefetch_ahead(ahead + i, 0);

    T* column = to + p * kGroupRows;
    int64_t first = 0;
    for (; first + kWidth <= rows; first += kGroupRows) {
#pragma GCC unroll 8
      for (int64_t i = 0; i < kWidth; i += kLanesOf<decltype(d)>)
        hn::StoreU(hn::LoadU(d, from + first + i), d, column + i);
      column += group_size;
    }
    if (first + kGroupRows <= rows) {
      std::memcpy(column, from + first, kGroupRows * sizeof(T));
      first += kGroupRows;
      column += group_size;
    }
#pragma GCC unroll 6
    for (int64_t i = 0; i < kGroupRows - 1; ++i) {
      if (first + i < rows) column[i] = from[first + i];
    }
  }
}

// Shuffles are cheap only within 128 bits. So a transpose works on squares whose side is 128 bits, or kSquare values,
// several of which lie side by side in a wider vector.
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

// Writes kSquare vectors, `stride` apart. Vector i holds the value at `offset + i` of each row.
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
    static_assert(kSquare<T> == 4, "a narrower element type needs a transpose of its own");
    const auto second = load_across(d, rows + 1, offset);
    const auto third = load_across(d, rows + 2, offset);
    const auto fourth = load_across(d, rows + 3, offset);
    const auto even_low = InterleaveLower(d, first, third);
    const auto even_high = InterleaveUpper(d, first, third);
    const auto odd_low = InterleaveLower(d, second, fourth);
    const auto odd_high = InterleaveUpper(d, second, fourth);
    hn::StoreU(InterleaveLower(d, even_low, odd_low), d, to);
    hn::StoreU(InterleaveUpper(d, even_low, odd_low), d, to + stride);
    hn::StoreU(InterleaveLower(d, even_high, odd_high), d, to + 2 * stride);
    hn::StoreU(InterleaveUpper(d, even_high, odd_high), d, to + 3 * stride);
  }
}

template <class T>
void pack_transposed(const T* b, int64_t stride, int64_t depth, int64_t columns, T* panel) {
  const int64_t width = round_up_to_vectors<T>(columns);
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

template <class T>
constexpr TileKernels<T> kKernels = {
    .lanes = kLanes<T>,
    .panel_width = kLanes<T> * kMaxVectors,
    .multiply = multiply<T>,
    .pack = pack<T>,
    .pack_transposed = pack_transposed<T>,
    .pack_left = pack_left<T>,
    .apply_epilogue = apply_epilogue<T>,
};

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
