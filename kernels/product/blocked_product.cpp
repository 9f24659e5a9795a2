#include "kernels/product/blocked_product.hpp"

#include <hwy/base.h>

#include <algorithm>
#include <array>

#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {
namespace {

// The width of a block of b. With kMaxBlockDepth rows, the block leaves room for some rows of a and c in the smallest
// L2 cache that is common, 512 KiB.
constexpr int64_t kBlockRowBytes = 1024;
constexpr int64_t kL1Bytes = 32 << 10;
constexpr size_t kWidePanelBytes = 256;  // A row of a panel with AVX-512.
constexpr int64_t kStreamedRows = 16;    // As many as the CPU's prefetcher follows at once.

constexpr std::array<int64_t, kMaxBlockDepth> multiples_of(int64_t stride) {
  std::array<int64_t, kMaxBlockDepth> table{};
  for (int64_t i = 0; i < kMaxBlockDepth; ++i) table[i] = i * stride;
  return table;
}
constexpr auto kConsecutive = multiples_of(1);
constexpr auto kPackedChunkColumns = multiples_of(kGroupRows);

using RowOffsets = std::array<int64_t, kChunkRows>;

RowOffsets rows_of_packed_chunk(int64_t depth) {
  RowOffsets offsets;
  for (int64_t group = 0; group < kChunkRows / kGroupRows; ++group) {
    for (int64_t i = 0; i < kGroupRows; ++i) offsets[group * kGroupRows + i] = group * packed_group_size(depth) + i;
  }
  return offsets;
}

// Presents any Offsets as a table, which is the only form that the tile reads, at most N entries at a time. The offset
// of row or column `first + i` is start(first) + table(first)[i].
template <int64_t N>
class OffsetTable {
 public:
  OffsetTable(const Offsets& offsets, int64_t count) : offsets_(offsets) {
    if (offsets.table != nullptr || offsets.stride == 1) return;
    const int64_t stride = offsets.stride;
    const int64_t size = std::min(count, N);
#pragma GCC unroll 4
    for (int64_t i = 0; i < size; ++i) multiples_[i] = i * stride;
  }

  int64_t start(int64_t first) const { return first * offsets_.stride; }
  const int64_t* table(int64_t first) const {
    if (offsets_.table != nullptr) return offsets_.table + first;
    return offsets_.stride == 1 ? kConsecutive.data() : multiples_;
  }

 private:
  const Offsets& offsets_;
  int64_t multiples_[N];
};

// Cuts k into blocks of nearly equal depth, at most `most`, so that the last is not a short one.
int64_t block_depth(int64_t k, int64_t most) {
  if (k <= most) return k;
  const int64_t blocks = hwy::DivCeil(k, most);
  return hwy::DivCeil(k, blocks);
}

// A last chunk of one or two rows would leave most of a tile empty, so the one before it is then shortened.
int64_t chunk_rows(int64_t rows_left, int64_t most) {
  if (rows_left <= most) return rows_left;
  return rows_left <= most + 2 ? most / 2 : most;
}

// A shallow product with long rows spends its time in writing c. That is fastest along a few rows at a time.
template <class T>
bool is_bound_by_stores(const BlockedOperands<T>& operands) {
  constexpr int64_t kMostDepth = 32;
  constexpr int64_t kLeastColumns = 4096 / sizeof(T);
  return operands.k <= kMostDepth && operands.n >= kLeastColumns;
}

template <class T>
int64_t block_width(const BlockedOperands<T>& operands) {
  constexpr int64_t kColumns = kBlockRowBytes / sizeof(T);
  if (operands.stream) return operands.n;
  return is_bound_by_stores(operands) ? 8 * kColumns : kColumns;
}

// A rectangle of b.
struct Block {
  int64_t first_row;
  int64_t depth;
  int64_t begin_column;
  int64_t end_column;
};

// The loops, from the outside in: blocks of b, chunks of the rows of a, and the panels of the block.
template <class T>
class BlockedProduct {
 public:
  BlockedProduct(const TileKernels<T>& tile, const BlockedOperands<T>& operands)
      : tile_(tile),
        in_(operands),
        block_depth_(block_depth(operands.k, operands.stream ? kStreamedRows : kMaxBlockDepth)),
        block_width_(block_width(operands)),
        chunk_height_(is_bound_by_stores(operands) ? kChunkRows / 4 : kChunkRows),
        first_column_to_pack_(first_column_to_pack()),
        looks_ahead_(should_look_ahead()),
        a_rows_(operands.a_rows, operands.m),
        a_columns_(operands.a_columns, block_depth_),
        packed_block_(block_depth_ * tile.padded(std::min(block_width_, operands.n - first_column_to_pack_))),
        packed_chunk_(should_pack_a() ? kChunkRows / kGroupRows * packed_group_size(block_depth_) : 0) {}

