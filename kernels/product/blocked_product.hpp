// A product of any size on one thread, cut into blocks that stay in cache while the register tile works on them.
#pragma once

#include <cstdint>

#include "kernels/product/tile.hpp"

namespace tapeflow::kernels {

/// Steps that are summed in registers before the sum goes to memory: a panel of so many rows stays near the L1 cache.
inline constexpr int64_t kMaxBlockDepth = 320;

/// Where the i-th row or step of the left operand lies: at table[i], or without a table at i * stride.
struct Offsets {
  const int64_t* table = nullptr;
  int64_t stride = 0;
};

enum class Storage { plain, transposed, packed };

template <class T>
struct Product {
  int64_t m, n, k;  // All positive.
  const T* a;
  Offsets a_rows, a_steps;
  const T* b;
  Storage b_storage;
  int64_t b_stride;
  T* c;
  int64_t c_stride;
  bool stream = false;                    // Goes through a plain `b` once, in the order of its memory. For few rows.
  bool accumulate = false;                // Adds to what `c` holds.
  const Epilogue<T>* epilogue = nullptr;  // Its addend may be `c` only if one block holds all k steps.
};

template <class T>
void multiply_blocked(const TileKernels<T>& tile, const Product<T>& product);

/// Whether `multiply_blocked` would pack all of a plain `b`, rather than read it where it lies.
template <class T>
bool packs_plain(const TileKernels<T>& tile, int64_t m, int64_t k, int64_t b_stride);

/// Writes the `k * tile.padded(n)` values of the packed form: panel after panel, each with all its k rows.
template <class T>
void pack_panels(const TileKernels<T>& tile, const T* b, Storage storage, int64_t stride, int64_t k, int64_t n,
                 T* packed);

}  // namespace tapeflow::kernels
