// The regularised incomplete gamma and beta functions, and their derivatives. `a` and `b` are the shape parameters.
#pragma once

#include "kernels/elementwise/broadcast.hpp"

namespace tapeflow::kernels {

/// The work for one element, in the units of parallel.hpp.
inline constexpr int kIncompleteCost = 1024;

/// The most times that a function can be differentiated by `a` and `b` together.
inline constexpr int kHighestShapeDerivative = 2;

/// How many times to differentiate by each argument. At least one is positive.
struct Orders {
  int a = 0;
  int b = 0;
  int x = 0;
};

/// Fill `out` with a partial derivative, for inputs that broadcast as `plan` says. T is float or double.
template <class T>
void igamma_derivative(const Broadcast& plan, Orders orders, const T* a, const T* x, T* out);
template <class T>
void betainc_derivative(const Broadcast& plan, Orders orders, const T* a, const T* b, const T* x, T* out);

namespace scalar {

double igamma(double a, double x);
double igammac(double a, double x);
double betainc(double a, double b, double x);

double igamma_derivative(Orders orders, double a, double x);
double betainc_derivative(Orders orders, double a, double b, double x);

/// The first derivative of `igamma` by `a`.
double igamma_grad_a(double a, double x);

}  // namespace scalar
}  // namespace tapeflow::kernels
