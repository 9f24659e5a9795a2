// The register tile under matrix products and convolutions, and the loops that feed it, as compiled for this CPU.
#pragma once

#include <bit>
#include <cstdint>

#include "kernels/product/gemm.hpp"

namespace tapeflow::kernels {

/// Rows that share one pass over a block of b: a multiple of every tile's height.
inline constexpr int64_t kChunkRows = 48;

/// A product at most one panel wide. The left operand is read through two tables, a(i, p) = a[a_rows[i] + a_steps[p]],
/// which describe a matrix, its transpose and the patches of an image equally well, for one integer load a step.
template <class T>
struct Strip {
  int64_t rows, columns, depth;
  const T* a;
  const int64_t* a_rows;
  const int64_t* a_steps;
  const T* b;  // Each row can be read up to a whole number of vectors.
  int64_t b_stride;
  T* c;
  int64_t c_stride;
  bool accumulate;  // `c` holds the sum over earlier steps, which is added before the epilogue.
  Epilogue<T> epilogue;
};

template <class T>
struct TileKernels {
  int64_t lanes;        // Values in a vector; a power of two.
  int64_t panel_width;  // Columns in the widest tile; a power of two.

  void (*multiply)(const Strip<T>& strip);

  /// Copies `depth` rows of `columns` values to rows that are padded to whole vectors.
  void (*pack)(const T* b, int64_t stride, int64_t depth, int64_t columns, T* panel);
  /// The same from a `b` that is stored transposed.
  void (*pack_transposed)(const T* b, int64_t stride, int64_t depth, int64_t columns, T* panel);

  /// Copies a(i, p) to to[p * kChunkRows + i]. Fast where the offsets of the rows mostly increase by one.
  void (*pack_left)(const T* a, const int64_t* a_rows, const int64_t* a_steps, int64_t rows, int64_t depth, T* to);

  /// out[i * out_stride] is the dot product of `vector` and row i of `matrix`.
  void (*dots)(const T* matrix, int64_t stride, int64_t rows, int64_t depth, const T* vector, T* out,
               int64_t out_stride);

  /// Applies an epilogue in place to a finished product.
  void (*finish)(T* c, int64_t stride, int64_t rows, int64_t columns, const Epilogue<T>& epilogue);

  int64_t padded(int64_t columns) const { return (columns + lanes - 1) & -lanes; }

  /// The work of one result that sums `depth` products, as parallel.hpp counts it.
  int64_t cost(int64_t depth) const { return 1 + (depth >> std::countr_zero(static_cast<uint64_t>(2 * lanes))); }
};

template <class T>
const TileKernels<T>& tile_kernels();

/// Sets `part` to the epilogue of the part of a product that starts at (`row`, `column`).
template <class T>
void take_epilogue(const Epilogue<T>& whole, int64_t row, int64_t column, Epilogue<T>& part) {
  part.bias = whole.bias == nullptr ? nullptr : whole.bias + column;
  part.addend = whole.addend == nullptr ? nullptr : whole.addend + row * whole.addend_stride + column;
  part.addend_stride = whole.addend_stride;
  part.relu = whole.relu;
}

}  // namespace tapeflow::kernels
