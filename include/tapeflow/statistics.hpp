// The variance, the standard deviation, norms and log-sum-exp.
//
// All take floating-point tensors. Axes are given as in reduction.hpp.
#pragma once

#include "tapeflow/reduction.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// log(sum(exp(x))) over the axes, without overflow. If all terms are minus infinity, so is the result, and the
/// gradient is zero.
Tensor reduce_logsumexp(const Tensor& x, const Axes& axes = all, const ReduceOptions& options = {});

/// The biased variance over the axes: the mean squared distance from the mean, dividing by n. For equal values it is
/// exactly zero.
Tensor reduce_variance(const Tensor& x, const Axes& axes = all, const ReduceOptions& options = {});

/// The standard deviation: the square root of `reduce_variance`. Where the result is zero, so is its gradient.
Tensor reduce_std(const Tensor& x, const Axes& axes = all, const ReduceOptions& options = {});

/// The options of `norm`.
struct NormOptions {
  double ord = 2;   ///< The power p: at least 1, or infinity.
  Axes axis = all;  ///< The axes that make up one vector. For two axes and p = 2 that is a matrix's Frobenius norm.
  bool keepdims = false;  ///< Whether those axes stay in the result, with size 1.
};

/// The vector p-norm, sum(|x|^p)^(1/p). It is accurate even where the powers would overflow or underflow. Its gradient
/// at zero is zero.
Tensor norm(const Tensor& x, const NormOptions& options = {});

namespace nn {

/// The result of `moments`.
struct Moments {
  Tensor mean;      ///< As from `reduce_mean`.
  Tensor variance;  ///< As from `reduce_variance`.
};

/// Returns the mean and the biased variance over the axes.
Moments moments(const Tensor& x, const Axes& axes, const ReduceOptions& options = {});

}  // namespace nn

}  // namespace tapeflow
#pragma GCC visibility pop
