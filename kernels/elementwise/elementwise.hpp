// The elementwise functions. Each call returns the function's loops for the current SIMD target.
//
// A boolean is one byte, 0 or 1. Integer arithmetic wraps. Loops throw std::domain_error for an integer division by
// zero, an integer to a negative power and an invalid order of polygamma.
// docs/reference/numerics.md gives each function's accuracy.
#pragma once

#include "kernels/elementwise/loop.hpp"

namespace tapeflow::kernels {

// Arithmetic on (x, y).
const Loops& add();
const Loops& subtract();
const Loops& multiply();
const Loops& multiply_then_add();  // x * y + addend for floats, with both roundings. Only fused chains use it.
const Loops& divide();             // Truncates integers.
const Loops& divide_no_nan();
const Loops& floordiv();
const Loops& floormod();
const Loops& pow();
const Loops& squared_difference();
const Loops& atan2();  // (y, x)
const Loops& xlogy();

// Arithmetic on x.
const Loops& negative();
const Loops& abs();
const Loops& sign();
const Loops& square();
const Loops& sqrt();
const Loops& rsqrt();
const Loops& reciprocal();
const Loops& floor();
const Loops& ceil();
const Loops& round();  // Half to even.

// Functions with boolean results.
const Loops& equal();
const Loops& not_equal();
const Loops& less();
const Loops& less_equal();
const Loops& greater();
const Loops& greater_equal();
const Loops& is_nan();
const Loops& is_inf();
const Loops& is_finite();
const Loops& logical_and();
const Loops& logical_or();
const Loops& logical_not();

// Choices among the operands. maximum, minimum and clip give NaN if any operand is NaN.
const Loops& maximum();
const Loops& minimum();
const Loops& clip();    // (x, low, high)
const Loops& select();  // (boolean condition, then, else)

// Transcendental functions.
const Loops& exp();
const Loops& expm1();
const Loops& log();
const Loops& log1p();
const Loops& sin();
const Loops& cos();
const Loops& tan();
const Loops& asin();
const Loops& acos();
const Loops& atan();
const Loops& sinh();
const Loops& cosh();
const Loops& tanh();
const Loops& asinh();
const Loops& acosh();
const Loops& atanh();
const Loops& erf();
const Loops& erfc();
const Loops& lgamma();
const Loops& digamma();
const Loops& polygamma();  // (order, x)
const Loops& logaddexp();
const Loops& logaddexp_weight();  // The derivative of logaddexp(x, y) by x.

// The functions of special.hpp. Each derivative takes (order, x).
const Loops& erfinv();
const Loops& ndtr();
const Loops& ndtri();
const Loops& log_ndtr();
const Loops& log_ndtr_derivative();
const Loops& bessel_i0e();
const Loops& bessel_i1e();
const Loops& bessel_k0e();
const Loops& bessel_k1e();
const Loops& bessel_i0e_derivative();
const Loops& bessel_i1e_derivative();
const Loops& bessel_k0e_derivative();
const Loops& bessel_k1e_derivative();

// The functions of incomplete.hpp.
const Loops& igamma();         // (a, x)
const Loops& igammac();        // (a, x)
const Loops& igamma_grad_a();  // (a, x)
const Loops& betainc();        // (a, b, x)

inline constexpr double kSeluScale = 1.0507009873554805;
inline constexpr double kSeluAlpha = 1.6732632423543772;

// The tanh approximation of GELU is x sigmoid(kGeluGateLinear x + kGeluGateCubic x^3).
inline constexpr double kGeluGateLinear = 1.5957691216057308;  // 2 sqrt(2 / pi)
inline constexpr double kGeluGateCubic = 0.044715 * kGeluGateLinear;

// Activations.
const Loops& relu();
const Loops& relu6();
const Loops& leaky_relu();  // (x, alpha)
const Loops& elu();
const Loops& selu();
const Loops& sigmoid();
const Loops& silu();
const Loops& softplus();
const Loops& softsign();
const Loops& gelu();
const Loops& gelu_tanh();

// Fused gradients: the upstream gradient dy times the derivative of y = f(x). The arguments are in the order of
// TensorFlow's ops.
const Loops& tanh_grad();       // (y, dy)
const Loops& tanh_grad_grad();  // (y, dy, ddx): ddx times the derivative of tanh_grad with respect to y
const Loops& sigmoid_grad();    // (y, dy)
const Loops& relu_grad();       // (dy, x or y)
const Loops& silu_grad();       // (dy, x)
const Loops& gelu_grad();       // (dy, x)
const Loops& gelu_tanh_grad();  // (dy, x)

// Conversions. A floating value is truncated and clamped to an integer type's range, with NaN giving 0; integers wrap.
const Loops& to_float32();
const Loops& to_float64();
const Loops& to_int32();
const Loops& to_int64();
const Loops& to_uint8();
const Loops& to_boolean();

}  // namespace tapeflow::kernels
