// Converting weights and images from PyTorch's order of axes to tapeflow's, which is also TensorFlow's.
#pragma once

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::io {

/// Converts the weight of PyTorch's Linear, Conv1d or Conv2d, [out, in, window...], to a kernel, [window..., in, out].
/// It also converts the weight of a convolution with groups, and that of a ConvTranspose1d or ConvTranspose2d.
Tensor from_pytorch_kernel(const Tensor& weight);

/// Converts the weight of PyTorch's Conv2d with a group for each channel, [channels * multiplier, 1, height, width], to
/// a filter for `nn::depthwise_conv2d`, [height, width, channels, multiplier]. It converts that of a Conv1d for
/// `nn::depthwise_conv1d` in the same way.
Tensor from_pytorch_depthwise_kernel(const Tensor& weight, int64_t channels);

/// Transposes [batch, channels, ...] to [batch, ..., channels].
Tensor to_channels_last(const Tensor& x);

/// Transposes [batch, ..., channels] to [batch, channels, ...].
Tensor to_channels_first(const Tensor& x);

}  // namespace tapeflow::io
#pragma GCC visibility pop
