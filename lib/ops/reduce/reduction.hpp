// What the ops that reduce over axes share. Their inputs are the tensor and the axes.
#pragma once

#include "kernels/reduce/reduce.hpp"
#include "tapeflow/extend/op_def.hpp"

namespace tapeflow {

/// The shape rule.
Shape reduced_shape(const OpCall& call);

/// The input's shape as the kernels take it.
kernels::Reduction reduction_of(const OpCall& call);

/// Completes an op that has its first input and its output.
constexpr OpDef with_axes(const OpDef& op, Kernel (*kernel)(const OpCall&)) {
  return op.input("reduction_indices", "Tidx")
      .attr("keep_dims", false)
      .type("Tidx", kIndex, int32)
      .shape(reduced_shape)
      .kernel(kernel);
}

/// Gives a tensor shaped like the output its reduced axes back, so that it broadcasts against the input.
Tensor with_reduced_axes(const Backward& b, Tensor reduced);

/// The upstream gradient, divided by the number of terms that each output has.
Tensor upstream_per_term(const Backward& b);

}  // namespace tapeflow
