#include "kernels/product/blocked_product.hpp"

#include <algorithm>
#include <array>

#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {
namespace {

// A block of b this large leaves room for the rows of a and c in the smallest L2 cache that is common, 512 KiB.
constexpr int64_t kBlockRowBytes = 1024;
constexpr int64_t kL1Bytes = 32 << 10;
constexpr int64_t kStreamedRows = 16;  // As many as the CPU's prefetcher follows at once.

constexpr std::array<int64_t, kMaxBlockDepth> multiples_of(int64_t stride) {
  std::array<int64_t, kMaxBlockDepth> table{};
  for (int64_t i = 0; i < kMaxBlockDepth; ++i) table[i] = i * stride;
  return table;
}
constexpr auto kConsecutive = multiples_of(1);
constexpr auto kChunkSteps = multiples_of(kChunkRows);

// Presents Offsets to the tile, which reads only tables, as a start and a table of at most N entries.
template <int64_t N>
class OffsetTable {
 public:
  OffsetTable(const Offsets& offsets, int64_t count) : offsets_(offsets) {
    if (offsets.table != nullptr || offsets.stride == 1) return;
    const int64_t stride = offsets.stride, size = std::min(count, N);
#pragma GCC unroll 4
    for (int64_t i = 0; i < size; ++i) multiples_[i] = i * stride;
  }

  int64_t distance() const { return table(0)[1] - table(0)[0]; }
  int64_t start(int64_t first) const { return first * offsets_.stride; }
  const int64_t* table(int64_t first) const {
    if (offsets_.table != nullptr) return offsets_.table + first;
    return offsets_.stride == 1 ? kConsecutive.data() : multiples_;
  }

 private:
  const Offsets& offsets_;
  int64_t multiples_[N];
};

// Blocks of equal depth, so that the last is not a short one.
int64_t block_depth(int64_t k, int64_t most) {
  if (k <= most) return k;
  const int64_t blocks = (k + most - 1) / most;
  return (k + blocks - 1) / blocks;
}

template <class T>
class BlockedProduct {
 public:
  BlockedProduct(const TileKernels<T>& tile, const Product<T>& product)
      : tile_(tile),
        product_(product),
        depth_(block_depth(product.k, product.stream ? kStreamedRows : kMaxBlockDepth)),
        width_(product.stream ? product.n : kBlockRowBytes / sizeof(T)),
        first_copied_(first_copied_column()),
        rows_(product.a_rows, product.m),
        steps_(product.a_steps, depth_),
        block_(depth_ * tile.padded(std::min(width_, product.n - first_copied_))),
        chunk_(packs_left() ? depth_ * kChunkRows : 0) {}

  void run() const {
    for (int64_t column = 0; column < product_.n; column += width_) {
      for (int64_t step = 0; step < product_.k; step += depth_) {
        multiply_block(column, std::min(product_.n, column + width_), step, std::min(depth_, product_.k - step));
      }
    }
  }

 private:
  // Columns before this one are read where they lie. A last panel that ends within a vector never is.
  int64_t first_copied_column() const {
    const Product<T>& p = product_;
    if (p.b_storage == Storage::packed) return p.n;
    if (p.b_storage == Storage::transposed || packs_plain(tile_, p.m, p.k, p.b_stride)) return 0;
    return tile_.padded(p.n) == p.n ? p.n : p.n & -tile_.panel_width;
  }

  // A transposed `a` takes a cache line for each step. When those lie far apart they crowd into a few of the cache's
  // sets, and each panel would fetch them anew.
  bool packs_left() const {
    const Product<T>& p = product_;
    if (p.n < 8 * tile_.panel_width || p.m < kChunkRows || p.k < 16) return false;
    return rows_.distance() == 1 && steps_.distance() > 2 * kChunkRows;
  }

