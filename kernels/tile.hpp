// The register tile under matrix products and convolutions, and the loops that feed it, as compiled for this CPU.
#pragma once

#include <cstdint>

#include "kernels/gemm.hpp"

namespace tapeflow::kernels {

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

  /// out[i * out_stride] is the dot product of `vector` and row i of `matrix`.
  void (*dots)(const T* matrix, int64_t stride, int64_t rows, int64_t depth, const T* vector, T* out,
               int64_t out_stride);

  /// Applies an epilogue in place to a finished product.
  void (*finish)(T* c, int64_t stride, int64_t rows, int64_t columns, const Epilogue<T>& epilogue);

  int64_t padded(int64_t columns) const { return (columns + lanes - 1) & -lanes; }
};

template <class T>
const TileKernels<T>& tile_kernels();

/// The epilogue of the part of a product that starts at (`row`, `column`).
template <class T>
Epilogue<T> epilogue_from(Epilogue<T> epilogue, int64_t row, int64_t column) {
  if (epilogue.bias != nullptr) epilogue.bias += column;
  if (epilogue.addend != nullptr) epilogue.addend += row * epilogue.addend_stride + column;
  return epilogue;
}

}  // namespace tapeflow::kernels
