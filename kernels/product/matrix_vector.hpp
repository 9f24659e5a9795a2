// Products of a matrix and a vector, on one thread. They use each value of the matrix once, so they read it in place:
// packing it for the register tile would take longer than the product.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

/// A row-major matrix with at least one row and one column.
template <class T>
struct StoredMatrix {
  const T* values;
  int64_t rows;
  int64_t columns;
  int64_t stride;  // Between rows.
};

/// For float and double, as compiled for this CPU. `out` must overlap neither operand.
template <class T>
struct MatrixVectorKernels {
  /// Sets out[i * out_stride] to the dot product of `vector` and row i.
  void (*dot_rows)(const StoredMatrix<T>& matrix, const T* vector, T* out, int64_t out_stride);

  /// Sets `out` to the sum over i of weights[i * weight_stride] times row i.
  void (*combine_rows)(const StoredMatrix<T>& matrix, const T* weights, int64_t weight_stride, T* out);
};

template <class T>
const MatrixVectorKernels<T>& matrix_vector_kernels();

}  // namespace tapeflow::kernels
