// Choosing the weight of a replica's gradients in the sum over all replicas.
//
// Gradients normally carry the weight of the batch that they came from, as a mark (lib/ops/train/batch_weight.hpp).
// Unmarked gradients came from no batch, or from one that lost its mark by going through a Variable or the host's
// memory. Their weight is inferred from the batches that were handed out since the last step.
#pragma once

#include <mutex>

#include "lib/ops/train/batch_weight.hpp"

namespace tapeflow {

class StepWeights {
 public:
  /// `even_share` is each replica's weight when all have equal shards.
  explicit StepWeights(double even_share) : even_share_(even_share), latest_step_(even_share) {}

  void batch_was_taken(BatchWeight weight);
  void epoch_ended();

  /// The weight for a step whose gradients have the mark `marked`, which may be unset. Gives nothing if the gradients
  /// may come from batches with different weights.
  std::optional<double> take_step(BatchWeight marked);

 private:
  const double even_share_;
  std::mutex mutex_;
  BatchWeight unused_;  // The merged weight of the batches that no step is known to have used.
  int64_t unused_count_ = 0;
  double latest_step_;  // A further step with no new batch, as a GAN's generator takes, gets this weight again.
};

}  // namespace tapeflow
