// Repeated eigenvalues and singular values, for float and double.
//
// The gradient through a factorisation divides by the gaps between values. Where a gap is zero the quotient is 0 / 0 at
// best, and its limit is a part of the loss's gradient G that the rule is not given. The rule does get the diagonal of
// G in the basis of the vectors, as the gradient of the values. If that diagonal is constant over the repeated values,
// and the basis is in general position, then G is a multiple of the identity there and the missing part is zero.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

/// The columns of a matrix of eigenvectors or singular vectors.
template <class T>
struct Vectors {
  T* data;
  int64_t length, count;
  int64_t element_stride, vector_stride;

  T& at(int64_t element, int64_t vector) const { return data[element * element_stride + vector * vector_stride]; }
};

// For a repeated value LAPACK tends to choose coordinate axes, along which a loss that uses the vectors can look like
// one that does not. These choose another basis of the same space, in general position. The values are sorted.

template <class T>
void mix_repeated_eigenvectors(const T* values, const Vectors<T>& vectors);

template <class T>
void mix_repeated_singular_vectors(const T* values, int64_t count, const Vectors<T>& left, const Vectors<T>& right);

/// A batch of spectra, and the gradients that reached them.
template <class T>
struct Spectra {
  int64_t batches, count;
  const T* values;
  const T* value_gradients;
  const T* errors;  // How far rounding may have moved each value.
};

/// Element (i, j) of the [batches, rows, count] `numerators` is about to be divided by values[j] + sign * values[i].
/// With a `sign` of 0 they may have any number of rows, and otherwise they are square.
template <class T>
struct GapQuotients {
  int sign;
  int64_t rows;
  const T* numerators;
  const T* magnitudes;  // For each value, the norm of its vectors' gradient, from which the numerators were summed.
  bool uses_values;     // Whether the loss depends on the values too, even if their gradient is zero here.
};

/// Gives 0 where the quotient is a 0 / 0 whose limit is zero, and NaN where it cannot be had. Elsewhere it gives the
/// highest order of derivative that has correct digits, which is 1 if only the quotient itself does.
template <class T>
void classify_gaps(const Spectra<T>& spectra, const GapQuotients<T>& quotients, T* out);

/// For a loss of the values alone: copies their gradients, with NaN where the loss has a kink. That is where it treats
/// equal values unequally, or has a slope at a singular value of zero.
template <class T>
void mark_kinks(const Spectra<T>& spectra, bool singular_values, T* out);

}  // namespace tapeflow::kernels
