// Moving a value whose shape changes between iterations into a loop's padded stack, and back out of it.
#pragma once

#include "tapeflow/tensor.hpp"

namespace tapeflow {

/// The elements of `x` in order, cut short or followed by zeros, as a tensor of `dims`. `shape` has the extents that
/// are known. Unlike a reshape and a slice, this hands on the mask of its gradient (tape/mask.hpp), so that a NaN that
/// a `where` left out of a saved value stays out of higher derivatives.
Tensor refit(const Tensor& x, const Tensor& dims, const Shape& shape);

/// `refit` to a vector of all the elements.
Tensor refit_to_vector(const Tensor& x);

}  // namespace tapeflow
