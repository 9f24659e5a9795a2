// Matrix products.
#pragma once

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The options of `matmul`.
struct MatMulOptions {
  bool transpose_a = false;  ///< Whether to swap the last two axes of `a` first. It costs no copy.
  bool transpose_b = false;  ///< Whether to swap the last two axes of `b` first. It costs no copy.
};

/// Multiplies matrices: [..., m, k] times [..., k, n] is [..., m, n]. The leading batch axes broadcast. Both operands
/// need the same dtype and at least two axes. For a vector, use `linalg::matvec`.
Tensor matmul(const Tensor& a, const Tensor& b, const MatMulOptions& options = {});

}  // namespace tapeflow
#pragma GCC visibility pop
