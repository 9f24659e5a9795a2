// The gradient of a softmax, for rules that contain one.
#pragma once

#include "tapeflow/tensor.hpp"

namespace tapeflow {

/// The gradient of the logits, given their softmax along the last axis and its gradient.
Tensor softmax_grad(const Tensor& softmax, const Tensor& upstream);

/// The gradient that `softmax_grad(softmax, upstream)` passes to `softmax`, given the gradient of its own result.
Tensor softmax_grad_to_softmax(const Tensor& softmax, const Tensor& upstream, const Tensor& of_result);

}  // namespace tapeflow
