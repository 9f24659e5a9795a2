// Norms, as other ops use them.
#pragma once

#include "tapeflow/reduction.hpp"

namespace tapeflow {

/// The gradient of a norm's input: `derivative * upstream`, where `length` is the norm itself. At a length of zero the
/// derivative is zero by convention. Second derivatives that this would silently make wrong come out as NaN instead.
Tensor chain_through_norm(const Tensor& derivative, const Tensor& upstream, const Tensor& length);

/// mean(square(x)), even where the squares or their sum overflow.
Tensor mean_square(const Tensor& x, const Axes& axes, const ReduceOptions& options);

/// sqrt(mean(square(x))), even where the squares overflow or underflow. Its gradient at zero is zero.
Tensor root_mean_square(const Tensor& x, const Axes& axes, const ReduceOptions& options);

}  // namespace tapeflow
