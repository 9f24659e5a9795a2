// Moving a value whose shape changes between iterations into a loop's padded stack, and back out of it.
#pragma once

#include "tapeflow/tensor.hpp"

namespace tapeflow {

/// The elements of `x` in order, truncated or padded with zeros, as a tensor of shape `dims`. `shape` has the extents
/// that are known. Unlike a reshape and a slice, this op passes on the mask of its gradient (tape/mask.hpp). So a NaN
/// that a `where` excluded from a saved value stays out of higher derivatives.
Tensor refit(const Tensor& x, const Tensor& dims, const Shape& shape);

/// `refit` to a vector of all the elements.
Tensor refit_to_vector(const Tensor& x);

}  // namespace tapeflow
