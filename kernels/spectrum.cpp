#include "kernels/spectrum.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

namespace tapeflow::kernels {
namespace {

template <class T>
constexpr double kEpsilon = std::numeric_limits<T>::epsilon();

// Half of the digits.
template <class T>
double half_precision() {
  return std::sqrt(kEpsilon<T>);
}

// How far rounding moves the values of a matrix, relative to the largest.
template <class T>
double rounding_error(int64_t count) {
  return (8 + 2 * std::sqrt(count)) * kEpsilon<T>;
}

template <class T>
double largest_magnitude(const T* values, int64_t count) {
  double largest = 0;
  for (int64_t i = 0; i < count; ++i) largest = std::max<double>(largest, std::abs(values[i]));
  return largest;
}

// Irrational steps, whose multiples stand in no simple ratio to each other.
constexpr double kFirstStep = std::numbers::phi;
constexpr double kSecondStep = std::numbers::sqrt2;

double generic_number(int64_t index, double step) { return 1 + std::fmod(static_cast<double>(index + 1) * step, 1); }

// Applies a Householder reflection to the vectors from `first` up to `end`.
template <class T>
void reflect(const Vectors<T>& vectors, int64_t first, int64_t end, double step) {
  if (end - first < 2) return;
  std::vector<double> normal(end - first);
  double squared_length = 0;
  for (int64_t i = 0; i < end - first; ++i) {
    normal[i] = generic_number(i, step);
    squared_length += normal[i] * normal[i];
  }
  for (int64_t element = 0; element < vectors.length; ++element) {
    double along = 0;
    for (int64_t j = first; j < end; ++j) along += vectors.at(element, j) * normal[j - first];
    along *= 2 / squared_length;
    for (int64_t j = first; j < end; ++j) vectors.at(element, j) -= static_cast<T>(along * normal[j - first]);
  }
}

// Turns the last vector part of the way out of the space that they all span.
template <class T>
void turn_last_outward(const Vectors<T>& vectors, double step) {
  std::vector<double> outward(vectors.length);
  for (int64_t element = 0; element < vectors.length; ++element) {
    outward[element] = std::sqrt(generic_number(element, step));
  }
  for (int pass = 0; pass < 2; ++pass) {  // Gram-Schmidt needs a second pass to be accurate.
    for (int64_t j = 0; j < vectors.count; ++j) {
      double along = 0;
      for (int64_t element = 0; element < vectors.length; ++element) along += outward[element] * vectors.at(element, j);
      for (int64_t element = 0; element < vectors.length; ++element) outward[element] -= along * vectors.at(element, j);
    }
  }
  double squared_length = 0;
  for (const double part : outward) squared_length += part * part;
  if (squared_length < kEpsilon<T>) return;
  const double share = std::sin(step) / std::sqrt(squared_length);
  for (int64_t element = 0; element < vectors.length; ++element) {
    T& last = vectors.at(element, vectors.count - 1);
    last = static_cast<T>(std::cos(step) * last + share * outward[element]);
  }
}

// The vectors from `first` on have a singular value of zero, or none, so any that are orthogonal to the rest will do.
template <class T>
void mix_null_vectors(const Vectors<T>& vectors, int64_t first, double step) {
  if (vectors.count < vectors.length) turn_last_outward(vectors, step);
  reflect(vectors, first, vectors.count, step);
}

// Compares values with each other and not with the largest, since LAPACK can resolve tiny values of a graded matrix.
template <class T>
int64_t end_of_repeats(const T* values, int64_t first, int64_t count) {
  const double tolerance = rounding_error<T>(count) * std::abs(values[first]);
  int64_t end = first + 1;
  while (end < count && std::abs(values[end] - values[first]) <= tolerance) ++end;
  return end;
}

// The sizes against which one spectrum's gaps are measured.
template <class T>
struct Scales {
  Scales(const T* values, const T* gradients, int64_t count)
      : value(largest_magnitude(values, count)),
        gradient(largest_magnitude(gradients, count)),
        rounding(rounding_error<T>(count)) {}

  double relative(double gap) const { return gap == 0 ? 0 : gap / value; }

