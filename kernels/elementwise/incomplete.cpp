// Boost.Math gives the values for moderate shapes. It has no derivatives by the shapes, and for large ones it is slow
// or wrong. Both come from the templates here, whose Number is a Real or a Dual.
#include "kernels/elementwise/incomplete.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/elementwise/boost_math.hpp"
#include "kernels/elementwise/dual.hpp"
#include "kernels/runtime/parallel.hpp"

namespace tapeflow::kernels {
namespace {

using namespace dual;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Boost's errors and times grow with the shape: in 1.74, gamma_q(1e12, 1e12 + 1) is 0.34 and ibeta(1e18, 1e18, 0.5) is
// 125. From here on it is not needed, since two terms of Stirling's series are exact.
constexpr double kLargeShape = 1000;

// Near the mean, the length of a continued fraction grows as the cube root of the shape. From here on, a normal
// approximation is exact instead.
constexpr double kHugeShape = 1e9;

// (-1)^n
Real parity(int n) { return n % 2 == 0 ? 1 : -1; }

Real binomial(int n, int k) {
  Real product = 1;
  for (int j = 1; j <= k; ++j) product = product * (n + 1 - j) / j;
  return product;
}

// The n-th derivative of x^(a - 1), divided by x^(a - 1).
template <class Number>
Number power_derivative(const Number& a, Real x, int n) {
  Number product = 1;
  for (int j = 1; j <= n; ++j) product = product * (a - j) / x;
  return product;
}

template <class Number>
struct FractionTerm {
  Number numerator;
  Number denominator;
};

// n1 / (d1 + n2 / (d2 + ...)), where `term_at(k)` gives nk and dk. Steed's method sums the differences between
// convergents, so it shows when the derivatives have converged too.
template <class Number, class TermAt>
Number continued_fraction(const TermAt& term_at) {
  constexpr int kMostTerms = 100'000;  // Several times what kHugeShape takes.
  const FractionTerm<Number> first = term_at(1);
  Number ratio = 1 / first.denominator;
  Number difference = first.numerator * ratio;
  Number sum = difference;
  for (int k = 2; k < kMostTerms; ++k) {
    const FractionTerm<Number> term = term_at(k);
    const Number carried = term.numerator * ratio;
    ratio = 1 / (term.denominator + carried);
    difference = -difference * carried * ratio;
    if (is_negligible(difference, sum)) return sum + difference;
    sum = sum + difference;
  }
  return kNan;
}

// The logarithm of the Poisson probability mean^k e^-mean / k!, for any real k >= 0. `excess` is mean - k, which the
// caller can compute without cancellation.
template <class Number>
Number log_poisson(const Number& k, const Number& mean, const Number& excess) {
  if (value_of(k) < kLargeShape) return k * log(mean) - mean - lgamma(k + 1);
  const Number relative_excess = excess / k;
  const Number exponent = value_of(relative_excess) > -0.5 ? k * log1pmx(relative_excess) : k * log(mean / k) - excess;
  const Number stirling_series = (1 - 1 / (30 * k * k)) / (12 * k);
  return exponent - log(2 * std::numbers::pi_v<Real> * k) / 2 - stirling_series;
}

// The probability on one side of x. It is computed for the side away from the mean, where it may be tiny.
template <class Number>
struct Tail {
  Number probability;
  bool is_upper;

