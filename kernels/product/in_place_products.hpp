// Products with a vector, or with a few, on one thread. They use each value of the matrix once or a few times, so they
// read it in place: packing it for the register tile would take longer than the product.
//
// They are for float and double. `out` must overlap neither operand.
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

/// The dot product of row i of `matrix` and row j of `vectors` goes to out[i * row_stride + j * vector_stride].
template <class T>
struct DotProducts {
  StoredMatrix<T> matrix;
  StoredMatrix<T> vectors;  // Few enough to stay in cache.
  T* out;
  int64_t row_stride;
  int64_t vector_stride;
};

template <class T>
void compute_dot_products(const DotProducts<T>& products);

/// Sets `out` to the sum over i of weights[i * weight_stride] times row i.
template <class T>
void combine_rows(const StoredMatrix<T>& matrix, const T* weights, int64_t weight_stride, T* out);

}  // namespace tapeflow::kernels
