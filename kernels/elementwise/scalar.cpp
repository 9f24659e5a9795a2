// The elementwise functions that have no vector code. Most of them call the C library for each value.
#include <cmath>

#include "kernels/elementwise/elementwise.hpp"
#include "kernels/elementwise/incomplete.hpp"
#include "kernels/elementwise/integer_math.hpp"
#include "kernels/elementwise/scalar_loop.hpp"
#include "kernels/elementwise/scalar_math.hpp"
#include "kernels/elementwise/special.hpp"

namespace tapeflow::kernels {
namespace {

// Several of the C library's float32 functions have errors of 2 ULP or more, so float32 values are computed in float64
// and then rounded.
template <double (*function)(double)>
float through_double(float x) {
  return static_cast<float>(function(x));
}

template <double (*function)(double, double)>
float binary_through_double(float x, float y) {
  return static_cast<float>(function(x, y));
}

template <double (*function)(double, double, double)>
float ternary_through_double(float x, float y, float z) {
  return static_cast<float>(function(x, y, z));
}

template <double (*function)(double), int kCost = kLibmCost>
constexpr Loops kUnary = {.float32 = scalar_loop<through_double<function>>,
                          .float64 = scalar_loop<function>,
                          .cost = kCost,
                          .single_float32 = through_double<function>,
                          .single_float64 = function};

template <double (*function)(double, double), int kCost = kLibmCost>
constexpr Loops kBinary = {
    .float32 = scalar_loop<binary_through_double<function>>, .float64 = scalar_loop<function>, .cost = kCost};

template <double (*function)(double, double, double), int kCost>
constexpr Loops kTernary = {
    .float32 = scalar_loop<ternary_through_double<function>>, .float64 = scalar_loop<function>, .cost = kCost};

template <auto for_float, auto for_double>
constexpr Loops kByType = {.float32 = scalar_loop<for_float>, .float64 = scalar_loop<for_double>, .cost = kScalarCost};

template <auto function>
constexpr Loops kLogical = {.boolean = scalar_loop<function>, .cost = kScalarCost};

template <const Loops& floating, class Integer>
constexpr Loops kWithIntegers = with_integers<Integer>(floating);

// std::lgamma writes the sign to a global variable, which would be a data race between threads.
double log_gamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

double x_log_y(double x, double y) { return x == 0 ? 0 : x * std::log(y); }

template <class T>
T floored_quotient(T x, T y) {
  return std::floor(x / y);
}

// The result has the sign of y, whereas that of std::fmod has the sign of x.
double floored_remainder(double x, double y) {
  const double remainder = std::fmod(x, y);
  const bool has_wrong_sign = remainder != 0 && (remainder < 0) != (y < 0);
  return has_wrong_sign ? remainder + y : remainder;
}

template <class T>
bool value_is_nan(T x) {
  return std::isnan(x);
}

template <class T>
bool value_is_inf(T x) {
  return std::isinf(x);
}

template <class T>
bool value_is_finite(T x) {
  return std::isfinite(x);
}

bool both(bool x, bool y) { return x && y; }
bool either(bool x, bool y) { return x || y; }
bool opposite(bool x) { return !x; }

}  // namespace

const Loops& floordiv() {
  return kWithIntegers<kByType<floored_quotient<float>, floored_quotient<double>>, integer::FloorDiv>;
}
const Loops& floormod() { return kWithIntegers<kBinary<floored_remainder>, integer::FloorMod>; }
const Loops& pow() { return kWithIntegers<kBinary<scalar::pow>, integer::Pow>; }
const Loops& atan2() { return kBinary<std::atan2>; }
const Loops& xlogy() { return kBinary<x_log_y>; }

const Loops& floor() { return kUnary<std::floor, kScalarCost>; }
const Loops& ceil() { return kUnary<std::ceil, kScalarCost>; }
const Loops& round() { return kWithIntegers<kUnary<std::rint, kScalarCost>, integer::Round>; }

const Loops& is_nan() { return kByType<value_is_nan<float>, value_is_nan<double>>; }
const Loops& is_inf() { return kByType<value_is_inf<float>, value_is_inf<double>>; }
const Loops& is_finite() { return kByType<value_is_finite<float>, value_is_finite<double>>; }
const Loops& logical_and() { return kLogical<both>; }
const Loops& logical_or() { return kLogical<either>; }
const Loops& logical_not() { return kLogical<opposite>; }

const Loops& expm1() { return kUnary<std::expm1>; }
const Loops& log1p() { return kUnary<std::log1p>; }
const Loops& tan() { return kUnary<std::tan>; }
const Loops& asin() { return kUnary<std::asin>; }
const Loops& acos() { return kUnary<std::acos>; }
const Loops& atan() { return kUnary<std::atan>; }
const Loops& sinh() { return kUnary<std::sinh>; }
const Loops& cosh() { return kUnary<std::cosh>; }
const Loops& asinh() { return kUnary<std::asinh>; }
const Loops& acosh() { return kUnary<std::acosh>; }
const Loops& atanh() { return kUnary<std::atanh>; }
const Loops& erfc() { return kUnary<std::erfc>; }
const Loops& lgamma() { return kUnary<log_gamma>; }
const Loops& digamma() { return kUnary<scalar::digamma>; }
const Loops& polygamma() { return kBinary<scalar::polygamma>; }

const Loops& erfinv() { return kUnary<scalar::erfinv>; }
const Loops& ndtri() { return kUnary<scalar::ndtri>; }
const Loops& log_ndtr() { return kUnary<scalar::log_ndtr>; }
const Loops& bessel_i0e() { return kUnary<scalar::bessel_i0e>; }
const Loops& bessel_i1e() { return kUnary<scalar::bessel_i1e>; }
const Loops& bessel_k0e() { return kUnary<scalar::bessel_k0e>; }
const Loops& bessel_k1e() { return kUnary<scalar::bessel_k1e>; }
const Loops& log_ndtr_derivative() { return kBinary<scalar::log_ndtr_derivative>; }
const Loops& bessel_i0e_derivative() { return kBinary<scalar::bessel_i0e_derivative>; }
const Loops& bessel_i1e_derivative() { return kBinary<scalar::bessel_i1e_derivative>; }
const Loops& bessel_k0e_derivative() { return kBinary<scalar::bessel_k0e_derivative>; }
const Loops& bessel_k1e_derivative() { return kBinary<scalar::bessel_k1e_derivative>; }

const Loops& igamma() { return kBinary<scalar::igamma, kIncompleteCost>; }
const Loops& igammac() { return kBinary<scalar::igammac, kIncompleteCost>; }
const Loops& igamma_grad_a() { return kBinary<scalar::igamma_grad_a, kIncompleteCost>; }
const Loops& betainc() { return kTernary<scalar::betainc, kIncompleteCost>; }

}  // namespace tapeflow::kernels
