// What the ops that reduce over axes share. Each has two inputs: the tensor, and the axes.
#pragma once

#include "kernels/reduce/reduce.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/slicing.hpp"
#include "tapeflow/extend/op_def.hpp"

namespace tapeflow {

/// The shape rule: the input's shape without the reduced axes, or with 1 for each of them if `keep_dims` is set.
Shape reduced_shape(const OpCall& call);

/// The input's shape and the axes, in the form that the kernels take.
kernels::Reduction reduction_of(const OpCall& call);

/// The slicing rule of an op whose second input holds the axes that it reduces.
Slicings slice_along_kept_axes(const OpCall& call);

/// Adds the axes, `keep_dims`, the kernel, and the shape, batching and slicing rules to an op with one input and one
/// output.
constexpr OpDef with_axes(const OpDef& op, Kernel (*kernel)(const OpCall&)) {
  return op.input("reduction_indices", "Tidx")
      .attr("keep_dims", false)
      .type("Tidx", kIndex, int32)
      .shape(reduced_shape)
      .batching(batch_with_axes_at<1>)
      .slicing(slice_along_kept_axes)
      .kernel(kernel);
}

/// Inserts the reduced axes, with extent 1, into a tensor shaped like the output, so that it broadcasts to the input.
Tensor with_reduced_axes(const Backward& b, Tensor reduced);

/// The upstream gradient, divided by the number of input elements that went into each output element.
Tensor upstream_per_term(const Backward& b);

}  // namespace tapeflow