  void run() const {
    for (int64_t column = 0; column < in_.n; column += block_width_) {
      for (int64_t row = 0; row < in_.k; row += block_depth_) {
        multiply_block({.first_row = row,
                        .depth = std::min(block_depth_, in_.k - row),
                        .begin_column = column,
                        .end_column = std::min(in_.n, column + block_width_)});
      }
    }
  }

 private:
  // The columns of b before this one are read in place, and the rest are packed. The tile loads whole vectors, so a
  // last panel that ends within a vector is always packed.
  int64_t first_column_to_pack() const {
    if (in_.b_storage == Storage::packed) return in_.n;
    if (in_.b_storage == Storage::transposed || should_pack_plain(tile_, in_.m, in_.k, in_.b_stride)) return 0;
    if (tile_.padded(in_.n) == in_.n) return in_.n;
    return in_.n & -tile_.panel_width;  // The start of the last panel.
  }

  // Each column of a transposed `a` is in a cache line of its own, far from the next. If `a` is also too large for the
  // L2 cache, the tile would wait for those lines. Packing prefetches them, and pays from a few panels on.
  bool should_pack_a() const {
    constexpr int64_t kLeastPanels = 3;
    constexpr int64_t kLeastDepth = 16;
    constexpr int64_t kLeastValues = (256 << 10) / sizeof(T);
    if (in_.n < kLeastPanels * tile_.panel_width || in_.k < kLeastDepth || in_.m * in_.k < kLeastValues) return false;
    return in_.a_rows.stride == 1 && in_.a_columns.stride > 2 * kChunkRows;
  }

  // A large b may come from main memory, as the weights of a large model do. The first tile on each panel would then
  // wait for it, and the others would leave the memory idle. So each panel is prefetched during the one before it.
  bool should_look_ahead() const {
    constexpr int64_t kLeastValues = (256 << 10) / sizeof(T);
    if (in_.stream || first_column_to_pack_ == 0 || in_.k * in_.n < kLeastValues) return false;
    // A few rows use up a wide panel so fast that prefetching costs 15% if b is in the L3 cache.
    constexpr int64_t kFewRows = 8;
    return in_.m > kFewRows || tile_.panel_width * sizeof(T) < kWidePanelBytes;
  }

  // Where a panel that is read in place starts.
  const T* panel_at(int64_t first_row, int64_t column) const {
    if (in_.b_storage != Storage::packed) return in_.b + first_row * in_.b_stride + column;
    return in_.b + column * in_.k + first_row * tile_.padded(std::min(tile_.panel_width, in_.n - column));
  }

  // The panel that the first chunk of a meets after the one at `column`, or null after the last.
  const T* panel_after(const Block& block, int64_t column) const {
    const int64_t next_row = block.first_row + block.depth;
    if (column + tile_.panel_width < block.end_column) return panel_at(block.first_row, column + tile_.panel_width);
    if (next_row < in_.k) return panel_at(next_row, block.begin_column);
    return block.end_column < in_.n ? panel_at(0, block.end_column) : nullptr;
  }

  void multiply_block(const Block& block) const {
    const int64_t packed_from = std::max(block.begin_column, first_column_to_pack_);
    if (packed_from < block.end_column) {
      const int64_t offset = in_.b_storage == Storage::plain ? block.first_row * in_.b_stride + packed_from
                                                             : packed_from * in_.b_stride + block.first_row;
      pack_panels(tile_, in_.b + offset, in_.b_storage, in_.b_stride, block.depth, block.end_column - packed_from,
                  packed_block_.data());
    }

    Strip<T> strip;
    strip.depth = block.depth;
    strip.c_stride = in_.c_stride;
    strip.accumulate = in_.accumulate || block.first_row > 0;
    const bool applies_epilogue = in_.epilogue != nullptr && block.first_row + block.depth == in_.k;

    RowOffsets packed_rows;
    if (packed_chunk_.data() != nullptr) packed_rows = rows_of_packed_chunk(block.depth);

    for (int64_t row = 0; row < in_.m; row += strip.rows) {
      select_chunk(block, row, packed_rows, strip);
      for (int64_t column = block.begin_column; column < block.end_column; column += tile_.panel_width) {
        select_panel(block, packed_from, column, strip);
        strip.next_b = row == 0 && looks_ahead_ ? panel_after(block, column) : nullptr;
        strip.c = in_.c + row * in_.c_stride + column;
        if (applies_epilogue) offset_epilogue(*in_.epilogue, row, column, strip.epilogue);
        tile_.multiply(strip);
      }
    }
  }

