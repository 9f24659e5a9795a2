// Special functions for statistics: the normal, gamma and beta distribution functions, and Bessel functions.
//
// They are elementwise, take floating-point tensors, and broadcast as in NumPy. Outside its domain a function returns
// NaN. See docs/guide/statistics.md for examples, and docs/reference/numerics.md for their accuracy.
#pragma once

#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The inverse of `erf`, for |x| <= 1.
Tensor erfinv(Tensor x);
/// The cumulative distribution function of the standard normal distribution.
Tensor ndtr(Tensor x);
/// log(ndtr(x)), accurate in both tails.
Tensor log_ndtr(Tensor x);
/// The inverse of `ndtr`, for 0 <= p <= 1: the quantile function of the standard normal distribution.
Tensor ndtri(Tensor p);

/// The regularised lower incomplete gamma function P(a, x), for a >= 0 and x >= 0. It is the probability that a gamma
/// variable of shape `a` is below `x`. A third derivative with respect to `a` throws.
Tensor igamma(Operand a, Operand x);
/// 1 - igamma(a, x), accurate for large `x`.
Tensor igammac(Operand a, Operand x);
/// The regularised incomplete beta function, for a >= 0, b >= 0 and 0 <= x <= 1. It is the probability that a beta
/// variable of shapes `a` and `b` is below `x`. A third derivative with respect to `a` and `b` throws.
Tensor betainc(Operand a, Operand b, Operand x);

/// exp(-|x|) I0(x), where I0 is the modified Bessel function of the first kind and order 0.
Tensor bessel_i0e(Tensor x);
/// exp(-|x|) I1(x), where I1 is the modified Bessel function of the first kind and order 1.
Tensor bessel_i1e(Tensor x);
/// exp(x) K0(x) for x >= 0, where K0 is the modified Bessel function of the second kind and order 0.
Tensor bessel_k0e(Tensor x);
/// exp(x) K1(x) for x >= 0, where K1 is the modified Bessel function of the second kind and order 1.
Tensor bessel_k1e(Tensor x);

}  // namespace tapeflow
#pragma GCC visibility pop
