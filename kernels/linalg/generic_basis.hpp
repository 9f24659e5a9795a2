// Choosing the vectors of repeated eigenvalues and singular values, for float and double.
//
// Any orthonormal basis of a repeated value's space is a valid answer, and LAPACK tends to give coordinate axes. Along
// those, a loss that depends on the basis can look like one that does not, which would mislead the checks in
// spectrum.hpp. These functions rotate the basis into general position, in a way that is the same on every run.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

/// A view of `count` vectors of `length` elements, which may be the rows or the columns of a matrix.
template <class T>
struct Vectors {
  T* data;
  int64_t length;
  int64_t count;
  int64_t element_stride;
  int64_t vector_stride;

  T& at(int64_t element, int64_t vector) const { return data[element * element_stride + vector * vector_stride]; }
};

/// `values` is sorted, and has an entry for each of the orthonormal vectors.
template <class T>
void mix_repeated_eigenvectors(const T* values, const Vectors<T>& vectors);

/// The `count` values are in descending order. Either side may have more vectors than that.
template <class T>
void mix_repeated_singular_vectors(const T* values, int64_t count, const Vectors<T>& left, const Vectors<T>& right);

}  // namespace tapeflow::kernels
