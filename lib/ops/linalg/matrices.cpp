#include "lib/ops/linalg/matrices.hpp"

#include <algorithm>
#include <limits>

#include "lib/ops/support/folding.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/linalg.hpp"

namespace tapeflow {

static_assert(kernels::BatchPairs::kMaxRank + 2 >= Shape::kMaxRank);

Shape batch_shape(const Shape& matrices) {
  if (matrices.rank() < 2) fail("needs a matrix or a batch of them, but got the shape {}", matrices);
  return sub_shape(matrices, 0, matrices.rank() - 2);
}

Shape square_shape(const Shape& matrices) {
  const Shape batch = batch_shape(matrices);
  if (differ(matrices.dim(-2), matrices.dim(-1))) fail("needs square matrices, but got the shape {}", matrices);
  const int64_t order = std::max(matrices.dim(-2), matrices.dim(-1));  // kUnknown is -1, so a known extent wins.
  return joined({batch, {order, order}});
}

Shape broadcast_batches(const Shape& first, const Shape& second) {
  const Shape first_batch = batch_shape(first);
  const Shape second_batch = batch_shape(second);
  try {
    return broadcast_shapes(first_batch, second_batch);
  } catch (const Error&) {
    fail("the batch axes of {} and {} do not broadcast", first, second);
  }
}

kernels::BatchPairs batch_pairs(const Shape& first, const Shape& second) {
  return {first.dims().first(first.rank() - 2), second.dims().first(second.rank() - 2)};
}

// kUnknown is -1, so it wins over any known extent.
int64_t diagonal_extent(const Shape& matrices) { return std::min(matrices.dim(-2), matrices.dim(-1)); }

bool is_known_to_be_square(const Shape& matrices) {
  return matrices.dim(-1) != kUnknown && matrices.dim(-1) == matrices.dim(-2);
}

bool holds_vectors(const Tensor& matrices, const Tensor& rhs) {
  return rhs.rank() == 1 || (rhs.rank() > 1 && rhs.rank() == matrices.rank() - 1);
}

Tensor as_columns(const Tensor& matrices, const Tensor& vectors) {
  if (vectors.rank() >= matrices.rank() - 1) return expand_dims(vectors, -1);
  Tensors extents = extents_between(matrices, 0, matrices.rank() - 2);
  extents.push_back(extent_of(vectors, 0));
  return expand_dims(broadcast_to(vectors, dims_from_extents(extents)), -1);
}

double epsilon_of(DType dtype) {
  return visit_floating(dtype, []<class T>() -> double { return std::numeric_limits<T>::epsilon(); });
}

Tensor per_matrix(const Tensor& numbers) { return expand_dims(expand_dims(numbers, -1), -1); }

Tensor lower_with_half_diagonal(const Tensor& matrices) {
  return linalg::band_part(matrices, -1, 0) - 0.5 * linalg::band_part(matrices, 0, 0);
}

}  // namespace tapeflow
