// Matrix products.
#pragma once

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The options of `matmul`.
struct MatMulOptions {
  bool transpose_a = false;  ///< Whether to swap the last two axes of `a` first. It costs no copy.
  bool transpose_b = false;  ///< Likewise for `b`.
};

/// The product of two matrices, or of batches of them in the last two axes. The batch axes broadcast.
Tensor matmul(const Tensor& a, const Tensor& b, const MatMulOptions& options = {});

}  // namespace tapeflow
#pragma GCC visibility pop
