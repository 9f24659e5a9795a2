#include "lib/ops/support/gradient_sum.hpp"

#include <algorithm>

#include "lib/dispatch/context.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

/// The sum of sparse gradients. Indices may repeat, so it is enough to put all their rows together.
IndexedSlices concatenated(const std::vector<IndexedSlices>& terms) {
  if (terms.size() == 1) return terms[0];
  const DType first_dtype = terms[0].indices.dtype();
  const bool mixed_dtypes =
      std::ranges::any_of(terms, [&](const IndexedSlices& term) { return term.indices.dtype() != first_dtype; });

  Tensors values;
  Tensors indices;
  for (const IndexedSlices& term : terms) {
    if (term.dense_shape != terms[0].dense_shape) {
      fail("cannot add sparse gradients of the shapes {} and {}", terms[0].dense_shape, term.dense_shape);
    }
    values.push_back(term.values);
    indices.push_back(mixed_dtypes ? widen_indices(term.indices) : term.indices);
  }
  return {.values = concat(values, 0), .indices = concat(indices, 0), .dense_shape = terms[0].dense_shape};
}

void find_present(const Evaluation& e) {
  const IsolatedScope isolated;
  e.outputs[0] = reshape(where(*e.inputs[0]), -1);
}

// Examples may differ in the rows that they have, so each keeps them all. An absent row holds zeros, and a batched
// gradient cannot reach an optimizer, so that changes no result.
Tensors keep_all_rows(const BatchedCall& call) {
  const Tensor& flags = call.input(0);
  return {broadcast_to(range(extent_of(flags, 1)), dims_of(flags))};
}

// The positions of the true elements of a vector. It differs from Where only under `vmap`, and cannot be run by name.
constexpr OpDef kPresentRows = evaluated_by(find_present, OpDef("PresentRows"))
                                   .input("is_present", boolean)
                                   .output("positions", int64)
                                   .trait(Trait::no_derivative)
                                   .shape([](const OpCall&) { return Shape{kUnknown}; })
                                   .batching(keep_all_rows);

}  // namespace

Gradient connected_when(Tensor condition, Gradient gradient) {
  if (condition.defined() && !condition.is_symbolic()) {
    if (!condition.item<bool>()) return {};
    condition = Tensor();
  }
  GradientAccess::condition(gradient) = std::move(condition);
  return gradient;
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
  if (gradient.connected()) {
    return {.values = gradient.dense(), .indices = range(tensor.shape[0]), .dense_shape = tensor.shape};
  }
  Shape no_rows = tensor.shape;
  no_rows.set(0, 0);
  return {.values = zeros(no_rows, tensor.dtype), .indices = zeros({0}, int64), .dense_shape = tensor.shape};
}

Tensor present_positions(const Tensor& is_present) { return execute(kPresentRows, {is_present}); }

IndexedSlices rows_if(const Tensor& condition, const IndexedSlices& slices) {
  const Tensor positions = present_positions(broadcast_to(condition, dims_of(slices.indices)));
  return {.values = gather(slices.values, positions),
          .indices = gather(slices.indices, positions),
          .dense_shape = slices.dense_shape};
}

IndexedSlices sum_repeated_rows(const IndexedSlices& slices) {
  const auto [distinct_rows, segment_ids] = unique(slices.indices, int64);
  return {.values = unsorted_segment_sum(slices.values, segment_ids, extent_of(distinct_rows, 0)),
          .indices = distinct_rows,
          .dense_shape = slices.dense_shape};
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
