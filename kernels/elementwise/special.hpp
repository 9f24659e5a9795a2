// The normal distribution and the scaled Bessel functions, for one float64 value.
//
// Derivatives have functions of their own, because the formulas that relate them to the values cancel in the tails.
// Each gives NaN unless `order` is a whole number from 1 to kHighestDerivative.
#pragma once

namespace tapeflow::kernels::scalar {

inline constexpr int kHighestDerivative = 32;

double erfinv(double x);
double ndtr(double x);
double ndtri(double p);
double log_ndtr(double x);
double log_ndtr_derivative(double order, double x);

double bessel_i0e(double x);
double bessel_i1e(double x);
double bessel_k0e(double x);
double bessel_k1e(double x);
double bessel_i0e_derivative(double order, double x);
double bessel_i1e_derivative(double order, double x);
double bessel_k0e_derivative(double order, double x);
double bessel_k1e_derivative(double order, double x);

}  // namespace tapeflow::kernels::scalar
