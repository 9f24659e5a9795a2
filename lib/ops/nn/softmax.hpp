// The gradient of a softmax, for rules that contain one, and the parts of the cross-entropies.
#pragma once

#include <string_view>

#include "tapeflow/nn/cross_entropy.hpp"
#include "tapeflow/tensor.hpp"

namespace tapeflow {

/// The gradient of the logits, given their softmax along the last axis and the softmax's upstream gradient.
Tensor softmax_grad(const Tensor& softmax, const Tensor& upstream);

/// For second derivatives: the gradient that `softmax_grad(softmax, upstream)` passes back to `softmax`, given
/// `grad_result`, the gradient of its own result.
Tensor softmax_grad_to_softmax(const Tensor& softmax, const Tensor& upstream, const Tensor& grad_result);

/// The ops alone, without options.
Tensor plain_dense_cross_entropy(const Tensor& labels, const Tensor& logits);
Tensor plain_sparse_cross_entropy(const Tensor& labels, const Tensor& logits);

/// Throws, naming `loss`, if the smoothing is out of range, or if a label is to be ignored that is not a class.
void check_cross_entropy_options(std::string_view loss, const nn::CrossEntropyOptions& options, bool has_class_labels);

}  // namespace tapeflow
