// Softmax, and the cross-entropy losses for classification.
//
// They take logits, which are scores before the softmax. A logit of minus infinity masks its class.
#pragma once

#include "tapeflow/nn/cross_entropy.hpp"
#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// exp(logits) / sum(exp(logits)) along an axis, without overflow.
Tensor softmax(const Tensor& logits, int64_t axis = -1);

/// The logarithm of the softmax, which stays finite where the softmax underflows.
Tensor log_softmax(const Tensor& logits, int64_t axis = -1);

/// The cross-entropy for labels that are probabilities, such as one-hot rows: -sum(labels * log_softmax(logits)) along
/// the last axis. `labels` and `logits` are both [..., classes]. Returns one loss for each example, [...].
///
/// It is a function object, which takes CrossEntropyOptions and is called like this:
///
///     Tensor softmax_cross_entropy_with_logits(const Tensor& labels, const Tensor& logits,
///                                              const CrossEntropyOptions& options = {});
inline constexpr auto softmax_cross_entropy_with_logits = detail::CrossEntropy::of<detail::dense_cross_entropy>();

/// The cross-entropy for labels that are class indices. `logits` is [..., classes], and `labels` is integers [...].
/// Returns one loss for each example, [...]. Throws unless each label is in [0, classes) or is the `ignore_label`.
///
/// It is a function object, which takes CrossEntropyOptions and is called like this:
///
///     Tensor sparse_softmax_cross_entropy_with_logits(const Tensor& labels, const Tensor& logits,
///                                                     const CrossEntropyOptions& options = {});
inline constexpr auto sparse_softmax_cross_entropy_with_logits =
    detail::CrossEntropy::of<detail::sparse_cross_entropy>();

}  // namespace tapeflow::nn
#pragma GCC visibility pop
