#include "kernels/elementwise/special.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/elementwise/boost_math.hpp"

namespace tapeflow::kernels::scalar {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kPi = std::numbers::pi;
constexpr double kRootTwoPi = std::numbers::sqrt2 / std::numbers::inv_sqrtpi;

// A series ends at a term that is this small next to its sum.
constexpr double kNegligible = 1e-17;

bool is_valid_order(double order) { return order >= 1 && order <= kHighestDerivative && order == std::floor(order); }

// (-1)^n
double parity(int n) { return n % 2 == 0 ? 1 : -1; }

// The normal distribution.

// Beyond this distance from zero, the normal density is 0 in float64.
constexpr double kGaussianLimit = 40;

// Below this, ndtr is close to underflow, and the continued fraction takes few terms.
constexpr double kFarLeft = -20;

double normal_density(double x) {
  // The exponential magnifies the rounding error of the square by x^2 / 2, so that error is taken out again.
  const double square = x * x;
  const double rounding_error = std::fma(x, x, -square);
  return std::exp(-square / 2) * (1 - rounding_error / 2) / kRootTwoPi;
}

using ByOrder = std::array<double, kHighestDerivative + 1>;

// For x <= -1, the cumulant of that order of the distance by which a standard normal variable falls short of x, given
// that it does. The cumulants are the derivatives of log_ndtr(x) + x^2 / 2.
double shortfall_cumulant(int order, double x) {
  // The ratio of moments k and k - 1 is the tail of Laplace's continued fraction, k / (-x + (k + 1) / (-x + ...)).
  // Its error falls as exp(2 x sqrt(depth)).
  const double root_of_depth = std::sqrt(order) - 19 / x;
  const int depth = static_cast<int>(root_of_depth * root_of_depth) + 8;
  ByOrder moments;
  double ratio = 0;
  for (int k = depth; k > 0; --k) {
    ratio = k / (ratio - x);
    if (k <= order) moments[k] = ratio;
  }
  for (int k = 2; k <= order; ++k) moments[k] *= moments[k - 1];

  ByOrder cumulants;
  for (int n = 1; n <= order; ++n) {
    cumulants[n] = moments[n];
    double binomial = 1;  // n - 1 choose k - 1
    for (int k = 1; k < n; ++k) {
      cumulants[n] -= binomial * cumulants[k] * moments[n - k];
      binomial = binomial * (n - k) / k;
    }
  }
  return cumulants[order];
}

// The first derivative r of log_ndtr satisfies r' = -r (x + r), which gives its Taylor coefficients one by one.
double log_ndtr_derivative_by_recurrence(int order, double x) {
  ByOrder taylor;
  taylor[0] = normal_density(x) / ndtr(x);
  double factorial = 1;
  for (int k = 1; k < order; ++k) {
    double product = x * taylor[k - 1] + (k > 1 ? taylor[k - 2] : 0);
    for (int j = 0; j < k; ++j) product += taylor[j] * taylor[k - 1 - j];
    taylor[k] = -product / k;
    factorial *= k;
  }
  return factorial * taylor[order - 1];
}

// The Bessel functions. All their derivatives follow from those of order 0: for x > 0, i1e = i0e + i0e' and
// k1e = k0e - k0e'.

// Whether Hankel's asymptotic series for the n-th derivative reaches full precision before it diverges.
bool is_asymptotic(int n, double x) { return x >= 22 + 2 * n; }

// Hankel's series, differentiated n times. It is that of sqrt(2 pi) i0e for a `sign` of 1, and of sqrt(2 / pi) k0e for
// a `sign` of -1.
double hankel_series(int n, double x, double sign) {
  double sum = 1;
  double term = 1;
  for (int k = 0; std::abs(term) > kNegligible * sum; ++k) {
    term *= sign * (k + 0.5) * (n + k + 0.5) / (2 * (k + 1) * x);
    sum += term;
  }
  for (int k = 0; k < n; ++k) sum *= -(k + 0.5) / x;
  return sum / std::sqrt(x);
}

// The n-th derivative of i0e, for x > 0.
double i0e_derivative(int n, double x) {
  if (is_asymptotic(n, x)) return hankel_series(n, x, 1) / kRootTwoPi;

  // It is a multiple of e^(-2 x) M(1 / 2, n + 1, 2 x), and Kummer's series for M has only positive terms.
  double sum = 1;
  double term = 1;
  for (int k = 0; term > kNegligible * sum; ++k) {
    term *= (2 * k + 1) * x / ((k + 1) * (n + k + 1));
    sum += term;
  }
  for (int k = 0; k < n; ++k) sum *= -(2.0 * k + 1) / (k + 1);
  return sum * std::exp(-2 * x);
}

// The n-th derivative of I0 at 0.
double i0_derivative_at_zero(int n) {
  if (n % 2 == 1) return 0;
  double product = 1;
  for (int k = 2; k <= n; k += 2) product *= (k - 1.0) / k;
  return product;
}

// The n-th derivative of k0e, for x > 0 and n > 0, from x y'' = (2 x - 1) y' + y. It cancels as x grows.
double k0e_derivative_by_recurrence(int n, double x) {
  double previous = bessel_k0e(x);
  double current = previous - bessel_k1e(x);
  for (int k = 1; k < n; ++k) {
    if (std::isinf(current)) return parity(n) * kInfinity;
    const double next = ((2 * x - k) * current + (2 * k - 1) * previous) / x;
    previous = current;
    current = next;
  }
  return current;
}

// The same as the integral of (-u)^n e^(-x u) over t > 0, where u = cosh(t) - 1. The integrand is even and analytic,
// so the trapezoidal rule converges exponentially.
double k0e_derivative_by_quadrature(int n, double x) {
  const double step = 0.6 / std::sqrt(x + 2 * n + 8);
  double sum = 0;
  double term = 1;
  for (int k = 1; term > kNegligible * sum; ++k) {
    const double half_angle_sine = std::sinh(k * step / 2);
    const double u = 2 * half_angle_sine * half_angle_sine;
    term = std::pow(u, n) * std::exp(-x * u);
    sum += term;
  }
  return parity(n) * step * sum;
}

// The n-th derivative of k0e, for x >= 0 and n > 0.
double k0e_derivative(int n, double x) {
  if (is_asymptotic(n, x)) return hankel_series(n, x, -1) * (kPi / kRootTwoPi);
  if (x == 0) return parity(n) * kInfinity;
  // The first derivative loses only a factor of 2 x to cancellation.
  return n == 1 || x < 2 ? k0e_derivative_by_recurrence(n, x) : k0e_derivative_by_quadrature(n, x);
}

}  // namespace

