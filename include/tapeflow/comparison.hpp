// Elementwise comparisons, logical operations, and choosing between elements.
//
// Operands broadcast as in NumPy and must have the same dtype. Comparisons return boolean tensors. NaN equals nothing,
// and is neither less nor greater than anything.
#pragma once

#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// x == y.
Tensor equal(Operand x, Operand y);
/// x != y.
Tensor not_equal(Operand x, Operand y);
/// x < y.
Tensor less(Operand x, Operand y);
/// x <= y.
Tensor less_equal(Operand x, Operand y);
/// x > y.
Tensor greater(Operand x, Operand y);
/// x >= y.
Tensor greater_equal(Operand x, Operand y);

/// The comparisons as operators. A concrete result with one element can be the condition of an `if`.
Tensor operator==(Operand x, Operand y);
Tensor operator!=(Operand x, Operand y);
Tensor operator<(Operand x, Operand y);
Tensor operator<=(Operand x, Operand y);
Tensor operator>(Operand x, Operand y);
Tensor operator>=(Operand x, Operand y);

/// True where the floating-point tensor is NaN.
Tensor is_nan(const Tensor& x);
/// True where the floating-point tensor is infinite.
Tensor is_inf(const Tensor& x);
/// True where the floating-point tensor is neither NaN nor infinite.
Tensor is_finite(const Tensor& x);

/// True where both boolean tensors are true.
Tensor logical_and(Operand x, Operand y);
/// True where at least one of the boolean tensors is true.
Tensor logical_or(Operand x, Operand y);
/// True where the boolean tensor is false.
Tensor logical_not(const Tensor& x);

/// The logical operations as operators, as in `(x > 0) & ~is_nan(y)`. `&&`, `||` and `!` are not overloaded: they
/// convert a tensor of one element to a C++ bool.
Tensor operator&(Operand x, Operand y);
Tensor operator|(Operand x, Operand y);
Tensor operator~(const Tensor& x);

/// Returns `x` where the boolean `condition` is true, and `y` elsewhere. All three broadcast.
///
/// An element that is not chosen gets a gradient of 0. It stays 0 back through the elementwise ops that computed the
/// element, even where their derivatives are infinite or NaN. So `where(x > 0, sqrt(x), 0)` has a finite gradient at
/// negative `x`.
Tensor where(Operand condition, Operand x, Operand y);

/// The elementwise maximum, or NaN if either operand is NaN. In a tie `x` gets the gradient.
Tensor maximum(Operand x, Operand y);
/// The elementwise minimum, or NaN if either operand is NaN. In a tie `x` gets the gradient.
Tensor minimum(Operand x, Operand y);

/// Limits the elements of `t` to a range: `maximum(minimum(t, clip_value_max),
/// clip_value_min)`. The bounds must broadcast to the shape of `t`.
Tensor clip_by_value(Operand t, Operand clip_value_min, Operand clip_value_max);

}  // namespace tapeflow
#pragma GCC visibility pop
