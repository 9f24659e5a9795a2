// Helpers for ops on batches of matrices, which lie in the last two axes.
#pragma once

#include "kernels/product/batches.hpp"
#include "lib/ops/support/extents.hpp"

namespace tapeflow {

/// The axes before the matrices. Throws if there are no matrices.
Shape batch_shape(const Shape& matrices);

/// The shape of square matrices, with what one extent says of the other. Throws if they are not square.
Shape square_shape(const Shape& matrices);

/// The batch axes that those of two operands broadcast to.
Shape broadcast_batches(const Shape& first, const Shape& second);

/// Which of their matrices meet.
kernels::BatchPairs batch_pairs(const Shape& first, const Shape& second);

/// The smaller of a matrix's extents, if both are known.
int64_t diagonal_extent(const Shape& matrices);

/// Gives one number for each matrix two more axes, so that it broadcasts against them.
Tensor per_matrix(const Tensor& numbers);

/// The lower triangle of each matrix, with half of its diagonal.
Tensor lower_with_half_diagonal(const Tensor& matrices);

}  // namespace tapeflow
