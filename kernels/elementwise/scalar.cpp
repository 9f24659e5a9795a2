// The functions that run a value at a time, mostly on the C library.
#include <cmath>

#include "kernels/elementwise/elementwise.hpp"
#include "kernels/elementwise/integer_math.hpp"
#include "kernels/elementwise/scalar_loop.hpp"
#include "kernels/elementwise/scalar_math.hpp"

namespace tapeflow::kernels {
namespace {

// Several of the C library's float32 functions are 2 ULP or more out. Through float64 they round correctly.
template <double (*function)(double)>
float narrowed(float x) {
  return static_cast<float>(function(x));
}

template <double (*function)(double, double)>
float narrowed_binary(float x, float y) {
  return static_cast<float>(function(x, y));
}

template <double (*function)(double), int kCost = kLibmCost>
constexpr Loops kUnary = {.float32 = scalar_loop<narrowed<function>>, .float64 = scalar_loop<function>, .cost = kCost};

template <double (*function)(double, double)>
constexpr Loops kBinary = {
    .float32 = scalar_loop<narrowed_binary<function>>, .float64 = scalar_loop<function>, .cost = kLibmCost};

template <auto for_float, auto for_double>
constexpr Loops kByType = {.float32 = scalar_loop<for_float>, .float64 = scalar_loop<for_double>, .cost = kScalarCost};

template <auto function>
constexpr Loops kLogical = {.boolean = scalar_loop<function>, .cost = kScalarCost};

template <const Loops& floating, class Integer>
constexpr Loops kWithIntegers = with_integers<Integer>(floating);

// std::lgamma writes the sign to a global, which threads would race for.
double log_gamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

double x_log_y(double x, double y) { return x == 0 ? 0 : x * std::log(y); }

template <class T>
T floored_quotient(T x, T y) {
  return std::floor(x / y);
}

double floored_remainder(double x, double y) {
  const double remainder = std::fmod(x, y);
  return remainder != 0 && (remainder < 0) != (y < 0) ? remainder + y : remainder;
}

template <class T>
bool nan(T x) {
  return std::isnan(x);
}

template <class T>
bool infinite(T x) {
  return std::isinf(x);
}

template <class T>
bool finite(T x) {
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
const Loops& pow() { return kWithIntegers<kBinary<std::pow>, integer::Pow>; }
const Loops& atan2() { return kBinary<std::atan2>; }
const Loops& xlogy() { return kBinary<x_log_y>; }

const Loops& floor() { return kUnary<std::floor, kScalarCost>; }
const Loops& ceil() { return kUnary<std::ceil, kScalarCost>; }
const Loops& round() { return kWithIntegers<kUnary<std::rint, kScalarCost>, integer::Round>; }

const Loops& is_nan() { return kByType<nan<float>, nan<double>>; }
const Loops& is_inf() { return kByType<infinite<float>, infinite<double>>; }
const Loops& is_finite() { return kByType<finite<float>, finite<double>>; }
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

}  // namespace tapeflow::kernels
