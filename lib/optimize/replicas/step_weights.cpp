#include "lib/optimize/replicas/step_weights.hpp"

namespace tapeflow {

void StepWeights::batch_was_taken(BatchWeight weight) {
  const std::lock_guard lock(mutex_);
  unused_.merge(weight);
  ++unused_count_;
}

void StepWeights::epoch_ended() {
  const std::lock_guard lock(mutex_);
  latest_step_ = even_share_;
  // Batches that are still unused were either read ahead or meant for validation. If for validation, the next step may
  // use no batch at all, so the even share becomes one more candidate for its weight.
  if (unused_.is_set()) unused_.merge(BatchWeight(even_share_));
}

std::optional<double> StepWeights::take_step(BatchWeight marked) {
  const std::lock_guard lock(mutex_);
  if (!marked.is_set() && !unused_.is_set()) return latest_step_;
  const std::optional<double> weight = marked.is_set() ? marked.value() : unused_.value();

  // If several batches are unused, an unmarked step may have left some for later steps, so they all stay candidates.
  const bool used_the_only_batch = weight.has_value() && unused_count_ == 1;
  if (marked.is_set() || used_the_only_batch) {
    unused_ = {};
    unused_count_ = 0;
    latest_step_ = weight.value_or(even_share_);
  }
  return weight;
}

}  // namespace tapeflow
