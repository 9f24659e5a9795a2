#include "kernels/linalg/generic_basis.hpp"

#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

#include "kernels/linalg/spectrum.hpp"

namespace tapeflow::kernels {
namespace {

// Irrational numbers, so that the fractional parts of their multiples are in no simple ratio to each other.
constexpr double kFirstSeed = std::numbers::phi;
constexpr double kSecondSeed = std::numbers::sqrt2;

// Term `index` of a fixed sequence in [1, 2) that has no pattern which a loss is likely to share.
double generic_number(int64_t index, double seed) { return 1 + std::fmod(static_cast<double>(index + 1) * seed, 1); }

// Mixes vectors [first, end) with each other by a Householder reflection, which keeps them orthonormal.
template <class T>
void reflect(const Vectors<T>& vectors, int64_t first, int64_t end, double seed) {
  if (end - first < 2) return;
  std::vector<double> normal(end - first);
  double squared_length = 0;
  for (int64_t i = 0; i < end - first; ++i) {
    normal[i] = generic_number(i, seed);
    squared_length += normal[i] * normal[i];
  }

  for (int64_t element = 0; element < vectors.length; ++element) {
    double along = 0;
    for (int64_t j = first; j < end; ++j) along += vectors.at(element, j) * normal[j - first];
    along *= 2 / squared_length;
    for (int64_t j = first; j < end; ++j) vectors.at(element, j) -= static_cast<T>(along * normal[j - first]);
  }
}

// A direction in general position that is orthogonal to all the vectors. It is not normalised.
template <class T>
std::vector<double> orthogonal_direction(const Vectors<T>& vectors, double seed) {
  std::vector<double> direction(vectors.length);
  for (int64_t i = 0; i < vectors.length; ++i) direction[i] = std::sqrt(generic_number(i, seed));

  for (int pass = 0; pass < 2; ++pass) {  // Gram-Schmidt needs a second pass to be accurate.
    for (int64_t j = 0; j < vectors.count; ++j) {
      double along = 0;
      for (int64_t i = 0; i < vectors.length; ++i) along += direction[i] * vectors.at(i, j);
      for (int64_t i = 0; i < vectors.length; ++i) direction[i] -= along * vectors.at(i, j);
    }
  }
  return direction;
}

// Rotates the last vector partly out of the space that the vectors span, by an angle of `seed` radians.
template <class T>
void rotate_last_outward(const Vectors<T>& vectors, double seed) {
  const std::vector<double> outward = orthogonal_direction(vectors, seed);
  double squared_length = 0;
  for (const double part : outward) squared_length += part * part;
  if (squared_length < std::numeric_limits<T>::epsilon()) return;

  const double share = std::sin(seed) / std::sqrt(squared_length);
  for (int64_t element = 0; element < vectors.length; ++element) {
    T& last = vectors.at(element, vectors.count - 1);
    last = static_cast<T>(std::cos(seed) * last + share * outward[element]);
  }
}

// Mixes the vectors from `first` on, whose singular values are zero or do not exist. Such vectors need only be
// orthogonal to the earlier ones, so they can also be rotated out of their present span.
template <class T>
void mix_null_vectors(const Vectors<T>& vectors, int64_t first, double seed) {
  if (vectors.count < vectors.length) rotate_last_outward(vectors, seed);
  reflect(vectors, first, vectors.count, seed);
}

// The end of the run of values that equal values[first] up to rounding. The tolerance is relative to that value and not
// to the largest, since LAPACK can resolve the tiny values of a graded matrix.
template <class T>
int64_t end_of_repeats(const T* values, int64_t first, int64_t count) {
  if (!std::isfinite(values[first])) return first + 1;
  const double tolerance = spectrum_rounding_error<T>(count) * std::abs(values[first]);
  int64_t end = first + 1;
  while (end < count && std::abs(values[end] - values[first]) <= tolerance) ++end;
  return end;
}

}  // namespace

template <class T>
void mix_repeated_eigenvectors(const T* values, const Vectors<T>& vectors) {
  int64_t first = 0;
  while (first < vectors.count) {
    const int64_t end = end_of_repeats(values, first, vectors.count);
    reflect(vectors, first, end, kFirstSeed);
    first = end;
  }
}

template <class T>
void mix_repeated_singular_vectors(const T* values, int64_t count, const Vectors<T>& left, const Vectors<T>& right) {
  // The left and right vectors of a nonzero value must get the same reflection, or the factors' product would change.
  int64_t first = 0;
  while (first < count && values[first] != 0) {
    const int64_t end = end_of_repeats(values, first, count);
    reflect(left, first, end, kFirstSeed);
    reflect(right, first, end, kFirstSeed);
    first = end;
  }
  if (first == count) return;

  mix_null_vectors(left, first, kFirstSeed);
  mix_null_vectors(right, first, kSecondSeed);
}

template void mix_repeated_eigenvectors(const float*, const Vectors<float>&);
template void mix_repeated_eigenvectors(const double*, const Vectors<double>&);
template void mix_repeated_singular_vectors(const float*, int64_t, const Vectors<float>&, const Vectors<float>&);
template void mix_repeated_singular_vectors(const double*, int64_t, const Vectors<double>&, const Vectors<double>&);

}  // namespace tapeflow::kernels
