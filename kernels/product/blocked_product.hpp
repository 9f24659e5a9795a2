// A product of any size on one thread, cut into blocks that stay in cache while the register tile works on them.
#pragma once

#include <cstdint>

#include "kernels/product/tile.hpp"

namespace tapeflow::kernels {

/// The largest extent of a block along k, which is how many products are summed in registers before the sum goes to
/// memory. A panel of b with this many rows is about the size of the L1 cache.
inline constexpr int64_t kMaxBlockDepth = 320;

/// The offsets of the rows, or of the columns, of the left operand: table[i] if there is a table, and else i * stride.
struct Offsets {
  const int64_t* table = nullptr;
  int64_t stride = 0;
};

/// How the right operand is stored: as [k, n], as [n, k], or as `pack_panels` writes it.
enum class Storage { plain, transposed, packed };

/// The operands of c[m, n] = a[m, k] * b[k, n]. Element (i, p) of `a` is at the sum of its row's and column's offsets.
template <class T>
struct BlockedOperands {
  int64_t m;  // All three extents are positive.
  int64_t n;
  int64_t k;
  const T* a;
  Offsets a_rows;
  Offsets a_columns;
  const T* b;
  Storage b_storage;
  int64_t b_stride;  // Between rows as they are stored. A packed `b` has none.
  T* c;
  int64_t c_stride;
  bool stream = false;                    // Reads a plain `b` once, in the order of its memory. Suits a small m.
  bool accumulate = false;                // Adds the product to `c` instead of overwriting it.
  const Epilogue<T>* epilogue = nullptr;  // Its addend may be `c` only if one block spans all of k.
};

template <class T>
void multiply_blocked(const TileKernels<T>& tile, const BlockedOperands<T>& operands);

/// Whether it is faster to pack all of a plain `b` than to read it in place.
template <class T>
bool should_pack_plain(const TileKernels<T>& tile, int64_t m, int64_t k, int64_t b_stride);

/// Packs a plain or transposed b[k, n] into `k * tile.padded(n)` values: panel after panel, each with all its k rows.
template <class T>
void pack_panels(const TileKernels<T>& tile, const T* b, Storage storage, int64_t stride, int64_t k, int64_t n,
                 T* packed);

}  // namespace tapeflow::kernels
