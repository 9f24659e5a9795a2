// What all elementwise ops share: their shape rule, their kernel, and running in place.
#pragma once

#include "kernels/elementwise/loop.hpp"
#include "lib/core/tensor_impl.hpp"
#include "lib/dispatch/op_access.hpp"

namespace tapeflow {

/// Broadcasts two shapes by NumPy's rule. They may have unknown extents.
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// The shape rule: all inputs broadcast together.
Shape broadcast_inputs(const OpCall& call);

/// A kernel that runs one of `loops` over the broadcast inputs.
Kernel loop_kernel(const OpCall& call, const kernels::Loops& loops);

/// `loop_kernel` with the loops that `elementwise` gave to the op.
Kernel elementwise_kernel(const OpCall& call);

/// Gives an op the shape rule, kernel and traits of an elementwise one.
constexpr OpDef elementwise(LoopsGetter loops, OpDef op) {
  detail::OpAccess::behaviour(op).loops = loops;
  return op.shape(broadcast_inputs).kernel(elementwise_kernel).trait(Trait::broadcasts).trait(Trait::elementwise);
}

/// The tensor for an elementwise op's output: a view of a temporary input that nothing else needs, or else a new one.
Tensor reuse_or_allocate(const OpDef& op, ListOf<Input> inputs, DType dtype, const Shape& shape);

/// The out-of-line part of `drop_reused_input`.
void drop_viewed_input(ListOf<Input> inputs, const Tensor& output);

/// If `output` took over the storage of a temporary input, makes that input an empty handle. The output is then the
/// storage's sole owner, so the next op can take it over in turn.
inline void drop_reused_input(ListOf<Input> inputs, const Tensor& output) {
  if (impl(output).viewed.defined()) drop_viewed_input(inputs, output);
}

}  // namespace tapeflow
