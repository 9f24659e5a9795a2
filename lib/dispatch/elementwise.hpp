// What all elementwise ops share: their shape rule, their kernel, and running in place.
#pragma once

#include "kernels/elementwise/loop.hpp"
#include "lib/core/tensor_impl.hpp"
#include "lib/dispatch/op_access.hpp"

namespace tapeflow {

/// NumPy's rule for two shapes, which may have unknown extents.
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// The shape rule: all inputs broadcast together.
Shape broadcast_inputs(const OpCall& call);

/// A kernel that runs one of `loops` over the broadcast inputs.
Kernel loop_kernel(const OpCall& call, const kernels::Loops& loops);

/// The kernel of an op that has loops of its own.
Kernel elementwise_kernel(const OpCall& call);

/// Gives an op the shape rule, kernel and traits of an elementwise one.
constexpr OpDef elementwise(LoopsGetter loops, OpDef op) {
  detail::OpAccess::behaviour(op).loops = loops;
  return op.shape(broadcast_inputs).kernel(elementwise_kernel).trait(Trait::broadcasts).trait(Trait::elementwise);
}

/// The output of an elementwise op: on the storage of a temporary input that nothing else needs, or else new.
Tensor reuse_or_allocate(const OpDef& op, ListOf<Input> inputs, DType dtype, const Shape& shape);

/// Empties the temporary of which `output` is a view.
void drop_viewed_input(ListOf<Input> inputs, const Tensor& output);

/// Does so if `output` took a temporary's storage, so that the next op can take it in turn.
inline void drop_reused_input(ListOf<Input> inputs, const Tensor& output) {
  if (impl(output).viewed.defined()) drop_viewed_input(inputs, output);
}

/// The commonest call, without the general machinery: concrete inputs that are scalars or of one shape.
/// Gives an empty handle for any other, and for any that should be refused.
Tensor try_flat_elementwise(const OpDef& op, ListOf<Input> inputs);

}  // namespace tapeflow
