#include "lib/ops/support/folding.hpp"

#include <algorithm>

#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

Shape known_shape(const Tensors& extents) {
  Shape shape;
  for (const Tensor& extent : extents) shape.push_back(known_extent(extent));
  return shape;
}

/// Reshapes `x` so that `extents` take the place of its axes from `begin` up to `end`.
Tensor replace_axes(const Tensor& x, int begin, int end, const Tensors& extents) {
  Tensors all = extents_between(x, 0, begin);
  all.insert(all.end(), extents.begin(), extents.end());
  for (const Tensor& extent : extents_between(x, end)) all.push_back(extent);
  return reshape_to_extents(x, all);
}

}  // namespace

int64_t known_extent(const Tensor& extent) { return extent.is_symbolic() ? kUnknown : extent.item<int64_t>(); }

Tensors extents_between(const Tensor& x, int begin, int end) {
  Tensors extents;
  for (int axis = begin; axis < std::min(end, x.rank()); ++axis) extents.push_back(extent_of(x, axis));
  return extents;
}

Tensor product_of_extents(const Tensors& extents) {
  int64_t known = 1;
  for (const Tensor& extent : extents) {
    if (!extent.is_symbolic()) known = multiply_extents(known, known_extent(extent));
  }
  Tensor product = scalar(known, int64);
  if (known == 0) return product;
  for (const Tensor& extent : extents) {
    if (extent.is_symbolic()) product = product * extent;
  }
  return product;
}

Tensor dims_from_extents(const Tensors& extents) {
  const Shape known = known_shape(extents);
  return known.is_fully_defined() ? IntList(known).tensor() : stack(extents);
}

Tensor reshape_to_extents(const Tensor& x, const Tensors& extents) {
  return with_known_shape(reshape(x, dims_from_extents(extents)), known_shape(extents));
}

Tensor merge_axes(const Tensor& x, int begin, int end) {
  return replace_axes(x, begin, end, {product_of_extents(extents_between(x, begin, end))});
}

Tensor split_axis(const Tensor& x, int axis, const Tensors& extents) {
  return replace_axes(x, axis, axis + 1, extents);
}

Tensor fold_batch(const Tensor& batch, int axis) {
  const int position = normalize_axis(axis, batch.rank() - 1);
  return merge_axes(with_axis_moved(batch, 0, position), position, position + 2);
}

Tensor unfold_batch(const BatchedCall& call, const Tensor& folded, int axis, const Tensor& extent) {
  const int position = normalize_axis(axis, folded.rank());
  return with_axis_moved(split_axis(folded, position, {call.batch_size(), extent}), position, 0);
}

Tensor empty_vectors(const BatchedCall& call, DType dtype) {
  return zeros(dims_from_extents({call.batch_size(), scalar(0, int64)}), dtype);
}

}  // namespace tapeflow
