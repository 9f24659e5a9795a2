// Converting weights and images from PyTorch's order of axes to the one that tapeflow shares with TensorFlow.
#pragma once

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::io {

/// Converts the weight of a Linear, Conv1d or Conv2d, [out, in, window...], to a kernel, [window..., in, out]. It
/// also converts the weight of a convolution with groups, and that of a ConvTranspose1d or ConvTranspose2d.
Tensor from_pytorch_kernel(const Tensor& weight);

/// Converts the weight of a Conv2d with `groups` equal to `channels`, [channels * multiplier, 1, height, width], to a
/// filter for `depthwise_conv2d`, [height, width, channels, multiplier]. Likewise from a Conv1d for `depthwise_conv1d`.
Tensor from_pytorch_depthwise_kernel(const Tensor& weight, int64_t channels);

/// Transposes [batch, channels, ...] to [batch, ..., channels].
Tensor to_channels_last(const Tensor& x);

/// Transposes [batch, ..., channels] to [batch, channels, ...].
Tensor to_channels_first(const Tensor& x);

}  // namespace tapeflow::io
#pragma GCC visibility pop