  double value, gradient, rounding;
};

// One quotient: the magnitudes of the two values' gap, of their gradients' gap, and of what it divides.
struct Quotient {
  double gap, gradient_gap, numerator;
};

template <class T>
T classify(const Quotient& q, const Scales<T>& scales, double value, double magnitude) {
  const double gap = scales.relative(q.gap);
  const bool numerator_is_noise = q.numerator <= 8 * kEpsilon<T> * magnitude;
  // The gradients of a smooth loss differ by rounding, and by a modest multiple of the gap.
  const bool gradients_agree = q.gradient_gap <= (scales.rounding + 16 * gap) * scales.gradient;
  if (gap <= half_precision<T>() && numerator_is_noise && gradients_agree) return 0;
  // In float64 a quotient is also refused where both its parts have cancelled to their last five digits.
  constexpr double kCancelled = 1e-11;
  const bool digits_are_lost = q.gap <= kCancelled * std::abs(value) && q.numerator <= kCancelled * magnitude;
  return gap <= scales.rounding || digits_are_lost ? std::numeric_limits<T>::quiet_NaN() : 1;
}

// It can be lenient: without the vectors, the result is the exact gradient at a matrix within rounding of this one.
template <class T>
bool is_kink(double gap, double gradient_gap, const Scales<T>& scales) {
  if (scales.relative(gap) > scales.rounding || gradient_gap <= half_precision<T>() * scales.gradient) return false;
  // At a minimum of a smooth loss the gradients are all rounding noise, so they are compared with the gap instead.
  const double most_curvature = std::pow(kEpsilon<T>, -2.0 / 3);
  return gradient_gap > most_curvature * scales.relative(gap);
}

}  // namespace

template <class T>
void mix_repeated_eigenvectors(const T* values, const Vectors<T>& vectors) {
  for (int64_t first = 0; first < vectors.count;) {
    const int64_t end = end_of_repeats(values, first, vectors.count);
    reflect(vectors, first, end, kFirstStep);
    first = end;
  }
}

template <class T>
void mix_repeated_singular_vectors(const T* values, int64_t count, const Vectors<T>& left, const Vectors<T>& right) {
  int64_t first = 0;
  while (first < count && values[first] != 0) {
    const int64_t end = end_of_repeats(values, first, count);
    reflect(left, first, end, kFirstStep);
    reflect(right, first, end, kFirstStep);
    first = end;
  }
  if (first == count) return;
  mix_null_vectors(left, first, kFirstStep);
  mix_null_vectors(right, first, kSecondStep);
}

template <class T>
void classify_gaps(const Spectra<T>& spectra, const GapQuotients<T>& quotients, T* out) {
  const int64_t count = spectra.count;
  const int sign = quotients.sign;
  const T* numerator = quotients.numerators;
  for (int64_t batch = 0; batch < spectra.batches; ++batch) {
    const T* values = spectra.values + batch * count;
    const T* gradients = spectra.value_gradients + batch * count;
    const Scales<T> scales(values, gradients, count);
    for (int64_t i = 0; i < quotients.rows; ++i) {
      const double other_value = sign == 0 ? 0 : sign * static_cast<double>(values[i]);
      const double other_gradient = sign == 0 ? 0 : sign * static_cast<double>(gradients[i]);
      for (int64_t j = 0; j < count; ++j, ++numerator, ++out) {
        // No vector turns toward itself, and a full set of vectors has no outside to turn toward.
        const bool is_void = sign == 0 ? quotients.rows == count : i == j;
        const Quotient q = {std::abs(values[j] + other_value), std::abs(gradients[j] + other_gradient),
                            std::abs(*numerator)};
        *out = is_void ? 0 : classify(q, scales, values[j], quotients.magnitudes[batch]);
      }
    }
  }
}

template <class T>
void mark_kinks(const Spectra<T>& spectra, bool singular_values, T* out) {
  constexpr T kNaN = std::numeric_limits<T>::quiet_NaN();
  const int64_t count = spectra.count;
  for (int64_t batch = 0; batch < spectra.batches; ++batch, out += count) {
    const T* values = spectra.values + batch * count;
    const T* gradients = spectra.value_gradients + batch * count;
    const Scales<T> scales(values, gradients, count);
    std::copy_n(gradients, count, out);
    for (int64_t i = 0; i < count; ++i) {
      if (singular_values && is_kink(values[i], std::abs(gradients[i]), scales)) out[i] = kNaN;
      if (i > 0 && is_kink(std::abs(values[i] - values[i - 1]), std::abs(gradients[i] - gradients[i - 1]), scales)) {
        out[i - 1] = kNaN;
        out[i] = kNaN;
      }
    }
  }
}

template void mix_repeated_eigenvectors(const float*, const Vectors<float>&);
template void mix_repeated_eigenvectors(const double*, const Vectors<double>&);
template void mix_repeated_singular_vectors(const float*, int64_t, const Vectors<float>&, const Vectors<float>&);
template void mix_repeated_singular_vectors(const double*, int64_t, const Vectors<double>&, const Vectors<double>&);
template void classify_gaps(const Spectra<float>&, const GapQuotients<float>&, float*);
template void classify_gaps(const Spectra<double>&, const GapQuotients<double>&, double*);
template void mark_kinks(const Spectra<float>&, bool, float*);
template void mark_kinks(const Spectra<double>&, bool, double*);

}  // namespace tapeflow::kernels
