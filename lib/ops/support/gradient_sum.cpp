#include "lib/ops/support/gradient_sum.hpp"

#include "lib/dispatch/tracer.hpp"
#include "lib/ops/support/extents.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

IndexedSlices concatenated(const std::vector<IndexedSlices>& terms) {
  if (terms.size() == 1) return terms[0];
  bool mixed_dtypes = false;
  for (const IndexedSlices& term : terms) mixed_dtypes |= term.indices.dtype() != terms[0].indices.dtype();
  Tensors values;
  Tensors indices;
  for (const IndexedSlices& term : terms) {
    if (term.dense_shape != terms[0].dense_shape) {
      fail("cannot add sparse gradients of the shapes {} and {}", terms[0].dense_shape, term.dense_shape);
    }
    values.push_back(term.values);
    indices.push_back(mixed_dtypes ? widen_indices(term.indices) : term.indices);
  }
  return {concat(values, 0), concat(indices, 0), terms[0].dense_shape};
}

}  // namespace

Tensor Gradient::dense() const {
  if (!connected()) fail("dense: the gradient is unconnected; check connected(), or ask for Unconnected::zero");
  Tensor values =
      is_sparse() ? scatter_nd(expand_dims(slices_->indices, 1), slices_->values, slices_->dense_shape) : dense_;
  if (condition_.defined() && values.is_symbolic()) symbol_of(values)->graph->note_condition(values, condition_);
  return values;
}

Gradient connected_when(Tensor condition, Gradient gradient) {
  if (condition.defined() && !condition.is_symbolic()) {
    if (!condition.item<bool>()) return {};
    condition = Tensor();
  }
  GradientAccess::condition(gradient) = std::move(condition);
  return gradient;
}

detail::GradientParts detail::take_apart(const Gradient& gradient) {
  const IndexedSlices slices = gradient.is_sparse() ? gradient.slices() : IndexedSlices{values_of(gradient), {}, {}};
  return {slices, GradientAccess::condition(gradient)};
}

Gradient detail::put_together(GradientParts parts) {
  const bool is_sparse = parts.slices.indices.defined();
  return connected_when(std::move(parts.condition), is_sparse ? Gradient(parts.slices) : Gradient(parts.slices.values));
}

Gradients map_values(Gradients gradients, const std::function<Tensor(const Tensor&)>& change) {
  for (Gradient& gradient : gradients) {
    if (!gradient.connected()) continue;
    detail::GradientParts parts = detail::take_apart(gradient);
    parts.slices.values = change(parts.slices.values);
    gradient = detail::put_together(std::move(parts));
  }
  return gradients;
}

IndexedSlices as_rows(const Gradient& gradient, const TensorSpec& tensor) {
  if (gradient.is_sparse()) return gradient.slices();
  if (gradient.connected()) return {gradient.dense(), range(tensor.shape[0]), tensor.shape};
  Shape no_rows = tensor.shape;
  no_rows.set(0, 0);
  return {zeros(no_rows, tensor.dtype), zeros({0}, int64), tensor.shape};
}

IndexedSlices sum_repeated_rows(const IndexedSlices& slices) {
  const auto [rows, places] = unique(slices.indices, int64);
  return {unsorted_segment_sum(slices.values, places, extent_of(rows, 0)), rows, slices.dense_shape};
}

void make_rows_distinct(Gradient& gradient) {
  if (!gradient.is_sparse()) return;
  gradient = connected_when(GradientAccess::condition(gradient), sum_repeated_rows(gradient.slices()));
}

Gradient sum_gradients(const Gradients& terms) {
  if (terms.size() == 1) return terms[0];
  Tensors dense;
  std::vector<IndexedSlices> sparse;
  for (const Gradient& term : terms) {
    if (term.is_sparse()) {
      sparse.push_back(term.slices());
    } else {
      dense.push_back(term.dense());
    }
  }
  if (sparse.empty()) return add_n(dense);
  const IndexedSlices rows = concatenated(sparse);
  if (dense.empty()) return rows;
  return tensor_scatter_nd_add(dense.size() == 1 ? dense[0] : add_n(dense), expand_dims(rows.indices, 1), rows.values);
}

}  // namespace tapeflow