  Number lower() const { return is_upper ? 1 - probability : probability; }
  Number upper() const { return is_upper ? probability : 1 - probability; }
};

// (h(e) - 1) / e, where h(e) = 2 (e - log(1 + e)) / e^2, for |e| < 0.002.
template <class Number>
Number deviance_series(const Number& e) {
  Number sum = 0;
  for (int k = 9; k >= 3; --k) sum = -sum * e - Real{2} / k;
  return sum;
}

// Barndorff-Nielsen's approximation ndtr(w + log(u / w) / w), whose error falls as shape^(-3 / 2). Here w is the signed
// root of the deviance, and u the standardised excess. The gamma distribution has a `one_over_b` of 0.
template <class Number>
Tail<Number> nearly_normal_tail(const Number& excess, const Number& one_over_a, const Number& one_over_b) {
  constexpr Real kGaussianLimit = 40;  // Beyond this many standard deviations, a tail is 0 in float64.
  const bool is_upper = value_of(excess) > 0;
  const Number precision = one_over_a + one_over_b;
  const Number u = excess * sqrt(precision);
  if (std::abs(value_of(u)) > kGaussianLimit) return {0, is_upper};

  // With w^2 = u^2 (1 + t), the formula can be written so that it does not divide 0 by 0 at the mean.
  const Number skew = (deviance_series(excess * one_over_a) * one_over_a * one_over_a -
                       deviance_series(-excess * one_over_b) * one_over_b * one_over_b) /
                      precision;
  const Number t = excess * skew;
  const Number log1p_t_over_t = 1 - t / 2 + t * t / 3;
  const Number z = u * sqrt(1 + t) - log1p_t_over_t * skew / (2 * sqrt(precision * (1 + t)));
  return {ndtr(is_upper ? -z : z), is_upper};
}

// The gamma distribution at a finite x > 0.
template <class Number>
struct GammaPoint {
  Number a;
  Real x;
  Number excess = x - a;

  // x^a e^-x / Gamma(a + 1)
  Number leading_term() const { return exp(log_poisson<Number>(a, x, excess)); }

  Tail<Number> tail() const {
    if (value_of(a) > kHugeShape) return nearly_normal_tail<Number>(excess, 1 / a, 0);
    if (value_of(excess) < 1) {
      const auto term_at = [&](int k) { return FractionTerm<Number>{k * x, k + 1 - excess}; };
      return {leading_term() * (1 + x / (1 - excess + continued_fraction<Number>(term_at))), false};
    }
    // Legendre's continued fraction.
    const auto term_at = [&](int k) { return FractionTerm<Number>{k * (a - k), excess + (2 * k + 1)}; };
    return {leading_term() * a / (excess + 1 + continued_fraction<Number>(term_at)), true};
  }

  // The n-th derivative of the density f. Leibniz's rule cancels for a large shape, and the recurrence that follows
  // from x f' = (a - 1 - x) f cancels where a - 1 - k is near 0.
  Number density_derivative(int n) const {
    const Number density = leading_term() * a / x;
    if (value_of(a) < n + 2) {
      Number sum = 0;
      for (int k = 0; k <= n; ++k) sum = sum + parity(n - k) * binomial(n, k) * power_derivative(a, x, k);
      return density * sum;
    }
    Number previous = 0;
    Number current = density;
    for (int k = 0; k < n; ++k) {
      const Number next = -((excess + (k + 1)) * current + k * previous) / x;
      previous = current;
      current = next;
    }
    return current;
  }
};

// The beta distribution at 0 < x < 1. Of x and y = 1 - x, the smaller is exact.
template <class Number>
struct BetaPoint {
  Number a;
  Number b;
  Real x;
  Real y = 1 - x;
  Number total = a + b;
  Number excess = b * x - a * y;  // total * x - a

  // x^a y^b / (a B(a, b)). Apart from b / total it is a binomial probability, and so a quotient of Poisson ones.
  Number leading_term() const {
    const Number log_binomial =
        log_poisson(a, total * x, excess) + log_poisson(b, total * y, -excess) - log_poisson<Number>(total, total, 0);
    return exp(log_binomial) * b / total;
  }

  // DiDonato and Morris's continued fraction, with a factor of `a` taken out.
  Number lower_tail() const {
    const auto term_at = [&](int k) {
      const Number scale = x / (a + (2 * k - 1));
      const Number shared = k * (b - k) * scale;
      const Number numerator = (total + (k - 1)) * shared * scale;
      const Number denominator = k + shared + (a + k) / (a + (2 * k + 1)) * (1 + k * (1 + y) - excess);
      return FractionTerm<Number>{k == 1 ? numerator : numerator * (a + (k - 1)), denominator};
    };
    return leading_term() / ((1 - excess) / (a + 1) + continued_fraction<Number>(term_at));
  }

