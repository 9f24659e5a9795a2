// The functions that come from Boost.Math. Its headers take seconds to parse, so only boost_math.cpp includes them.
//
// None throws. Callers deal with NaN, infinities and the edges of each domain, where Boost's versions differ.
#pragma once

namespace tapeflow::kernels::boost_math {

double erf_inv(double x);
double erfc_inv(double x);

/// The modified Bessel functions of order 0 or 1, unscaled.
double bessel_i(int order, double x);
double bessel_k(int order, double x);

/// The regularised incomplete gamma and beta functions.
double gamma_p(double a, double x);
double gamma_q(double a, double x);
double ibeta(double a, double b, double x);

long double digamma(long double x);
long double trigamma(long double x);

/// log(1 + x) - x, accurate near 0.
long double log1pmx(long double x);

}  // namespace tapeflow::kernels::boost_math
