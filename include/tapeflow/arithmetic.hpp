// Elementwise addition, subtraction, multiplication and division.
//
// Operands broadcast as in NumPy. Two tensors must have the same dtype, and a plain number takes the dtype of the other
// operand.
#pragma once

#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// x + y.
Tensor add(Operand x, Operand y);
/// x - y.
Tensor subtract(Operand x, Operand y);
/// x * y.
Tensor multiply(Operand x, Operand y);
/// x / y, for floating-point tensors. For integers, use `floordiv`, or `cast` them first.
Tensor divide(Operand x, Operand y);
/// -x.
Tensor negative(Tensor x);
/// The sum of one or more tensors of the same shape and dtype, added from left to right.
Tensor add_n(const Tensors& terms);

/// The same as `add`, `subtract`, `multiply`, `divide` and `negative`.
Tensor operator+(Operand x, Operand y);
Tensor operator-(Operand x, Operand y);
Tensor operator*(Operand x, Operand y);
Tensor operator/(Operand x, Operand y);
Tensor operator-(Tensor x);

/// `x += y` means `x = x + y`, and so on. Copies of the old `x` keep their values, since a tensor never changes.
Tensor& operator+=(Tensor& x, Operand y);
Tensor& operator-=(Tensor& x, Operand y);
Tensor& operator*=(Tensor& x, Operand y);
Tensor& operator/=(Tensor& x, Operand y);

}  // namespace tapeflow
#pragma GCC visibility pop