  // Points `strip` at the chunk of `a` that starts at `row`, packing the chunk first if that pays.
  void select_chunk(const Block& block, int64_t row, const RowOffsets& packed_rows, Strip<T>& strip) const {
    strip.rows = chunk_rows(in_.m - row, chunk_height_);
    strip.a = in_.a + a_rows_.start(row) + a_columns_.start(block.first_row);
    strip.a_rows = a_rows_.table(row);
    strip.a_columns = a_columns_.table(block.first_row);
    if (packed_chunk_.data() == nullptr) return;

    tile_.pack_left(strip.a, strip.a_columns, strip.rows, block.depth, packed_chunk_.data());
    strip.a = packed_chunk_.data();
    strip.a_rows = packed_rows.data();
    strip.a_columns = kPackedChunkColumns.data();
  }

  // Points `strip` at the block's panel that starts at `column`. packed_block_ holds the columns from `packed_from` on.
  void select_panel(const Block& block, int64_t packed_from, int64_t column, Strip<T>& strip) const {
    strip.columns = std::min(tile_.panel_width, block.end_column - column);
    strip.b_stride = tile_.padded(strip.columns);
    if (column >= packed_from) {
      strip.b = packed_block_.data() + (column - packed_from) * block.depth;
    } else {
      strip.b = panel_at(block.first_row, column);
      if (in_.b_storage == Storage::plain) strip.b_stride = in_.b_stride;
    }
  }

  const TileKernels<T>& tile_;
  const BlockedOperands<T>& in_;
  int64_t block_depth_;
  int64_t block_width_;
  int64_t chunk_height_;
  int64_t first_column_to_pack_;
  bool looks_ahead_;
  OffsetTable<kChunkRows> a_rows_;
  OffsetTable<kMaxBlockDepth> a_columns_;
  Scratch<T> packed_block_;  // Of b.
  Scratch<T> packed_chunk_;  // Of a; null if a is read in place.
};

}  // namespace

template <class T>
void multiply_blocked(const TileKernels<T>& tile, const BlockedOperands<T>& operands) {
  BlockedProduct<T>(tile, operands).run();
}

template <class T>
bool should_pack_plain(const TileKernels<T>& tile, int64_t m, int64_t k, int64_t b_stride) {
  // Rows that lie far apart can fall into too few of the L2 cache's sets.
  constexpr int64_t kFarApartBytes = 2048;
  constexpr int64_t kRowsThatFitAnyway = 32;
  const int64_t row_bytes = b_stride * static_cast<int64_t>(sizeof(T));
  const bool crowds_l2 = row_bytes > kFarApartBytes && k > kRowsThatFitAnyway;

  const int64_t too_few_rows_to_repay = crowds_l2 ? 16 : 64;
  if (m <= too_few_rows_to_repay) return false;
  if (tile.padded(b_stride) != b_stride) return true;  // In place, loads would straddle cache lines.
  if (b_stride <= tile.panel_width) return false;      // b is a single panel already.

  // A panel this wide is read as fast in place.
  if (tile.panel_width * sizeof(T) >= kWidePanelBytes && !crowds_l2) return false;
  return std::min(k, kMaxBlockDepth) * row_bytes > kL1Bytes;
}

template <class T>
void pack_panels(const TileKernels<T>& tile, const T* b, Storage storage, int64_t stride, int64_t k, int64_t n,
                 T* packed) {
  // In both cases `b` is read along a few of its stored rows at a time, which the CPU's prefetcher can follow.
  const int64_t rows_per_pass = storage == Storage::transposed ? k : kStreamedRows;
  for (int64_t row = 0; row < k; row += rows_per_pass) {
    for (int64_t column = 0; column < n; column += tile.panel_width) {
      const int64_t columns = std::min(tile.panel_width, n - column);
      T* const to = packed + column * k + row * tile.padded(columns);
      if (storage == Storage::transposed) {
        tile.pack_transposed(b + column * stride, stride, k, columns, to);
      } else {
        tile.pack(b + row * stride + column, stride, std::min(rows_per_pass, k - row), columns, to);
      }
    }
  }
}

template void multiply_blocked(const TileKernels<float>&, const BlockedOperands<float>&);
template void multiply_blocked(const TileKernels<double>&, const BlockedOperands<double>&);
template bool should_pack_plain(const TileKernels<float>&, int64_t, int64_t, int64_t);
template bool should_pack_plain(const TileKernels<double>&, int64_t, int64_t, int64_t);
template void pack_panels(const TileKernels<float>&, const float*, Storage, int64_t, int64_t, int64_t, float*);
template void pack_panels(const TileKernels<double>&, const double*, Storage, int64_t, int64_t, int64_t, double*);

}  // namespace tapeflow::kernels
