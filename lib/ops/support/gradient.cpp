// The parts of Gradient that run ops or touch a graph, and so cannot be in lib/core/gradient.cpp.
#include "tapeflow/autodiff/gradient.hpp"

#include <utility>

#include "lib/dispatch/tracer.hpp"
#include "lib/ops/support/gradient_sum.hpp"
#include "lib/ops/support/op.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

Tensor densified(const IndexedSlices& slices) {
  return scatter_nd(expand_dims(slices.indices, 1), slices.values, slices.dense_shape);
}

}  // namespace

Tensor Gradient::dense() const {
  if (!connected()) fail("dense: the gradient is unconnected; check connected(), or ask for Unconnected::zero");
  Tensor values = is_sparse() ? densified(*slices_) : dense_;
  // A Tensor cannot carry the condition under which the gradient is connected, so the graph remembers it.
  if (condition_.defined() && values.is_symbolic()) symbol_of(values)->graph->note_condition(values, condition_);
  return values;
}

detail::GradientParts detail::take_apart(const Gradient& gradient) {
  const Tensor& condition = GradientAccess::condition(gradient);
  if (gradient.is_sparse()) return {.slices = gradient.slices(), .condition = condition};
  return {.slices = {.values = values_of(gradient), .indices = {}, .dense_shape = {}}, .condition = condition};
}

Gradient detail::put_together(GradientParts parts) {
  const bool is_sparse = parts.slices.indices.defined();
  Gradient gradient = is_sparse ? Gradient(parts.slices) : Gradient(parts.slices.values);
  return connected_when(std::move(parts.condition), std::move(gradient));
}

}  // namespace tapeflow
