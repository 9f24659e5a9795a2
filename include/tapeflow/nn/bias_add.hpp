// Adding a bias to each channel.
#pragma once

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// `value + bias`, for a vector that must be exactly as long as the last axis.
Tensor bias_add(const Tensor& value, const Tensor& bias);

}  // namespace tapeflow::nn
#pragma GCC visibility pop
