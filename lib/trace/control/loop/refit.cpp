#include "lib/trace/control/loop/refit.hpp"

#include "lib/dispatch/context.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/trace/control/cotangent.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

constexpr int kDims = 1;

/// Cuts each row of a matrix to that length, or adds zeros to it.
Tensor with_row_length(const Tensor& rows, const Tensor& length) {
  const Tensor height = extent_of(rows, 0);
  const Tensor missing = maximum(length - extent_of(rows, 1), 0);
  const Tensor padded = concat({rows, zeros(stack({height, missing}), rows.dtype())}, 1);
  return slice(padded, {0, 0}, stack({height, length}));
}

void evaluate_refit(const Evaluation& e) {
  const IsolatedScope isolated;
  const Tensor& x = *e.inputs[0];
  const Tensor& dims = *e.inputs[kDims];
  const Tensor length = reduce_prod(dims);
  const bool fits = length.item<int64_t>() == x.size();
  e.outputs[0] = reshape(fits ? x : with_row_length(reshape(x, {1, x.size()}), length), dims);
}

void refit_gradient(Backward& b) {
  auto& call = static_cast<RuleCall&>(b);
  Cotangent gradient = upstream_of(call, 0);
  gradient.values = b.upstream();
  gradient.indices = Tensor();
  for (Tensor* part : {&gradient.values, &gradient.flags[kElements]}) {
    if (part->defined()) *part = refit(*part, b.input_dims(0), b.input_shape(0));
  }
  set_gradient(call, 0, gradient);
}

Tensors batch_refit(const BatchedCall& call) {
  if (call.is_batched(kDims) || !has_room_for_batch(call)) return call.in_loop();
  const Tensor& x = call.input(0);
  const Tensor& dims = call.input(kDims);
  const Tensor rows = reshape(x, stack({extent_of(x, 0), reduce_prod(dims_between(x, 1))}));
  return {reshape(with_row_length(rows, reduce_prod(dims)), dims_after(call.batch_size(), dims))};
}

// Like Loop, it cannot be run by name.
constexpr OpDef kRefit = evaluated_by(evaluate_refit, OpDef("Refit"))
                             .input("x", "T")
                             .input("dims", int64)
                             .output("output", "T")
                             .type("T", kAnyType)
                             .attr("shape", AttrKind::shape)
                             .shape([](const OpCall& call) { return call.attr<Shape>("shape"); })
                             .batching(batch_refit)
                             .gradients(kNothing, refit_gradient);

}  // namespace

Tensor refit(const Tensor& x, const Tensor& dims, const Shape& shape) { return execute(kRefit, {x, dims}, {shape}); }

Tensor refit_to_vector(const Tensor& x) {
  const int64_t size = x.shape().is_fully_defined() ? x.shape().num_elements() : kUnknown;
  return refit(x, expand_dims(reduce_prod(dims_of(x)), 0), Shape{size});
}

}  // namespace tapeflow
