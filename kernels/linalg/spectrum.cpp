#include "kernels/linalg/spectrum.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

#include "kernels/reduce/norm.hpp"

namespace tapeflow::kernels {
namespace {

template <class T>
constexpr double kEpsilon = std::numeric_limits<T>::epsilon();

template <class T>
constexpr T kNaN = std::numeric_limits<T>::quiet_NaN();

// Half of the digits.
template <class T>
double half_precision() {
  return std::sqrt(kEpsilon<T>);
}

// The relative rounding error of what is computed from a matrix with that many values.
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

// Two values of one matrix, in magnitudes.
struct Pair {
  double gap, gradient_gap;
  double value, gradient;  // The larger of the two.
  double error;            // Of the gap.
};

// The spectrum of one matrix, and the sizes against which its gaps are measured.
template <class T>
struct OneSpectrum {
  OneSpectrum(const Spectra<T>& spectra, int64_t batch)
      : count(spectra.count),
        values(spectra.values + batch * count),
        gradients(spectra.value_gradients + batch * count),
        errors(spectra.errors + batch * count),
        largest_value(largest_magnitude(values, count)),
        largest_gradient(largest_magnitude(gradients, count)),
        rounding(rounding_error<T>(count)) {}

  // The pair whose gap is values[j] + sign * values[i].
  Pair pair(int64_t i, int64_t j, int sign) const {
    const auto other = [&](const T* numbers) { return sign == 0 ? 0 : sign * static_cast<double>(numbers[i]); };
    return {.gap = std::abs(values[j] + other(values)),
            .gradient_gap = std::abs(gradients[j] + other(gradients)),
            .value = std::max<double>(std::abs(values[j]), std::abs(other(values))),
            .gradient = std::max<double>(std::abs(gradients[j]), std::abs(other(gradients))),
            .error = errors[j] + std::abs(other(errors))};
  }

  double relative(double gap) const { return gap == 0 ? 0 : gap / largest_value; }

  // Whether rounding can account for the gap.
  bool is_tie(const Pair& pair) const { return pair.gap <= rounding * pair.value + pair.error; }

