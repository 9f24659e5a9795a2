// Cross-entropy written out in simpler ops, for the formats that it is exported to.
#pragma once

#include <limits>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/nn/softmax.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {

/// The outputs of SoftmaxCrossEntropyWithLogits: the losses, and their gradients by the logits. A label of zero adds
/// nothing, even if its logit is minus infinity.
inline Tensors cross_entropy_formula(const Tensor& logits, const Tensor& labels) {
  const Tensor logarithms = nn::log_softmax(logits);
  const Tensor is_masked = (labels == 0) & (logarithms == -std::numeric_limits<double>::infinity());
  const Tensor losses = -reduce_sum(labels * where(is_masked, 0, logarithms), -1);
  return {losses, nn::softmax(logits) * reduce_sum(labels, -1, {.keepdims = true}) - labels};
}

}  // namespace tapeflow
