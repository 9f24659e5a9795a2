// Special functions of one float64 value.
#pragma once

namespace tapeflow::kernels::scalar {

double erf(double x);

/// As std::pow, except that a square is exactly x * x, to match small programs.
double pow(double x, double y);

double digamma(double x);

/// The `order`-th derivative of digamma. Throws std::domain_error unless `order` is a whole number from 0 to 170.
double polygamma(double order, double x);

double gelu(double x);

/// `dy` times the derivative of GELU at `x`.
double gelu_grad(double dy, double x);

}  // namespace tapeflow::kernels::scalar