  void multiply_block(int64_t begin, int64_t end, int64_t step, int64_t depth) const {
    const Product<T>& p = product_;
    const int64_t copied = std::max(begin, first_copied_);
    if (copied < end) {
      const int64_t offset = p.b_storage == Storage::plain ? step * p.b_stride + copied : copied * p.b_stride + step;
      pack_panels(tile_, p.b + offset, p.b_storage, p.b_stride, depth, end - copied, block_.data());
    }

    Strip<T> strip;
    strip.depth = depth;
    strip.c_stride = p.c_stride;
    strip.accumulate = p.accumulate || step > 0;
    for (int64_t row = 0; row < p.m; row += kChunkRows) {
      strip.rows = std::min(kChunkRows, p.m - row);
      strip.a = p.a + rows_.start(row) + steps_.start(step);
      strip.a_rows = rows_.table(row);
      strip.a_steps = steps_.table(step);
      if (chunk_.data() != nullptr) {
        tile_.pack_left(strip.a, strip.a_rows, strip.a_steps, strip.rows, depth, chunk_.data());
        strip.a = chunk_.data();
        strip.a_rows = kConsecutive.data();
        strip.a_steps = kChunkSteps.data();
      }
      for (int64_t column = begin; column < end; column += tile_.panel_width) {
        strip.columns = std::min(tile_.panel_width, end - column);
        strip.b_stride = tile_.padded(strip.columns);
        if (column >= copied) {
          strip.b = block_.data() + (column - copied) * depth;
        } else if (p.b_storage == Storage::packed) {
          strip.b = p.b + column * p.k + step * strip.b_stride;
        } else {
          strip.b = p.b + step * p.b_stride + column;
          strip.b_stride = p.b_stride;
        }
        strip.c = p.c + row * p.c_stride + column;
        if (p.epilogue != nullptr && step + depth == p.k) take_epilogue(*p.epilogue, row, column, strip.epilogue);
        tile_.multiply(strip);
      }
    }
  }

  const TileKernels<T>& tile_;
  const Product<T>& product_;
  int64_t depth_, width_;  // Of a block of b.
  int64_t first_copied_;
  OffsetTable<kChunkRows> rows_;
  OffsetTable<kMaxBlockDepth> steps_;
  Scratch<T> block_, chunk_;
};

}  // namespace

template <class T>
void multiply_blocked(const TileKernels<T>& tile, const Product<T>& product) {
  BlockedProduct<T>(tile, product).run();
}

template <class T>
bool packs_plain(const TileKernels<T>& tile, int64_t m, int64_t k, int64_t b_stride) {
  const int64_t row_bytes = b_stride * static_cast<int64_t>(sizeof(T));
  const bool crowds_l2 = row_bytes > 2048;             // Rows this far apart can fall into too few of the cache's sets.
  if (m <= (crowds_l2 ? 16 : 64)) return false;        // Too few rows share the cost.
  if (tile.padded(b_stride) != b_stride) return true;  // Loads would straddle cache lines.
  if (b_stride <= tile.panel_width) return false;      // It is a panel already.
  if (tile.panel_width * sizeof(T) >= 256 && !crowds_l2) return false;  // So wide a panel streams as fast in place.
  return std::min(k, kMaxBlockDepth) * row_bytes > kL1Bytes;
}

template <class T>
void pack_panels(const TileKernels<T>& tile, const T* b, Storage storage, int64_t stride, int64_t k, int64_t n,
                 T* packed) {
  // Either way `b` is read along its rows, a few at a time, which the CPU's prefetcher can follow.
  const int64_t band = storage == Storage::transposed ? k : kStreamedRows;
  for (int64_t step = 0; step < k; step += band) {
    for (int64_t column = 0; column < n; column += tile.panel_width) {
      const int64_t columns = std::min(tile.panel_width, n - column);
      T* const to = packed + column * k + step * tile.padded(columns);
      if (storage == Storage::transposed) {
        tile.pack_transposed(b + column * stride, stride, k, columns, to);
      } else {
        tile.pack(b + step * stride + column, stride, std::min(band, k - step), columns, to);
      }
    }
  }
}

template void multiply_blocked(const TileKernels<float>&, const Product<float>&);
template void multiply_blocked(const TileKernels<double>&, const Product<double>&);
template bool packs_plain(const TileKernels<float>&, int64_t, int64_t, int64_t);
template bool packs_plain(const TileKernels<double>&, int64_t, int64_t, int64_t);
template void pack_panels(const TileKernels<float>&, const float*, Storage, int64_t, int64_t, int64_t, float*);
template void pack_panels(const TileKernels<double>&, const double*, Storage, int64_t, int64_t, int64_t, double*);

}  // namespace tapeflow::kernels
