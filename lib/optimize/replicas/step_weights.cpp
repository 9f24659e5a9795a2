#include "lib/optimize/replicas/step_weights.hpp"

namespace tapeflow {

void StepWeights::batch_was_taken(BatchWeight weight) {
  const std::lock_guard lock(mutex_);
  unused_.merge(weight);
  ++unused_count_;
}

void StepWeights::epoch_ended() {
  const std::lock_guard lock(mutex_);
  latest_step_ = even_;
  // The unused batches were read ahead, or were for validation. In that case the next step may be on no batch at all.
  if (unused_.is_set()) unused_.merge(BatchWeight(even_));
}

std::optional<double> StepWeights::take_step(BatchWeight marked) {
  const std::lock_guard lock(mutex_);
  if (!marked.is_set() && !unused_.is_set()) return latest_step_;
  const std::optional<double> weight = marked.is_set() ? marked.value() : unused_.value();
  // Of several batches, an unmarked step may have left some for later steps.
  if (marked.is_set() || (weight && unused_count_ == 1)) {
    unused_ = {};
    unused_count_ = 0;
    latest_step_ = weight.value_or(even_);
  }
  return weight;
}

}  // namespace tapeflow
