// What each elementwise function of the kernels means for one number.
//
// An expression is valid both as C and as C++: the interpreter compiles it, and the printer prints it. It must round as
// the function's loops do. Its operands are x, y and z. T is their type, and U is an unsigned type that is at least as
// wide, whose arithmetic wraps.
#pragma once

// Each row starts with the function's name in kernels/elementwise/elementwise.hpp, and the number of its operands.
//
//   ANY(name, operands, result type, expression)
//   FLOATING(name, operands, result type, expression)
//   NUMERIC(name, operands, result type, floating expression, integer expression)
//   COSTLY(name, operands, "expression")
//
// A costly function is too long to inline, so the interpreter and compiled code call its loop. Its expression serves
// only exported C, may use the functions above it, and is empty if libm offers no way to write it.
//
// An integer division needs a positive divisor, which `elementwise_form` ensures. A conversion from a floating value to
// an integer needs a value in range, which `cast` ensures.
// clang-format off
#define TAPEFLOW_SCALAR_FUNCTIONS(ANY, FLOATING, NUMERIC, COSTLY)                                                      \
  NUMERIC(add, 2, T, x + y, (T)((U)x + (U)y))                                                                          \
  NUMERIC(subtract, 2, T, x - y, (T)((U)x - (U)y))                                                                     \
  NUMERIC(multiply, 2, T, x * y, (T)((U)x * (U)y))                                                                     \
  NUMERIC(divide, 2, T, x / y, (T)(x / y))                                                                             \
  NUMERIC(floordiv, 2, T, floor(x / y), (T)(x / y - (x % y < 0)))                                                      \
  NUMERIC(floormod, 2, T, fmod(x, y) != 0 && (fmod(x, y) < 0) != (y < 0) ? fmod(x, y) + y : fmod(x, y),                \
          (T)(x % y < 0 ? x % y + y : x % y))                                                                          \
  NUMERIC(negative, 1, T, -x, (T)(0 - (U)x))                                                                           \
  NUMERIC(abs, 1, T, fabs(x), x > 0 ? x : (T)(0 - (U)x))                                                               \
  NUMERIC(sign, 1, T, x > 0 ? 1 : x < 0 ? -1 : x, (T)(x > 0 ? 1 : x == 0 ? 0 : -1))                                    \
  NUMERIC(square, 1, T, x * x, (T)((U)x * (U)x))                                                                       \
  NUMERIC(squared_difference, 2, T, (x - y) * (x - y), (T)(((U)x - (U)y) * ((U)x - (U)y)))                             \
  NUMERIC(round, 1, T, rint(x), x)                                                                                     \
  FLOATING(multiply_then_add, 3, T, x * y + z)                                                                         \
  FLOATING(divide_no_nan, 2, T, y == 0 ? 0 : x / y)                                                                    \
  FLOATING(reciprocal, 1, T, 1 / x)                                                                                    \
  FLOATING(sqrt, 1, T, sqrt(x))                                                                                        \
  FLOATING(rsqrt, 1, T, 1 / sqrt(x))                                                                                   \
  FLOATING(floor, 1, T, floor(x))                                                                                      \
  FLOATING(ceil, 1, T, ceil(x))                                                                                        \
                                                                                                                       \
  ANY(equal, 2, bool, x == y)                                                                                          \
  ANY(not_equal, 2, bool, x != y)                                                                                      \
  ANY(less, 2, bool, x < y)                                                                                            \
  ANY(less_equal, 2, bool, x <= y)                                                                                     \
  ANY(greater, 2, bool, x > y)                                                                                         \
  ANY(greater_equal, 2, bool, x >= y)                                                                                  \
  ANY(logical_and, 2, bool, x && y)                                                                                    \
  ANY(logical_or, 2, bool, x || y)                                                                                     \
  ANY(logical_not, 1, bool, !x)                                                                                        \
  FLOATING(is_nan, 1, bool, x != x)                                                                                    \
  FLOATING(is_inf, 1, bool, fabs(x) == INFINITY)                                                                       \
  FLOATING(is_finite, 1, bool, fabs(x) < INFINITY)                                                                     \
                                                                                                                       \
  ANY(select, 3, T, x ? y : z)                                                                                         \
  NUMERIC(maximum, 2, T, y != y ? y : y > x ? y : x, y > x ? y : x)                                                    \
  NUMERIC(minimum, 2, T, y != y ? y : y < x ? y : x, y < x ? y : x)                                                    \
                                                                                                                       \
  ANY(to_float32, 1, float, (float)x)                                                                                  \
  ANY(to_float64, 1, double, (double)x)                                                                                \
  ANY(to_int32, 1, int32_t, (int32_t)x)                                                                                \
  ANY(to_int64, 1, int64_t, (int64_t)x)                                                                                \
  ANY(to_uint8, 1, uint8_t, (uint8_t)x)                                                                                \
  ANY(to_boolean, 1, bool, x != 0)                                                                                     \
                                                                                                                       \
  NUMERIC(relu, 1, T, x < 0 ? 0 : x, (T)(x > 0 ? x : 0))                                                               \
  NUMERIC(relu6, 1, T, x < 0 ? 0 : x > 6 ? 6 : x, (T)(x > 6 ? 6 : x > 0 ? x : 0))                                      \
  FLOATING(leaky_relu, 2, T, x > 0 ? x : x * y)                                                                        \
  FLOATING(softsign, 1, T, x / (fabs(x) + 1))                                                                          \
  FLOATING(relu_grad, 2, T, y > 0 ? x : 0)                                                                             \
  FLOATING(tanh_grad, 2, T, y * ((1 - x) * (1 + x)))                                                                   \
  FLOATING(tanh_grad_grad, 3, T, x * -2 * (y * z))                                                                     \
  FLOATING(sigmoid_grad, 2, T, y * x * (1 - x))                                                                        \
                                                                                                                       \
  COSTLY(exp, 1, "exp(x)")                                                                                             \
  COSTLY(expm1, 1, "expm1(x)")                                                                                         \
  COSTLY(log, 1, "log(x)")                                                                                             \
  COSTLY(log1p, 1, "log1p(x)")                                                                                         \
  COSTLY(pow, 2, "pow(x, y)")                                                                                          \
  COSTLY(xlogy, 2, "x == 0 ? 0 : x * log(y)")                                                                          \
  COSTLY(sin, 1, "sin(x)")                                                                                             \
  COSTLY(cos, 1, "cos(x)")                                                                                             \
  COSTLY(tan, 1, "tan(x)")                                                                                             \
  COSTLY(asin, 1, "asin(x)")                                                                                           \
  COSTLY(acos, 1, "acos(x)")                                                                                           \
  COSTLY(atan, 1, "atan(x)")                                                                                           \
  COSTLY(atan2, 2, "atan2(x, y)")                                                                                      \
  COSTLY(sinh, 1, "sinh(x)")                                                                                           \
  COSTLY(cosh, 1, "cosh(x)")                                                                                           \
  COSTLY(tanh, 1, "tanh(x)")                                                                                           \
  COSTLY(asinh, 1, "asinh(x)")                                                                                         \
  COSTLY(acosh, 1, "acosh(x)")                                                                                         \
  COSTLY(atanh, 1, "atanh(x)")                                                                                         \
  COSTLY(erf, 1, "erf(x)")                                                                                             \
  COSTLY(erfc, 1, "erfc(x)")                                                                                           \
  COSTLY(lgamma, 1, "lgamma(x)")                                                                                       \
  COSTLY(digamma, 1, "")                                                                                               \
                                                                                                                       \
  COSTLY(ndtr, 1, "erfc(x * -0.7071067811865476) / 2")                                                                 \
  COSTLY(erfinv, 1, "")                                                                                                \
  COSTLY(ndtri, 1, "")                                                                                                 \
  /* Far to the left, where ndtr underflows, this is Laplace's continued fraction. */                                  \
  COSTLY(log_ndtr, 1, "x > 0 ? log1p(-ndtr(-x)) : x > -12 ? log(ndtr(x)) : x / -2 * x - 0.9189385332046728 - "         \
                      "log(-x - 1 / (x + 2 / (x + 3 / (x + 4 / (x + 5 / (x + 6 / (x + 7 / (x + 8 / x))))))))")         \
  COSTLY(log_ndtr_derivative, 2, "")                                                                                   \
  COSTLY(bessel_i0e, 1, "")                                                                                            \
  COSTLY(bessel_i1e, 1, "")                                                                                            \
  COSTLY(bessel_k0e, 1, "")                                                                                            \
  COSTLY(bessel_k1e, 1, "")                                                                                            \
  COSTLY(bessel_i0e_derivative, 2, "")                                                                                 \
  COSTLY(bessel_i1e_derivative, 2, "")                                                                                 \
  COSTLY(bessel_k0e_derivative, 2, "")                                                                                 \
  COSTLY(bessel_k1e_derivative, 2, "")                                                                                 \
  COSTLY(igamma, 2, "")                                                                                                \
  COSTLY(igammac, 2, "")                                                                                               \
  COSTLY(igamma_grad_a, 2, "")                                                                                         \
  COSTLY(betainc, 3, "")                                                                                               \
                                                                                                                       \
  COSTLY(elu, 1, "x < 0 ? expm1(x) : x")                                                                               \
  COSTLY(selu, 1, "x < 0 ? 1.7580993408473766 * expm1(x) : 1.0507009873554805 * x")                                    \
  COSTLY(sigmoid, 1, "(x < 0 ? exp(x) : 1) / (1 + exp(-fabs(x)))")                                                     \
  COSTLY(softplus, 1, "relu(x) + log1p(exp(-fabs(x)))")                                                                \
  COSTLY(logaddexp, 2, "maximum(x, y) + softplus(x == y ? 0 : -fabs(x - y))")                                          \
  COSTLY(logaddexp_weight, 2, "sigmoid(x == y ? 0 : x - y)")                                                           \
  /* Beyond these limits the other factor is zero, and an infinite operand would make the product NaN. */             \
  COSTLY(silu, 1, "maximum(x, -800) * sigmoid(x)")                                                                     \
  COSTLY(silu_grad, 2, "x * (sigmoid(y) * (1 + maximum(minimum(y, 800), -800) * sigmoid(-y)))")                        \
  COSTLY(gelu, 1, "maximum(x, -40) * (erfc(x * -0.7071067811865476) / 2)")                                             \
  COSTLY(gelu_grad, 2, "x * (erfc(y * -0.7071067811865476) / 2 + "                                                     \
                       "maximum(minimum(y, 40), -40) * 0.3989422804014327 * exp(y * y / -2))")                         \
  COSTLY(gelu_tanh, 1, "maximum(x, -40) * sigmoid(x * (1.5957691216057308 + 0.07135481627260025 * x * x))")            \
  COSTLY(gelu_tanh_grad, 2, "fabs(y) > 40 ? x * (y > 0) : "                                                            \
                            "x * sigmoid(y * (1.5957691216057308 + 0.07135481627260025 * y * y)) * "                   \
                            "(1 + y * (1.5957691216057308 + 0.21406444881780073 * y * y) * "                           \
                            "sigmoid(-y * (1.5957691216057308 + 0.07135481627260025 * y * y)))")
// clang-format on
