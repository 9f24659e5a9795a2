// The benchmarks' work done without tapeflow, for comparison. Each Body writes to memory that is allocated beforehand.
#pragma once

#include "bench/kernels/cases.hpp"
#include "tapeflow/tensor.hpp"

namespace tapeflow::bench {

/// One call of gemm.
Body openblas_product(const Tensor& a, const Tensor& b, bool transpose_a, bool transpose_b);

/// im2col and one call of gemm for each image. The stride is 1 and the padding "same".
Body openblas_convolution(const Tensor& images, const Tensor& filters);

enum class ArrayOp { add, bias_add, relu, exp, tanh, sigmoid, sum, sum_rows, sum_columns, max_rows, softmax };

/// An xtensor expression on the matrix `x`. `add` also reads `y`, and `bias_add` the first row of `y`.
Body xtensor_expression(ArrayOp op, const Tensor& x, const Tensor& y);

}  // namespace tapeflow::bench
