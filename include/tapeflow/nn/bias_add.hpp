// Adding a bias to each channel.
#pragma once

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// Returns `value + bias`. Throws unless `bias` is a vector as long as the last axis of `value`.
Tensor bias_add(const Tensor& value, const Tensor& bias);

}  // namespace tapeflow::nn
#pragma GCC visibility pop