  Tail<Number> tail() const {
    if (std::min(value_of(a), value_of(b)) > kHugeShape) return nearly_normal_tail(excess, 1 / a, 1 / b);
    if (value_of(excess) < y - x) return {lower_tail(), false};
    return {BetaPoint{.a = b, .b = a, .x = y, .y = x}.lower_tail(), true};
  }

  // As for the gamma distribution, with x y f' = ((a - 1) y - (b - 1) x) f.
  Number density_derivative(int n) const {
    const Number density = leading_term() * a / (x * y);
    if (std::min(value_of(a), value_of(b)) < n + 2) {
      Number sum = 0;
      for (int k = 0; k <= n; ++k) {
        sum = sum + binomial(n, k) * power_derivative(a, x, k) * power_derivative(b, -y, n - k);
      }
      return density * sum;
    }
    Number previous = 0;
    Number current = density;
    for (int k = 0; k < n; ++k) {
      const Number next = -((excess + (k + 1) * (y - x)) * current + k * (total - (k + 1)) * previous) / (x * y);
      previous = current;
      current = next;
    }
    return current;
  }
};

// The derivative of that order by x of the distribution function.
template <class Point>
auto derivative_by_x(const Point& point, int order) {
  return order == 0 ? point.tail().lower() : point.density_derivative(order - 1);
}

// Differentiates `function(a, b)` as often as `orders` says by each shape.
template <class Function>
double differentiate_by_shapes(Orders orders, Real a, Real b, const Function& function) {
  static_assert(kHighestShapeDerivative == 2);
  if (orders.a + orders.b == 0) return static_cast<double>(function(a, b));

  using First = Dual<Real>;
  const First inner_a(a, orders.a > 0 ? 1 : 0);
  const First inner_b(b, orders.a > 0 ? 0 : 1);
  if (orders.a + orders.b == 1) return static_cast<double>(function(inner_a, inner_b).slope);

  using Second = Dual<First>;
  const Second outer_a(inner_a, orders.b > 0 ? 0 : 1);
  const Second outer_b(inner_b, orders.b > 0 ? 1 : 0);
  return static_cast<double>(function(outer_a, outer_b).slope.slope);
}

// A derivative of igamma at x = 0, from the right. The function starts as x^a.
double igamma_derivative_at_zero(Orders orders, double a) {
  if (a > orders.x) return 0;
  if (a == 0 || orders.a > 0) return kNan;
  const auto whole = static_cast<int>(std::ceil(a));
  return static_cast<double>(parity(orders.x - whole) * (a == whole ? binomial(orders.x - 1, whole - 1) : kInfinity));
}

// The same for betainc.
double betainc_derivative_at_zero(Orders orders, double a, double b) {
  const double of_igamma = igamma_derivative_at_zero(orders, a);
  if (of_igamma == 0) return 0;
  if (std::isinf(of_igamma)) return orders.b == 0 && b > 0 ? of_igamma : kNan;
  const auto factor = [&](auto its_a, auto its_b) { return power_derivative(its_a + its_b, 1, orders.x); };
  return of_igamma * differentiate_by_shapes(orders, a, b, factor);
}

// Whether the arguments are in the domain. As in SciPy, that includes the limits that are well defined.

bool is_in_gamma_domain(double a, double x) {
  const bool is_indeterminate = a == x && (a == 0 || a == kInfinity);
  return a >= 0 && x >= 0 && !is_indeterminate;
}

bool is_in_beta_domain(double a, double b, double x) {
  const bool is_indeterminate = a == b && (a == 0 || a == kInfinity);
  return a >= 0 && b >= 0 && x >= 0 && x <= 1 && !is_indeterminate;
}

// Fills `out` with `function` of the inputs' offsets.
template <class T, class Function>
void fill_broadcast(const Broadcast& plan, T* out, const Function& function) {
  parallel_for(plan.elements, kIncompleteCost, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) out[i] = static_cast<T>(function(plan.offsets_at(i)));
  });
}

}  // namespace

