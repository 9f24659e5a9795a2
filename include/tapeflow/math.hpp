// Elementwise mathematical functions, such as `exp`, `sqrt`, `sin` and `pow`.
//
// They take floating-point tensors unless they say otherwise. Two operands broadcast as in NumPy. Outside its domain a
// function returns NaN.
#pragma once

#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// |x|. It takes signed integers too. Its derivative at 0 is 0.
Tensor abs(Tensor x);
/// -1, 0 or 1 as `x` is negative, zero or positive. It takes signed integers too. NaN stays NaN.
Tensor sign(Tensor x);
/// x * x. It takes integers too.
Tensor square(Tensor x);
/// The square root.
Tensor sqrt(Tensor x);
/// 1 / sqrt(x).
Tensor rsqrt(Tensor x);
/// 1 / x. It takes signed integers too, for which the fraction is dropped and 0 throws.
Tensor reciprocal(Tensor x);

/// Rounds down to a whole number. No gradient passes through it.
Tensor floor(Tensor x);
/// Rounds up to a whole number. No gradient passes through it.
Tensor ceil(Tensor x);
/// Rounds to the nearest whole number, and halves to the even one. Signed integers stay as they are. No gradient passes
/// through it.
Tensor round(Tensor x);

/// e to the power `x`.
Tensor exp(Tensor x);
/// exp(x) - 1, accurate near 0.
Tensor expm1(Tensor x);
/// The natural logarithm.
Tensor log(Tensor x);
/// log(1 + x), accurate near 0.
Tensor log1p(Tensor x);
/// The logistic function, 1 / (1 + exp(-x)).
Tensor sigmoid(Tensor x);

/// The sine of an angle in radians.
Tensor sin(Tensor x);
/// The cosine of an angle in radians.
Tensor cos(Tensor x);
/// The tangent of an angle in radians.
Tensor tan(Tensor x);
/// The inverse sine, in [-pi/2, pi/2].
Tensor asin(Tensor x);
/// The inverse cosine, in [0, pi].
Tensor acos(Tensor x);
/// The inverse tangent, in [-pi/2, pi/2].
Tensor atan(Tensor x);
/// The angle of the point (x, y), in [-pi, pi].
Tensor atan2(Operand y, Operand x);

/// The hyperbolic sine.
Tensor sinh(Tensor x);
/// The hyperbolic cosine.
Tensor cosh(Tensor x);
/// The hyperbolic tangent.
Tensor tanh(Tensor x);
/// The inverse hyperbolic sine.
Tensor asinh(Tensor x);
/// The inverse hyperbolic cosine, for x >= 1.
Tensor acosh(Tensor x);
/// The inverse hyperbolic tangent, for |x| <= 1.
Tensor atanh(Tensor x);

/// The error function.
Tensor erf(Tensor x);
/// 1 - erf(x), accurate for large `x`.
Tensor erfc(Tensor x);
/// The logarithm of the absolute value of the gamma function.
Tensor lgamma(Tensor x);
/// The derivative of `lgamma`.
Tensor digamma(Tensor x);
/// The `a`-th derivative of `digamma` at `x`. `a` must be a whole number from 0 to 170, and gets no gradient.
Tensor polygamma(Operand a, Operand x);

/// x to the power y. It takes signed integers too, for which a negative `y` throws. Where `x` is not positive, the
/// derivative with respect to `y` is 0.
Tensor pow(Operand x, Operand y);
/// (x - y)^2. It takes signed integers too.
Tensor squared_difference(Operand x, Operand y);
/// x / y, but 0 wherever `y` is 0.
Tensor divide_no_nan(Operand x, Operand y);
/// x * log(y), but 0 wherever `x` is 0.
Tensor xlogy(Operand x, Operand y);
/// log(exp(x) + exp(y)), without overflow.
Tensor logaddexp(Operand x, Operand y);
/// x / y rounded down. It takes integers too, for which a zero `y` throws. No gradient passes through it.
Tensor floordiv(Operand x, Operand y);
/// The remainder of `floordiv`, which has the sign of `y`.
Tensor floormod(Operand x, Operand y);

}  // namespace tapeflow
#pragma GCC visibility pop
