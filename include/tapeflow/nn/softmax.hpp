// Softmax, and the cross-entropies built on it. A logit of minus infinity masks its class.
#pragma once

#include "tapeflow/nn/cross_entropy.hpp"
#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// exp(logits) / sum(exp(logits)) along an axis, without overflow.
Tensor softmax(const Tensor& logits, int64_t axis = -1);

/// The logarithm of the softmax, which stays finite where the softmax underflows.
Tensor log_softmax(const Tensor& logits, int64_t axis = -1);

/// Called as `(labels, logits, options = {})`, with CrossEntropyOptions. Gives -sum(labels * log_softmax(logits)) along
/// the last axis, for labels of the same shape: one loss for each example.
inline constexpr auto softmax_cross_entropy_with_logits = detail::CrossEntropy::of<detail::dense_cross_entropy>();

/// Called as `(labels, logits, options = {})`, with CrossEntropyOptions. Gives the cross-entropy of logits
/// [..., classes] and integer labels [...], each of which must be in [0, classes) or be the `ignore_label`.
inline constexpr auto sparse_softmax_cross_entropy_with_logits =
    detail::CrossEntropy::of<detail::sparse_cross_entropy>();

}  // namespace tapeflow::nn
#pragma GCC visibility pop
