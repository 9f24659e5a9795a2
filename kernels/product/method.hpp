// Which kernel computes a floating product. The choice depends on the shape and the CPU alone.
#pragma once

#include "kernels/product/blocked_product.hpp"
#include "kernels/product/gemm.hpp"

namespace tapeflow::kernels {

enum class Method {
  tile,    // The register tile, on blocks that stay in cache.
  stream,  // The register tile, reading b once in the order of its memory.
  narrow,  // For few columns or rows: dot products, or the tile on the transposed product if a is stored transposed.
  split,   // The tile for the columns that fill whole vectors, and `narrow` for the rest.
  column,  // A transposed matrix by a vector.
  row,     // A vector by a plain matrix.
  blas,
};

template <class T>
Method choose_method(const TileKernels<T>& tile, const Gemm& shape);

// The strides of a[m, k] and b[k, n] as they enter the product, however they are stored.
inline int64_t a_row_stride(const Gemm& shape) { return shape.transpose_a ? 1 : shape.a_stride; }
inline int64_t a_column_stride(const Gemm& shape) { return shape.transpose_a ? shape.a_stride : 1; }
inline int64_t b_row_stride(const Gemm& shape) { return shape.transpose_b ? 1 : shape.b_stride; }
inline int64_t b_column_stride(const Gemm& shape) { return shape.transpose_b ? shape.b_stride : 1; }

// A transposed b of one row or one column can be read as a plain one.
inline Storage b_storage(const Gemm& shape) {
  return b_column_stride(shape) == 1 || shape.n == 1 ? Storage::plain : Storage::transposed;
}

}  // namespace tapeflow::kernels
