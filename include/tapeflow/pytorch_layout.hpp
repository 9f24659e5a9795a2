// PyTorch's layouts of weights and images, turned into those that tapeflow shares with TensorFlow.
#pragma once

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::io {

/// The weight of a Linear, Conv1d or Conv2d, [out, in, window...], as a kernel, [window..., in, out].
Tensor from_pytorch_kernel(const Tensor& weight);

/// The weight of a Conv2d with one group for each of its `channels`, [channels * multiplier, 1, height, width], as a
/// filter for `depthwise_conv2d`, [height, width, channels, multiplier].
Tensor from_pytorch_depthwise_kernel(const Tensor& weight, int64_t channels);

/// [batch, channels, ...] as [batch, ..., channels], and back.
Tensor to_channels_last(const Tensor& x);
Tensor to_channels_first(const Tensor& x);

}  // namespace tapeflow::io
#pragma GCC visibility pop
