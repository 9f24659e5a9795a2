// Losses for regression and for binary classification.
//
// Labels come first. They must have exactly the shape of the predictions, since nothing broadcasts. The losses for
// several classes are in nn/softmax.hpp.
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

/// The Huber loss: the mean over all elements of error^2 / 2 where |error| <= delta, and of delta * (|error| - delta /
/// 2) elsewhere. The error is predictions - labels.
Tensor huber(const Tensor& labels, const Tensor& predictions, const HuberOptions& options = {});

/// The binary cross-entropy between `labels`, which are probabilities, and sigmoid(logits). Returns one loss for each
/// element.
///
/// It is a function object, which takes CrossEntropyOptions and is called like this:
///
///     Tensor sigmoid_cross_entropy_with_logits(const Tensor& labels, const Tensor& logits,
///                                              const CrossEntropyOptions& options = {});
inline constexpr auto sigmoid_cross_entropy_with_logits = detail::CrossEntropy::of<detail::sigmoid_cross_entropy>();

/// sum(x^2) / 2, the penalty behind weight decay.
Tensor l2_loss(const Tensor& x);

}  // namespace tapeflow::nn
#pragma GCC visibility pop
