// The batching rules of convolutions and pools.
//
// A rule folds the batch into an axis along which the op treats each position separately: the images, the filters, the
// channels, or the groups. A plain convolution has no such axis if both its operands are batched, so it then runs in a
// loop. So does a grouped one if a graph does not know the size of the batch, since its groups are an attribute.
#pragma once

#include "tapeflow/extend/op_call.hpp"

namespace tapeflow {

/// The rule of an op whose inputs and output all have the images as their first axis, such as a pool.
Tensors batch_as_images(const BatchedCall& call);
Tensors batch_avg_pool_grad(const BatchedCall& call);

/// The rules of a plain convolution and of its two gradient ops.
Tensors batch_convolution(const BatchedCall& call);
Tensors batch_input_gradient(const BatchedCall& call);
Tensors batch_filter_gradient(const BatchedCall& call);
Tensors batch_fused_convolution(const BatchedCall& call);

/// The rules of a grouped convolution and of its two gradient ops.
Tensors batch_grouped_convolution(const BatchedCall& call);
Tensors batch_grouped_input_gradient(const BatchedCall& call);
Tensors batch_grouped_filter_gradient(const BatchedCall& call);

/// The rules of a depthwise convolution and of its two gradient ops.
Tensors batch_depthwise_convolution(const BatchedCall& call);
Tensors batch_depthwise_input_gradient(const BatchedCall& call);
Tensors batch_depthwise_filter_gradient(const BatchedCall& call);

}  // namespace tapeflow
