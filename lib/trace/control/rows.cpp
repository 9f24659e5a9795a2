#include "lib/trace/control/rows.hpp"

#include "lib/dispatch/context.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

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

FlaggedRows FlaggedRows::of(const Cotangent& gradient) {
  const Tensor indices = gradient.indices.defined() ? gradient.indices : range(extent_of(gradient.values, 0));
  const Tensor& connected = gradient.flags[kConnected];
  const Tensor is_present = broadcast_to(connected.defined() ? connected : scalar(true, boolean), dims_of(indices));
  return {.values = gradient.values, .indices = indices, .is_present = with_known_shape(is_present, indices.shape())};
}

FlaggedRows FlaggedRows::take(const Tensor*& next) {
  const Tensor* first = next;
  next += kNumTensors;
  return {.values = first[0], .indices = first[1], .is_present = first[2]};
}

Cotangent present_rows(const FlaggedRows& rows) {
  const Tensor positions = execute(kPresentRows, {rows.is_present});
  return {.values = gather(rows.values, positions), .indices = gather(rows.indices, positions)};
}

}  // namespace tapeflow
