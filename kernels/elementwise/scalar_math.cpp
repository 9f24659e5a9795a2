#include "kernels/elementwise/scalar_math.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <numbers>
#include <stdexcept>
#include <string>

namespace tapeflow::kernels::scalar {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kPi = std::numbers::pi;

// The Bernoulli numbers B(2), B(4), ..., B(16), for the asymptotic series.
constexpr std::array kBernoulli = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

// The highest order of polygamma. The factorial of any higher order overflows float64.
constexpr double kHighestOrder = 170;

// The sum of (x + k)^-s over k >= 0, for x > 0 and s > 1, by the Euler-Maclaurin formula.
template <class Real>
Real hurwitz_zeta(Real s, Real x) {
  // Add the first terms one by one, until x is large enough for the asymptotic series to be accurate.
  Real sum = 0;
  for (; x < 12 + s; x += 1) sum += std::pow(x, -s);

  Real tail = 1 / (s - 1) + 0.5 / x;
  Real term = s / (2 * x * x);
  Real index = 2;
  for (const double bernoulli : kBernoulli) {
    tail += bernoulli * term;
    term *= (s + index - 1) * (s + index) / ((index + 1) * (index + 2) * x * x);
    index += 2;
  }
  return sum + tail * std::pow(x, 1 - s);
}

// Beyond this distance from zero, the normal density is 0 in float64. Arguments are clamped to it, because an infinite
// argument times that 0 would be NaN.
constexpr double kGaussianLimit = 40;

double normal_density(double x) { return std::exp(-0.5 * x * x) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2); }

template <class T>
T normal_cdf(T x) {
  return std::erfc(-x / std::numbers::sqrt2_v<T>) / 2;
}

}  // namespace

double erf(double x) { return std::erf(x); }

double pow(double x, double y) { return y == 2 ? x * x : std::pow(x, y); }

double digamma(double x) {
  if (x <= 0) {
    // The reflection formula. There is a pole at each integer.
    const double fraction = x - std::round(x);
    return fraction == 0 ? kNan : digamma(1 - x) - kPi / std::tan(kPi * fraction);
  }

  // Use digamma(x) = digamma(x + 1) - 1 / x, until x is large enough for the asymptotic series to be accurate.
  double sum = 0;
  for (; x < 10; x += 1) sum -= 1 / x;

  double power = 1;
  double index = 0;
  for (const double bernoulli : kBernoulli) {
    power /= x * x;
    index += 2;
    sum -= bernoulli / index * power;
  }
  return sum - 0.5 / x + std::log(x);
}

double polygamma(double order, double x) {
  if (order == 0) return digamma(x);
  if (!(order > 0 && order <= kHighestOrder) || order != std::floor(order)) {
    std::array<char, 32> digits{};
    std::to_chars(digits.data(), &digits.back(), order);
    throw std::domain_error("the order must be a whole number from 0 to 170, but is " + std::string(digits.data()));
  }

  // polygamma(n, x) = (-1)^s n! zeta(s, x), where s = n + 1.
  const double s = order + 1;
  const double parity = std::fmod(s, 2) == 0 ? 1 : -1;
  if (x > 0) {
    const double zeta = hurwitz_zeta(s, x);
    if (zeta >= std::numeric_limits<double>::min()) return parity * std::tgamma(s) * zeta;
    // At a high order, zeta underflows long before its product with the factorial does.
    return static_cast<double>(parity * std::tgamma(s) * hurwitz_zeta<long double>(s, x));
  }

  // There is a pole at each integer up to 0. Its two sides have the same sign only if s is even.
  if (x == std::floor(x)) return parity > 0 && std::isfinite(x) ? kInfinity : kNan;

  // For a negative x, split the sum at x + k = 0. The magnitudes of the terms before that point add up to the
  // difference of two zeta functions with positive arguments.
  const double negative_terms = hurwitz_zeta(s, std::ceil(x) - x) - hurwitz_zeta(s, 1 - x);
  return std::tgamma(s) * (parity * hurwitz_zeta(s, x - std::floor(x)) + negative_terms);
}

double gelu(double x) {
  if (x > -0.5) return x * normal_cdf(x);

  // The lower tail needs long double: it magnifies the rounding error of its argument by x^2, and it underflows before
  // its product with x does.
  const long double wide = std::max(x, -kGaussianLimit);
  return static_cast<double>(wide * normal_cdf(wide));
}

double gelu_grad(double dy, double x) {
  x = std::clamp(x, -kGaussianLimit, kGaussianLimit);
  return dy * (normal_cdf(x) + x * normal_density(x));
}

}  // namespace tapeflow::kernels::scalar