  int64_t count;
  const T *values, *gradients, *errors;
  double largest_value, largest_gradient, rounding;
};

// What the gap of a pair divides, in magnitudes.
struct Numerator {
  double value;
  double term;       // A typical one of the terms that it was summed from.
  double all_terms;  // The norm of the whole gradient of the vectors.
};

template <class T>
bool is_rounding_noise(const Numerator& numerator) {
  return numerator.value <= 8 * kEpsilon<T> * numerator.all_terms;
}

// The numerator of a matrix function does. Its quotient is a slope, which errors in the two values hardly change.
bool shrinks_with_gap(const Pair& pair, const Numerator& numerator) {
  const bool values_have_digits = pair.error < pair.value;
  return values_have_digits && numerator.value <= 16 * (pair.gap / pair.value) * numerator.term;
}

// The verdict on a quotient whose derivatives lose no more digits than it does.
constexpr double kEveryOrder = 64;

// A loss that changes over a distance `reach` has a derivative of order k in which terms of 1 / gap^k cancel to leave
// 1 / reach^k. This is the highest order whose relative error, epsilon * (reach / gap)^k, leaves a digit.
template <class T>
double highest_sound_order(double gap, double reach, int64_t count) {
  if (gap >= reach) return kEveryOrder;
  const double allowed_error = std::sqrt(count) / 16;  // One pair is a smaller part of a larger matrix.
  return std::clamp(std::floor(std::log(allowed_error / kEpsilon<T>) / std::log(reach / gap)), 1.0, kEveryOrder);
}

// Whether the quotient is a 0 / 0 because the loss is the same for any basis of the two vectors.
template <class T>
bool ignores_basis(const Pair& pair, const Numerator& numerator, const OneSpectrum<T>& spectrum, bool uses_values) {
  const double gap = spectrum.relative(pair.gap);
  // The gradients of a smooth loss differ by rounding, and by a modest multiple of the gap.
  const bool gradients_agree = pair.gradient_gap <= (spectrum.rounding + 16 * gap) * spectrum.largest_gradient;
  if (!gradients_agree || !is_rounding_noise<T>(numerator)) return false;
  if (gap > half_precision<T>() && highest_sound_order<T>(gap, 1, spectrum.count) >= 2)
    return false;  // Safe to divide.
  if (spectrum.is_tie(pair)) return true;
  // At distinct values, zeros prove nothing in two cases. At a minimum all gradients are zero. And the tiny values of a
  // diagonal matrix keep the axes as their vectors, so a loss on the elements between them gives them no gradient.
  const bool is_tiny_on_diagonal = gap <= spectrum.rounding && pair.error <= 2 * spectrum.rounding * pair.value;
  const bool may_hide_slope = is_tiny_on_diagonal && uses_values && pair.gradient == 0 && numerator.term > 0;
  return numerator.all_terms > 0 && !may_hide_slope;
}

template <class T>
double classify(const Pair& pair, const Numerator& numerator, const OneSpectrum<T>& spectrum, bool uses_values) {
  if (ignores_basis(pair, numerator, spectrum, uses_values)) return 0;
  // In float64 a quotient is also refused where both its parts have cancelled to their last five digits.
  constexpr double kCancelled = 1e-11;
  const bool digits_are_lost =
      pair.gap <= kCancelled * pair.value && numerator.value <= kCancelled * numerator.all_terms;
  if (digits_are_lost) return kNaN<double>;
  if (spectrum.is_tie(pair) && !(uses_values && shrinks_with_gap(pair, numerator))) return kNaN<double>;

  // The reach of a function is its size over its slope: about the value for a power, but 1 for exp at tiny values.
  const double quotient = is_rounding_noise<T>(numerator) ? 0 : numerator.value / pair.gap;
  const double size_over_slope = numerator.term == 0 ? 0 : numerator.term / (spectrum.largest_gradient + quotient);
  const double reach = std::max(pair.value, std::min(size_over_slope, spectrum.largest_value));
  if (pair.gap <= spectrum.rounding * reach) return kNaN<double>;

  // Where the loss tells the two vectors apart, its derivatives do grow as powers of 1 / gap, and nothing cancels.
  const double most_if_smooth = 16 * (spectrum.largest_gradient + numerator.term / pair.value);
  const bool tells_vectors_apart =
      uses_values ? spectrum.largest_gradient > 0 && quotient > most_if_smooth : quotient > 0;
  return tells_vectors_apart ? kEveryOrder : highest_sound_order<T>(pair.gap, reach, spectrum.count);
}

// It can be lenient: without the vectors, the result is the exact gradient at a matrix within rounding of this one.
template <class T>
bool is_kink(const Pair& pair, const OneSpectrum<T>& spectrum) {
  if (!spectrum.is_tie(pair) || pair.gradient_gap <= half_precision<T>() * spectrum.largest_gradient) return false;
  // The slope of a power or a logarithm changes in proportion to the value, however small that is.
  if (pair.gap > 0 && pair.gradient_gap <= std::min(16 * pair.gap / pair.value, 0.5) * pair.gradient) return false;
  // At a minimum of a smooth loss the gradients are all rounding noise, so they are compared with the gap instead.
  const double most_curvature = std::pow(kEpsilon<T>, -2.0 / 3);
  return pair.gradient_gap > most_curvature * spectrum.relative(pair.gap);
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
    const OneSpectrum<T> spectrum(spectra, batch);
    const T* magnitudes = quotients.magnitudes + batch * count;
    const double all_terms = euclidean_norm(magnitudes, count);
    const double share = 1 / std::sqrt(quotients.rows);  // Of one element in the norm of a vector.
    for (int64_t i = 0; i < quotients.rows; ++i) {
      for (int64_t j = 0; j < count; ++j, ++numerator, ++out) {
        // No vector turns toward itself, and a full set of vectors has no outside to turn toward.
        if (sign == 0 ? quotients.rows == count : i == j) {
          *out = 0;
          continue;
        }
        const double term = share * (sign == 0 ? magnitudes[j] : std::max(magnitudes[i], magnitudes[j]));
        *out = static_cast<T>(classify(spectrum.pair(i, j, sign), {std::abs(*numerator), term, all_terms}, spectrum,
                                       quotients.uses_values));
      }
    }
  }
}

template <class T>
void mark_kinks(const Spectra<T>& spectra, bool singular_values, T* out) {
  for (int64_t batch = 0; batch < spectra.batches; ++batch, out += spectra.count) {
    const OneSpectrum<T> spectrum(spectra, batch);
    std::copy_n(spectrum.gradients, spectrum.count, out);
    for (int64_t i = 0; i < spectrum.count; ++i) {
      if (singular_values && is_kink(spectrum.pair(i, i, 0), spectrum)) out[i] = kNaN<T>;
      if (i > 0 && is_kink(spectrum.pair(i - 1, i, -1), spectrum)) {
        out[i - 1] = kNaN<T>;
        out[i] = kNaN<T>;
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
