// Deciding whether the gradient of `eigh` or `svd` exists at repeated or nearly repeated values, for float and double.
//
// The gradient through the vectors divides by the gaps between values. Where a gap is zero, the quotient is at best
// 0 / 0. Its limit is then an off-diagonal element of G, the loss's gradient in the basis of the vectors, and the
// gradient rule is not given that element. It is given the diagonal of G, which is the gradient of the values. If that
// diagonal is constant over the repeated values, and the basis is in general position (see generic_basis.hpp), then G
// is a multiple of the identity on their space, and the limit is zero.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

namespace tapeflow::kernels {

/// The allowance for the relative rounding error of what is computed from a matrix with `count` values.
template <class T>
double spectrum_rounding_error(int64_t count) {
  return (8 + 2 * std::sqrt(count)) * std::numeric_limits<T>::epsilon();
}

/// The sorted eigenvalues or singular values of a batch of matrices. Each array is [batches, count].
template <class T>
struct Spectra {
  int64_t batches;
  int64_t count;
  const T* values;
  const T* value_gradients;  // The upstream gradient of the values.
  const T* errors;           // How far rounding may have moved each value.
};

/// Element (i, j) of the [batches, rows, count] `numerators` is about to be divided by values[j] + sign * values[i].
template <class T>
struct GapQuotients {
  int sign;      // -1, 0 or 1.
  int64_t rows;  // Equal to `count`, unless the sign is 0.
  const T* numerators;
  const T* magnitudes;  // For each value, the norm of its vectors' gradient, from which the numerators were summed.
  bool uses_values;     // Whether the loss depends on the values too, even if their gradient is zero here.
};

/// Writes a verdict for each quotient:
/// - 0 if it is a 0 / 0 whose limit is zero;
/// - NaN if it does not exist, or cannot be computed from the factors;
/// - otherwise the highest order of derivative that has a correct digit, where order 1 is the quotient itself.
template <class T>
void classify_gaps(const Spectra<T>& spectra, const GapQuotients<T>& quotients, T* out);

/// For a loss of the values alone: copies their gradients, with NaN where the loss has a kink. It has one where it
/// gives equal values different gradients, or gives a gradient to a singular value of zero.
template <class T>
void mark_kinks(const Spectra<T>& spectra, bool singular_values, T* out);

}  // namespace tapeflow::kernels
