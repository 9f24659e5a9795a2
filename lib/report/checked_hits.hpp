// What the class `Accuracy` and the metric `accuracy` have in common.
#pragma once

#include "tapeflow/train/metrics.hpp"

namespace tapeflow::train {

/// `is_correct`, but it throws for a label that is not ignored and has no score. Such a label, which is usually
/// padding, would count as a mistake and lower the accuracy unnoticed.
Tensor checked_hits(const Tensor& labels, const Tensor& predictions, const AccuracyOptions& options);

}  // namespace tapeflow::train
