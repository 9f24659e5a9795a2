// Reductions that are made of simpler ones. All take floating tensors.
#pragma once

#include "tapeflow/reduction.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// log(sum(exp(x))), without overflow. If all of `x` is minus infinity, so is the result, and the gradient is zero.
Tensor reduce_logsumexp(const Tensor& x, const Axes& axes = all, const ReduceOptions& options = {});

/// The mean squared distance from the mean: the biased variance. For equal values it is exactly zero.
Tensor reduce_variance(const Tensor& x, const Axes& axes = all, const ReduceOptions& options = {});

/// The square root of `reduce_variance`. Where the result is zero, so is its gradient.
Tensor reduce_std(const Tensor& x, const Axes& axes = all, const ReduceOptions& options = {});

/// The options of `norm`.
struct NormOptions {
  double ord = 2;         ///< The power p: at least 1, or infinity.
  Axes axis = all;        ///< The axes that make up one vector. Two axes give a matrix's Frobenius norm.
  bool keepdims = false;  ///< Whether those axes stay, with extent 1.
};

/// sum(|x|^p)^(1/p), even where the powers would overflow or underflow. Its gradient at zero is zero.
Tensor norm(const Tensor& x, const NormOptions& options = {});

namespace nn {

/// The result of `moments`.
struct Moments {
  Tensor mean;      ///< As from `reduce_mean`.
  Tensor variance;  ///< As from `reduce_variance`.
};

/// The mean and the biased variance together.
Moments moments(const Tensor& x, const Axes& axes, const ReduceOptions& options = {});

}  // namespace nn

}  // namespace tapeflow
#pragma GCC visibility pop
