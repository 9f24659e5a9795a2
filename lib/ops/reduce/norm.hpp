// Norms, as other ops use them.
#pragma once

#include "tapeflow/reduction.hpp"

namespace tapeflow {

/// norm_slope * loss_slope, the gradient of a norm's input. Where the norm, `length`, is zero, a second derivative that
/// the norm's slope of zero would hide is NaN.
Tensor chain_through_norm(const Tensor& norm_slope, const Tensor& loss_slope, const Tensor& length);

/// mean(square(x)), even where the squares or their sum overflow.
Tensor mean_square(const Tensor& x, const Axes& axes, const ReduceOptions& options);

/// sqrt(mean(square(x))), even where the squares are out of range. Its gradient at zero is zero.
Tensor root_mean_square(const Tensor& x, const Axes& axes, const ReduceOptions& options);

}  // namespace tapeflow
