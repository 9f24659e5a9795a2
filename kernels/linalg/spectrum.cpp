#include "kernels/linalg/spectrum.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/reduce/norm.hpp"

namespace tapeflow::kernels {
namespace {

template <class T>
constexpr double kEpsilon = std::numeric_limits<T>::epsilon();

template <class T>
constexpr T kNaN = std::numeric_limits<T>::quiet_NaN();

// The verdicts of `classify_gaps`, other than a particular order.
constexpr double kLimitIsZero = 0;
constexpr double kUndefined = kNaN<double>;
constexpr double kEveryOrder = 64;  // No derivative loses more digits than the quotient itself.

// Values of GapQuotients::sign.
constexpr int kDifference = -1;
constexpr int kGapFromZero = 0;

// How many times faster than the values a smooth loss's gradient is allowed to change, both relative to their sizes.
constexpr double kMostRelativeSlope = 16;

// The relative error at which half of the digits are lost.
template <class T>
double half_of_digits() {
  return std::sqrt(kEpsilon<T>);
}

template <class T>
double largest_magnitude(const T* values, int64_t count) {
  double largest = 0;
  for (int64_t i = 0; i < count; ++i) largest = std::max<double>(largest, std::abs(values[i]));
  return largest;
}

// Two values of one matrix. All the fields are absolute values.
struct ValuePair {
  double gap;
  double gradient_gap;  // The corresponding gap between their gradients.
  double value;         // The larger of the two values.
  double gradient;      // The larger of the two gradients.
  double error;         // How far rounding may have moved the gap.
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
        rounding(spectrum_rounding_error<T>(count)) {}

  // The pair whose gap is values[j] + sign * values[i]. With kGapFromZero, `i` may be out of range.
  ValuePair pair(int64_t i, int64_t j, int sign) const {
    const auto other = [&](const T* numbers) {
      return sign == kGapFromZero ? 0 : sign * static_cast<double>(numbers[i]);
    };
    return {.gap = std::abs(values[j] + other(values)),
            .gradient_gap = std::abs(gradients[j] + other(gradients)),
            .value = std::max<double>(std::abs(values[j]), std::abs(other(values))),
            .gradient = std::max<double>(std::abs(gradients[j]), std::abs(other(gradients))),
            .error = errors[j] + std::abs(other(errors))};
  }

  double relative_gap(const ValuePair& pair) const { return pair.gap == 0 ? 0 : pair.gap / largest_value; }

  // Whether rounding can account for the gap.
  bool is_tie(const ValuePair& pair) const { return pair.gap <= rounding * pair.value + pair.error; }

