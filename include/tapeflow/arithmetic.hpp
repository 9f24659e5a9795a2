// Elementwise arithmetic. Operands broadcast as in NumPy and must have one dtype.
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
/// x / y, for floating tensors. For integers, use `floordiv`.
Tensor divide(Operand x, Operand y);
/// -x.
Tensor negative(Tensor x);
/// The sum of one or more tensors of one shape, from left to right.
Tensor add_n(const Tensors& terms);

/// The functions above as operators.
Tensor operator+(Operand x, Operand y);
Tensor operator-(Operand x, Operand y);
Tensor operator*(Operand x, Operand y);
Tensor operator/(Operand x, Operand y);
Tensor operator-(Tensor x);

/// Each makes `x` refer to a new tensor. Other handles to the old tensor keep its values.
Tensor& operator+=(Tensor& x, Operand y);
Tensor& operator-=(Tensor& x, Operand y);
Tensor& operator*=(Tensor& x, Operand y);
Tensor& operator/=(Tensor& x, Operand y);

}  // namespace tapeflow
#pragma GCC visibility pop
