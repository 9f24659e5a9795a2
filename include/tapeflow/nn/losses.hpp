// Losses. Labels come first and must have exactly the shape of the predictions: nothing broadcasts.
#pragma once

#include "tapeflow/nn/cross_entropy.hpp"
#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// The mean over all elements of (predictions - labels)^2.
Tensor mean_squared_error(const Tensor& labels, const Tensor& predictions);

/// The mean over all elements of |predictions - labels|.
Tensor mean_absolute_error(const Tensor& labels, const Tensor& predictions);

/// The options of `huber`.
struct HuberOptions {
  double delta = 1;  ///< The size of error at which the loss turns from quadratic to linear. Positive and finite.
};

/// The mean over all elements of error^2 / 2 for small errors, and delta * (|error| - delta / 2) for large ones.
Tensor huber(const Tensor& labels, const Tensor& predictions, const HuberOptions& options = {});

/// Called as `(labels, logits, options = {})`, with CrossEntropyOptions. Gives the cross-entropy of each label, a
/// probability, with the sigmoid of its logit: one loss for each element. Smoothing moves the labels towards 1/2.
inline constexpr auto sigmoid_cross_entropy_with_logits = detail::CrossEntropy::of<detail::sigmoid_cross_entropy>();

/// sum(x^2) / 2, the penalty behind weight decay.
Tensor l2_loss(const Tensor& x);

}  // namespace tapeflow::nn
#pragma GCC visibility pop