  int64_t count;
  const T* values;
  const T* gradients;
  const T* errors;
  double largest_value;
  double largest_gradient;
  double rounding;  // The allowance for relative rounding error.
};

// The number that is divided by a pair's gap. All the fields are absolute values.
struct Numerator {
  double value;
  double term;       // The size of a typical term of the sum that gave it.
  double all_terms;  // The norm of the whole gradient of the vectors.
};

template <class T>
bool is_rounding_noise(const Numerator& numerator) {
  constexpr double kRoundings = 8;
  return numerator.value <= kRoundings * kEpsilon<T> * numerator.all_terms;
}

// Whether the numerator is small in proportion to the gap, as it is for a matrix function v * diag(f(e)) *
// transpose(v). The quotient is then a slope of f, which errors in the two values hardly change.
bool shrinks_with_gap(const ValuePair& pair, const Numerator& numerator) {
  const bool values_have_digits = pair.error < pair.value;
  return values_have_digits && numerator.value <= kMostRelativeSlope * (pair.gap / pair.value) * numerator.term;
}

// Suppose that the loss varies on a length scale `scale`. In its derivative of order k, terms of size 1 / gap^k cancel
// to leave 1 / scale^k, so the relative error is epsilon * (scale / gap)^k. Returns the highest order k that still
// has a correct digit.
template <class T>
double highest_accurate_order(double gap, double scale, int64_t count) {
  if (gap >= scale) return kEveryOrder;
  const double allowed_error = std::sqrt(count) / 16;  // In a larger matrix, one pair is a smaller part of the result.
  const double order = std::floor(std::log(allowed_error / kEpsilon<T>) / std::log(scale / gap));
  return std::clamp(order, 1.0, kEveryOrder);
}

// Whether the quotient is a 0 / 0 because the loss is the same for any basis of the two vectors.
template <class T>
bool ignores_basis(const ValuePair& pair, const Numerator& numerator, const OneSpectrum<T>& spectrum,
                   bool uses_values) {
  // The gradients of a smooth loss differ only by rounding and by a modest multiple of the gap.
  const double gap = spectrum.relative_gap(pair);
  const bool gradients_agree =
      pair.gradient_gap <= (spectrum.rounding + kMostRelativeSlope * gap) * spectrum.largest_gradient;
  if (!gradients_agree || !is_rounding_noise<T>(numerator)) return false;

  const bool is_safe_to_divide =
      gap > half_of_digits<T>() && highest_accurate_order<T>(gap, /*scale=*/1, spectrum.count) >= 2;
  if (is_safe_to_divide) return false;
  if (spectrum.is_tie(pair)) return true;

  // The values are close but distinct, so their vectors were not put in general position. A numerator of zero then
  // proves nothing in two cases. One is a minimum of the loss, where every gradient is zero.
  const bool has_vector_gradient = numerator.all_terms > 0;
  // The other is two tiny values of a diagonal matrix. Their vectors are coordinate axes, so a loss on the off-diagonal
  // element between them gives the values no gradient, although it has a slope there.
  const bool is_tiny_on_diagonal = gap <= spectrum.rounding && pair.error <= 2 * spectrum.rounding * pair.value;
  const bool may_hide_slope = is_tiny_on_diagonal && uses_values && pair.gradient == 0 && numerator.term > 0;
  return has_vector_gradient && !may_hide_slope;
}

// The verdict on one quotient.
template <class T>
double classify(const ValuePair& pair, const Numerator& numerator, const OneSpectrum<T>& spectrum, bool uses_values) {
  if (ignores_basis(pair, numerator, spectrum, uses_values)) return kLimitIsZero;

  // Give up if both the gap and the numerator have cancelled to the last five digits of a float64.
  constexpr double kCancelled = 1e-11;
  const bool digits_are_lost =
      pair.gap <= kCancelled * pair.value && numerator.value <= kCancelled * numerator.all_terms;
  if (digits_are_lost) return kUndefined;

  const bool is_slope_of_matrix_function = uses_values && shrinks_with_gap(pair, numerator);
  if (spectrum.is_tie(pair) && !is_slope_of_matrix_function) return kUndefined;

  // The length scale of a function is its size over its slope. For a power that is about the value itself, but for exp
  // it is 1, however tiny the value.
  const double quotient = is_rounding_noise<T>(numerator) ? 0 : numerator.value / pair.gap;
  const double size_over_slope = numerator.term == 0 ? 0 : numerator.term / (spectrum.largest_gradient + quotient);
  const double scale = std::max(pair.value, std::min(size_over_slope, spectrum.largest_value));
  if (pair.gap <= spectrum.rounding * scale) return kUndefined;

  // If the loss treats the two vectors differently, its derivatives really grow as powers of 1 / gap. No terms
  // cancel then, so no digits are lost.
  const double most_if_smooth = kMostRelativeSlope * (spectrum.largest_gradient + numerator.term / pair.value);
  const bool tells_vectors_apart =
      uses_values ? spectrum.largest_gradient > 0 && quotient > most_if_smooth : quotient > 0;
  return tells_vectors_apart ? kEveryOrder : highest_accurate_order<T>(pair.gap, scale, spectrum.count);
}

// Whether a loss of the values alone has a kink at this pair. The test can afford to miss one: when the vectors are not
// used, the computed gradient is the exact one at a matrix within rounding of the given matrix.
template <class T>
bool is_kink(const ValuePair& pair, const OneSpectrum<T>& spectrum) {
  if (!spectrum.is_tie(pair) || pair.gradient_gap <= half_of_digits<T>() * spectrum.largest_gradient) return false;

  // The slope of a power or a logarithm changes with the gap relative to the value, however small the value is.
  if (pair.gap > 0) {
    constexpr double kMostRelativeChange = 0.5;
    const double smooth_change = std::min(kMostRelativeSlope * pair.gap / pair.value, kMostRelativeChange);
    if (pair.gradient_gap <= smooth_change * pair.gradient) return false;
  }

  // At a minimum of a smooth loss the gradients are all rounding noise, so they are compared with the gap instead.
  const double most_curvature = std::pow(kEpsilon<T>, -2.0 / 3);
  return pair.gradient_gap > most_curvature * spectrum.relative_gap(pair);
}

// The verdicts on one matrix of the batch.
template <class T>
void classify_matrix(const Spectra<T>& spectra, const GapQuotients<T>& quotients, int64_t batch, T* out) {
  const OneSpectrum<T> spectrum(spectra, batch);
  const int64_t count = spectra.count;
  const bool from_zero = quotients.sign == kGapFromZero;
  const T* magnitudes = quotients.magnitudes + batch * count;
  const double all_terms = euclidean_norm(magnitudes, count);
  const double share = 1 / std::sqrt(quotients.rows);  // A typical element's size relative to its vector's norm.

  for (int64_t i = 0; i < quotients.rows; ++i) {
    for (int64_t j = 0; j < count; ++j) {
      const int64_t place = (batch * quotients.rows + i) * count + j;

      // Quotient (i, j) is the rate at which vector j rotates toward vector i, which is zero if i is j. With a gap from
      // zero it is the rate at which vector j leaves the span of the vectors, which is zero if they span everything.
      const bool is_always_zero = from_zero ? quotients.rows == count : i == j;
      if (is_always_zero) {
        out[place] = kLimitIsZero;
        continue;
      }

      const T magnitude = from_zero ? magnitudes[j] : std::max(magnitudes[i], magnitudes[j]);
      const Numerator numerator = {
          .value = std::abs(quotients.numerators[place]), .term = share * magnitude, .all_terms = all_terms};
      const ValuePair pair = spectrum.pair(i, j, quotients.sign);
      out[place] = static_cast<T>(classify(pair, numerator, spectrum, quotients.uses_values));
    }
  }
}

}  // namespace

template <class T>
void classify_gaps(const Spectra<T>& spectra, const GapQuotients<T>& quotients, T* out) {
  for (int64_t batch = 0; batch < spectra.batches; ++batch) classify_matrix(spectra, quotients, batch, out);
}

template <class T>
void mark_kinks(const Spectra<T>& spectra, bool singular_values, T* out) {
  for (int64_t batch = 0; batch < spectra.batches; ++batch) {
    const OneSpectrum<T> spectrum(spectra, batch);
    T* const marked = out + batch * spectra.count;
    std::copy_n(spectrum.gradients, spectrum.count, marked);

    for (int64_t i = 0; i < spectrum.count; ++i) {
      if (singular_values && is_kink(spectrum.pair(i, i, kGapFromZero), spectrum)) marked[i] = kNaN<T>;
      // The values are sorted, so equal ones are neighbours.
      if (i > 0 && is_kink(spectrum.pair(i - 1, i, kDifference), spectrum)) {
        marked[i - 1] = kNaN<T>;
        marked[i] = kNaN<T>;
      }
    }
  }
}

template void classify_gaps(const Spectra<float>&, const GapQuotients<float>&, float*);
template void classify_gaps(const Spectra<double>&, const GapQuotients<double>&, double*);
template void mark_kinks(const Spectra<float>&, bool, float*);
template void mark_kinks(const Spectra<double>&, bool, double*);

}  // namespace tapeflow::kernels
