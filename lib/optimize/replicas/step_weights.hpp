// Choosing the weight of a replica's gradients.
#pragma once

#include <mutex>

#include "lib/ops/train/batch_weight.hpp"

namespace tapeflow {

/// Gradients with a mark have the weight of their batch. Those with none come from no batch, or from one that went
/// through a variable or the host's memory, so for them this keeps track of the batches that they could be from.
class StepWeights {
 public:
  /// `even` is the weight of each replica when all count the same.
  explicit StepWeights(double even) : even_(even), latest_step_(even) {}

  void batch_was_taken(BatchWeight weight);
  void epoch_ended();

  /// The weight for a step whose gradients have the mark `marked`, or nothing if it cannot be told.
  std::optional<double> take_step(BatchWeight marked);

 private:
  const double even_;
  std::mutex mutex_;
  BatchWeight unused_;  // Of all the batches that no step is known to have used.
  int64_t unused_count_ = 0;
  double latest_step_;  // A further step with no new batch, as a GAN's generator takes, has the same weight.
};

}  // namespace tapeflow