namespace scalar {

double igamma(double a, double x) {
  if (!is_in_gamma_domain(a, x)) return kNan;
  if (x == 0 || a == kInfinity) return 0;
  // For so small a shape the result rounds to 1, and for a denormal one Boost would give NaN.
  if (a < 1e-20 || x == kInfinity) return 1;
  if (a < kLargeShape) return boost_math::gamma_p(a, x);
  return static_cast<double>(GammaPoint<Real>{a, x}.tail().lower());
}

double igammac(double a, double x) {
  if (!is_in_gamma_domain(a, x)) return kNan;
  if (x == 0 || a == kInfinity) return 1;
  if (a == 0 || x == kInfinity) return 0;
  if (a < kLargeShape) return boost_math::gamma_q(a, x);
  return static_cast<double>(GammaPoint<Real>{a, x}.tail().upper());
}

double betainc(double a, double b, double x) {
  if (!is_in_beta_domain(a, b, x)) return kNan;
  if (x == 0) return 0;
  if (x == 1 || a == 0 || b == kInfinity) return 1;
  if (b == 0 || a == kInfinity) return 0;
  // With a tiny shape, the tail that the continued fraction gives can be so near 1 that its complement is lost.
  if (std::max(a, b) < kLargeShape || std::min(a, b) < 1e-3) return boost_math::ibeta(a, b, x);
  return static_cast<double>(BetaPoint<Real>{a, b, x}.tail().lower());
}

double igamma_derivative(Orders orders, double a, double x) {
  if (!is_in_gamma_domain(a, x)) return kNan;
  if (a == kInfinity || x == kInfinity) return 0;
  if (x == 0) return igamma_derivative_at_zero(orders, a);
  return differentiate_by_shapes(orders, a, 0, [&]<class Number>(const Number& its_a, const Number& /*b*/) {
    return derivative_by_x(GammaPoint<Number>{its_a, x}, orders.x);
  });
}

double igamma_grad_a(double a, double x) { return igamma_derivative({.a = 1}, a, x); }

double betainc_derivative(Orders orders, double a, double b, double x) {
  if (!is_in_beta_domain(a, b, x)) return kNan;
  if (x == 0) return betainc_derivative_at_zero(orders, a, b);
  if (x == 1) {
    // betainc(a, b, x) = 1 - betainc(b, a, 1 - x)
    const double mirrored = betainc_derivative_at_zero({.a = orders.b, .b = orders.a, .x = orders.x}, b, a);
    return orders.x % 2 == 1 ? mirrored : -mirrored;
  }
  if (a == kInfinity || b == kInfinity) return 0;
  return differentiate_by_shapes(orders, a, b, [&]<class Number>(const Number& its_a, const Number& its_b) {
    return derivative_by_x(BetaPoint<Number>{its_a, its_b, x}, orders.x);
  });
}

}  // namespace scalar

template <class T>
void igamma_derivative(const Broadcast& plan, Orders orders, const T* a, const T* x, T* out) {
  fill_broadcast(plan, out,
                 [&](const Broadcast::Offsets& at) { return scalar::igamma_derivative(orders, a[at[0]], x[at[1]]); });
}

template <class T>
void betainc_derivative(const Broadcast& plan, Orders orders, const T* a, const T* b, const T* x, T* out) {
  fill_broadcast(plan, out, [&](const Broadcast::Offsets& at) {
    return scalar::betainc_derivative(orders, a[at[0]], b[at[1]], x[at[2]]);
  });
}

template void igamma_derivative(const Broadcast&, Orders, const float*, const float*, float*);
template void igamma_derivative(const Broadcast&, Orders, const double*, const double*, double*);
template void betainc_derivative(const Broadcast&, Orders, const float*, const float*, const float*, float*);
template void betainc_derivative(const Broadcast&, Orders, const double*, const double*, const double*, double*);

}  // namespace tapeflow::kernels