double erfinv(double x) {
  if (std::abs(x) < 1) return std::copysign(boost_math::erf_inv(x), x);
  return std::abs(x) == 1 ? x * kInfinity : kNan;
}

double ndtr(double x) {
  if (x < -kGaussianLimit) return 0;
  if (!(x < -1)) return std::erfc(x * (-std::numbers::sqrt2 / 2)) / 2;

  // In its tail, erfc(z) magnifies the rounding error of z by 2 z^2, so that error is taken out again.
  const long double exact = x * (-std::numbers::sqrt2_v<long double> / 2);
  const auto z = static_cast<double>(exact);
  const auto rounding_error = static_cast<double>(exact - z);
  return std::erfc(z) * (0.5 - z * rounding_error);
}

double ndtri(double p) {
  if (p == 0) return -kInfinity;
  if (p == 1) return kInfinity;
  if (p == 0.5) return 0;  // The product below would be -0.
  return p > 0 && p < 1 ? -std::numbers::sqrt2 * boost_math::erfc_inv(2 * p) : kNan;
}

double log_ndtr(double x) {
  if (x < kFarLeft) return -x / 2 * x - std::log(log_ndtr_derivative(1, x)) - std::log(kRootTwoPi);
  return x < 0 ? std::log(ndtr(x)) : std::log1p(-ndtr(-x));
}

double log_ndtr_derivative(double order, double x) {
  if (!is_valid_order(order)) return kNan;
  const auto n = static_cast<int>(order);
  if (x > kGaussianLimit) return 0;

  // On the left, x + r in the recurrence cancels. The first derivative does not need it.
  const bool is_in_left_tail = x < (n == 1 ? kFarLeft : -1.5);
  if (!is_in_left_tail) return log_ndtr_derivative_by_recurrence(n, x);
  const double cumulant = shortfall_cumulant(n, x);
  if (n == 1) return cumulant - x;
  return n == 2 ? cumulant - 1 : cumulant;
}

double bessel_i0e(double x) {
  if (std::isnan(x)) return x;
  const double magnitude = std::abs(x);
  if (is_asymptotic(0, magnitude)) return i0e_derivative(0, magnitude);
  return boost_math::bessel_i(0, magnitude) * std::exp(-magnitude);
}

double bessel_i1e(double x) {
  if (std::isnan(x)) return x;
  const double magnitude = std::abs(x);
  if (is_asymptotic(1, magnitude)) return std::copysign(i0e_derivative(0, magnitude) + i0e_derivative(1, magnitude), x);
  return std::copysign(boost_math::bessel_i(1, magnitude) * std::exp(-magnitude), x);
}

double bessel_k0e(double x) {
  if (!(x > 0)) return x == 0 ? kInfinity : kNan;
  if (is_asymptotic(0, x)) return k0e_derivative(0, x);
  return boost_math::bessel_k(0, x) * std::exp(x);
}

double bessel_k1e(double x) {
  if (!(x > 0)) return x == 0 ? kInfinity : kNan;
  if (is_asymptotic(1, x)) return k0e_derivative(0, x) - k0e_derivative(1, x);
  return boost_math::bessel_k(1, x) * std::exp(x);
}

// At 0 the factor e^-|x| counts as constant, since the derivative of `abs` is 0 there. Undoing the scaling then gives
// the true derivatives of I0 and I1.

double bessel_i0e_derivative(double order, double x) {
  if (!is_valid_order(order) || std::isnan(x)) return kNan;
  const auto n = static_cast<int>(order);
  if (x == 0) return i0_derivative_at_zero(n);
  return (x < 0 ? parity(n) : 1) * i0e_derivative(n, std::abs(x));
}

double bessel_i1e_derivative(double order, double x) {
  if (!is_valid_order(order) || std::isnan(x)) return kNan;
  const auto n = static_cast<int>(order);
  if (x == 0) return i0_derivative_at_zero(n + 1);
  return (x < 0 ? parity(n + 1) : 1) * (i0e_derivative(n, std::abs(x)) + i0e_derivative(n + 1, std::abs(x)));
}

double bessel_k0e_derivative(double order, double x) {
  if (!is_valid_order(order) || !(x >= 0)) return kNan;
  return k0e_derivative(static_cast<int>(order), x);
}

double bessel_k1e_derivative(double order, double x) {
  if (!is_valid_order(order) || !(x >= 0)) return kNan;
  const auto n = static_cast<int>(order);
  // The first derivative can do without the slow quadrature, and loses only a factor of 2 x to cancellation.
  if (n == 1 && x >= 2 && !is_asymptotic(2, x)) return bessel_k1e(x) * (1 - 1 / x) - bessel_k0e(x);
  return k0e_derivative(n, x) - k0e_derivative(n + 1, x);
}

}  // namespace tapeflow::kernels::scalar
