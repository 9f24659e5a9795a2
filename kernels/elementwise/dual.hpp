// Dual numbers, with which a kernel differentiates a formula as it evaluates it. Nesting them gives second derivatives.
#pragma once

#include <cmath>
#include <numbers>

#include "kernels/elementwise/boost_math.hpp"

namespace tapeflow::kernels::dual {

/// The terms of a derivative can cancel or overflow where their sum does not, so they get more digits and more range.
using Real = long double;

template <class T>
struct Dual {
  Dual(Real constant) : value(constant), slope(0) {}
  Dual(const T& its_value, const T& its_slope) : value(its_value), slope(its_slope) {}

  friend Dual operator-(const Dual& x) { return {-x.value, -x.slope}; }
  friend Dual operator+(const Dual& x, const Dual& y) { return {x.value + y.value, x.slope + y.slope}; }
  friend Dual operator-(const Dual& x, const Dual& y) { return {x.value - y.value, x.slope - y.slope}; }
  friend Dual operator*(const Dual& x, const Dual& y) {
    return {x.value * y.value, x.slope * y.value + x.value * y.slope};
  }
  friend Dual operator/(const Dual& x, const Dual& y) {
    const T quotient = x.value / y.value;
    return {quotient, (x.slope - quotient * y.slope) / y.value};
  }

  T value;
  T slope;
};

// Each function takes a Real too, so that one template serves for values and for derivatives.

inline Real value_of(Real x) { return x; }
template <class T>
Real value_of(const Dual<T>& x) {
  return value_of(x.value);
}

/// Whether adding `term` would leave `sum` and its derivatives as they are in float64. A NaN counts as negligible.
inline bool is_negligible(Real term, Real sum) { return !(std::abs(term) > 1e-17L * std::abs(sum)); }
template <class T>
bool is_negligible(const Dual<T>& term, const Dual<T>& sum) {
  return is_negligible(term.value, sum.value) && is_negligible(term.slope, sum.slope);
}

using boost_math::digamma;
using boost_math::log1pmx;
using std::exp;
using std::log;
using std::sqrt;

template <class T>
Dual<T> exp(const Dual<T>& x) {
  const T value = exp(x.value);
  return {value, x.slope * value};
}

template <class T>
Dual<T> log(const Dual<T>& x) {
  return {log(x.value), x.slope / x.value};
}

template <class T>
Dual<T> log1pmx(const Dual<T>& x) {
  return {log1pmx(x.value), -x.slope * x.value / (1 + x.value)};
}

template <class T>
Dual<T> sqrt(const Dual<T>& x) {
  const T value = sqrt(x.value);
  return {value, x.slope / (2 * value)};
}

inline Dual<Real> digamma(const Dual<Real>& x) { return {digamma(x.value), x.slope * boost_math::trigamma(x.value)}; }

// The C library's is several times faster than Boost's. std::lgamma would write the sign to a global variable.
inline Real lgamma(Real x) {
  int sign = 0;
  return lgammal_r(x, &sign);
}
template <class T>
Dual<T> lgamma(const Dual<T>& x) {
  return {lgamma(x.value), x.slope * digamma(x.value)};
}

inline Real ndtr(Real x) { return std::erfc(-x / std::numbers::sqrt2_v<Real>) / 2; }
template <class T>
Dual<T> ndtr(const Dual<T>& x) {
  constexpr Real kPeak = std::numbers::inv_sqrtpi_v<Real> / std::numbers::sqrt2_v<Real>;
  return {ndtr(x.value), x.slope * kPeak * exp(-x.value * x.value / 2)};
}

}  // namespace tapeflow::kernels::dual
