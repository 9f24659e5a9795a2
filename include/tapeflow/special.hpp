// Special functions for statistics. They are elementwise, take floating tensors, and broadcast as in NumPy. Outside its
// domain a function gives NaN. docs/special_functions.md has their accuracy, and their values at the edges.
#pragma once

#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The inverse of `erf`, for |x| <= 1.
Tensor erfinv(Tensor x);
/// The probability that a standard normal variable is below `x`.
Tensor ndtr(Tensor x);
/// log(ndtr(x)), accurate in both tails.
Tensor log_ndtr(Tensor x);
/// The inverse of `ndtr`, for 0 <= p <= 1.
Tensor ndtri(Tensor p);

/// The regularised lower incomplete gamma function P(a, x), for a >= 0 and x >= 0: the probability that a gamma
/// variable of shape `a` is below `x`. A third derivative by `a` is an error.
Tensor igamma(Operand a, Operand x);
/// 1 - igamma(a, x), accurate for large `x`.
Tensor igammac(Operand a, Operand x);
/// The regularised incomplete beta function, for a >= 0, b >= 0 and 0 <= x <= 1: the probability that a beta variable
/// of shapes `a` and `b` is below `x`. A third derivative by the shapes is an error.
Tensor betainc(Operand a, Operand b, Operand x);

/// exp(-|x|) I0(x), where I0 is the modified Bessel function of the first kind and order 0.
Tensor bessel_i0e(Tensor x);
/// exp(-|x|) I1(x).
Tensor bessel_i1e(Tensor x);
/// exp(x) K0(x) for x >= 0, where K0 is the modified Bessel function of the second kind and order 0.
Tensor bessel_k0e(Tensor x);
/// exp(x) K1(x) for x >= 0.
Tensor bessel_k1e(Tensor x);

}  // namespace tapeflow
#pragma GCC visibility pop
