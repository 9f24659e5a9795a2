// The gradient of a softmax, for rules that contain one.
#pragma once

#include "tapeflow/tensor.hpp"

namespace tapeflow {

/// The gradient of the logits, given their softmax along the last axis and the softmax's upstream gradient.
Tensor softmax_grad(const Tensor& softmax, const Tensor& upstream);

/// For second derivatives: the gradient that `softmax_grad(softmax, upstream)` passes back to `softmax`, given
/// `grad_result`, the gradient of its own result.
Tensor softmax_grad_to_softmax(const Tensor& softmax, const Tensor& upstream, const Tensor& grad_result);

}  // namespace tapeflow
