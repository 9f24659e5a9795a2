// Tensor contractions: `einsum` and `tensordot`.
#pragma once

#include <string_view>
#include <vector>

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// Einstein summation, as in `einsum("bij,bjk->bik", {a, b})`. The equation labels each axis with a letter. The
/// operands are multiplied, and summed over the labels that the output lacks.
///
/// A label that repeats in one operand takes the diagonal. `...` stands for further axes, which broadcast. Without `->`
/// the output has `...` and then the labels that appear once, in the order of their character codes. With three or more
/// operands, up to 64, it repeatedly contracts the pair whose result is smallest.
Tensor einsum(std::string_view equation, const Tensors& operands);

/// The same with the operands written out, as in `einsum("ij,j", a, b)`.
template <std::convertible_to<Tensor>... Operands>
Tensor einsum(std::string_view equation, const Operands&... operands) {
  return einsum(equation, Tensors{Tensor(operands)...});
}

/// Contracts the last `axes` axes of `a` with the first `axes` axes of `b`. The result has the other axes of `a`, then
/// those of `b`.
Tensor tensordot(const Tensor& a, const Tensor& b, int64_t axes);
/// The same, but contracts each axis `axes_a[i]` of `a` with axis `axes_b[i]` of `b`.
Tensor tensordot(const Tensor& a, const Tensor& b, const std::vector<int64_t>& axes_a,
                 const std::vector<int64_t>& axes_b);

}  // namespace tapeflow
#pragma GCC visibility pop
