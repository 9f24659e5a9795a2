// Helpers for ops on batches of matrices, which lie in the last two axes.
#pragma once

#include "kernels/product/batches.hpp"
#include "lib/ops/support/extents.hpp"

namespace tapeflow {

/// The axes before the last two. Throws if the rank is below 2.
Shape batch_shape(const Shape& matrices);

/// The shape of a batch of square matrices. If only one of the last two extents is known, the other is set to it.
/// Throws if they differ.
Shape square_shape(const Shape& matrices);

/// The batch axes that those of two operands broadcast to.
Shape broadcast_batches(const Shape& first, const Shape& second);

/// For each matrix of the broadcast batch, which matrix of each operand it is computed from.
kernels::BatchPairs batch_pairs(const Shape& first, const Shape& second);

/// The length of the diagonal, min(rows, columns). It is unknown if either of those is.
int64_t diagonal_extent(const Shape& matrices);

/// Whether the last two extents are known and equal.
bool is_known_to_be_square(const Shape& matrices);

/// Whether a solver takes `rhs` for vectors: one for each matrix, or one for all.
bool holds_vectors(const Tensor& matrices, const Tensor& rhs);

/// Such vectors as a column for each matrix.
Tensor as_columns(const Tensor& matrices, const Tensor& vectors);

/// The machine epsilon of a floating dtype.
double epsilon_of(DType dtype);

/// Appends two axes of extent 1 to a batch of numbers, so that each broadcasts over one matrix of a batch.
Tensor per_matrix(const Tensor& numbers);

/// The lower triangle of each matrix, with its diagonal halved. Formulas for gradients call this Phi.
Tensor lower_with_half_diagonal(const Tensor& matrices);

}  // namespace tapeflow
