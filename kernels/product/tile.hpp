// The SIMD micro-kernel under matrix products and convolutions, and its packing loops, as compiled for this CPU.
//
// In c[m, n] = a[m, k] * b[k, n]:
// - a tile is a small rectangle of c whose sums stay in registers;
// - a panel is as many columns of b as the widest tile has;
// - a chunk is kChunkRows rows of a;
// - depth is an extent along k.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/product/gemm.hpp"

namespace tapeflow::kernels {

/// How many rows of a share one pass over a block of b. It is a multiple of the usual heights of tiles, 4, 6 and 8.
inline constexpr int64_t kChunkRows = 48;

/// A packed chunk keeps each group of this many rows together, column after column, so that the widest tile reads one
/// contiguous stream.
inline constexpr int64_t kGroupRows = 6;
/// The distance between groups in a packed chunk of that depth. Packing writes a little past the end of each.
constexpr int64_t packed_group_size(int64_t depth) { return kGroupRows * depth + 16; }

/// A product that is at most one panel wide. The left operand is read through two tables of offsets, as
/// a(i, p) = a[a_rows[i] + a_columns[p]]. That describes a matrix, its transpose and the patches of an image equally
/// well, and costs one integer load for each p.
template <class T>
struct Strip {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  const T* a;
  const int64_t* a_rows;
  const int64_t* a_columns;
  const T* b;  // Each row must be readable up to a whole number of vectors.
  int64_t b_stride;
  T* c;
  int64_t c_stride;
  bool accumulate;  // `c` holds a partial sum, which is added before the epilogue.
  Epilogue<T> epilogue;
  const T* next_b = nullptr;  // Optional: the b of the next strip, with the same stride, to prefetch during this one.
};

template <class T>
struct TileKernels {
  int64_t lanes;        // Values in a SIMD vector; a power of two.
  int64_t panel_width;  // Columns in the widest tile; a power of two.

  void (*multiply)(const Strip<T>& strip);

  /// Copies `depth` rows of `columns` values to rows that are padded to whole vectors.
  void (*pack)(const T* b, int64_t stride, int64_t depth, int64_t columns, T* panel);
  /// The same from a `b` that is stored transposed.
  void (*pack_transposed)(const T* b, int64_t stride, int64_t depth, int64_t columns, T* panel);

  /// Packs a chunk whose rows lie side by side, as those of a transposed matrix do: a(i, p) = a[i + a_columns[p]].
  void (*pack_left)(const T* a, const int64_t* a_columns, int64_t rows, int64_t depth, T* to);

  /// Applies an epilogue in place to a finished product.
  void (*apply_epilogue)(T* c, int64_t stride, int64_t rows, int64_t columns, const Epilogue<T>& epilogue);

  /// Rounds up to whole vectors.
  int64_t padded(int64_t columns) const { return (columns + lanes - 1) & -lanes; }

  /// The cost of one result that sums `depth` products, in the unit of work of kernels/runtime/parallel.hpp. Two
  /// vectors of multiply-adds count as one unit.
  int64_t cost(int64_t depth) const {
    return std::max<int64_t>(1, depth >> std::countr_zero(static_cast<uint64_t>(2 * lanes)));
  }
};

/// For float and double.
template <class T>
const TileKernels<T>& tile_kernels();

/// Sets `part` to the epilogue of the part of a product that starts at (`row`, `column`).
template <class T>
void offset_epilogue(const Epilogue<T>& whole, int64_t row, int64_t column, Epilogue<T>& part) {
  part.bias = whole.bias == nullptr ? nullptr : whole.bias + column;
  part.addend = whole.addend == nullptr ? nullptr : whole.addend + row * whole.addend_stride + column;
  part.addend_stride = whole.addend_stride;
  part.relu = whole.relu;
  part.ceiling = whole.ceiling;
}

}  // namespace tapeflow::kernels
