// The same work without tapeflow. Each writes to memory that it has allocated beforehand.
#pragma once

#include "bench/kernels/cases.hpp"
#include "tapeflow/tensor.hpp"

namespace tapeflow::bench {

/// One call of gemm.
Body openblas_product(const Tensor& a, const Tensor& b, bool transpose_a, bool transpose_b);

/// Copies the patches into a matrix and calls gemm. The stride is 1 and the padding "same".
Body openblas_convolution(const Tensor& images, const Tensor& filters);

enum class ArrayOp { add, bias_add, relu, exp, tanh, sigmoid, sum, sum_rows, sum_columns, max_rows, softmax };

/// An xtensor expression on the matrix `x`. Only `add` and `bias_add`, which takes its first row, read `y`.
Body xtensor_expression(ArrayOp op, const Tensor& x, const Tensor& y);

}  // namespace tapeflow::bench
