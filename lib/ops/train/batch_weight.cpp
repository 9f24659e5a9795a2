#include "lib/ops/train/batch_weight.hpp"

#include <atomic>

#include "lib/dispatch/context.hpp"
#include "lib/dispatch/lineage.hpp"
#include "lib/ops/train/replicas.hpp"

namespace tapeflow {
namespace {

constinit thread_local Recorder* this_thread_passer = nullptr;  // Owned by the thread's list of recorders.

/// Sees each eager op of its thread, as a tape does, and passes the marks of the inputs on to the outputs.
class MarkPasser final : public Recorder {
 public:
  ~MarkPasser() override { this_thread_passer = nullptr; }

  // Tracking a tensor would make traced functions run op by op. There is no need, since plans pass marks on too.
  bool tracks(const Tensor& /*tensor*/) const override { return false; }

  void record(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> /*attrs*/, std::span<const Tensor> outputs) override {
    BatchWeight weight;
    for (const Input& input : inputs) weight.merge(batch_weight_of(*input));
    // A sum over the replicas is the same in all of them, so it no longer belongs to one shard.
    if (weight.is_set() && !is_sum_over_replicas(op)) mark_batch_weight(outputs, weight);
  }
};

constinit std::atomic<bool> followed{false};
constinit thread_local BatchWeight weight_of_running_plans;

}  // namespace

BatchWeight batch_weight_of(const Tensor& tensor) {
  const Lineage* lineage = lineage_of(tensor);
  return lineage != nullptr && lineage->batch_weight ? BatchWeight(*lineage->batch_weight) : BatchWeight();
}

void mark_batch_weight(std::span<const Tensor> tensors, BatchWeight weight) {
  if (!weight.is_set()) return;
  // A Lineage stores the merge of different weights as NaN, as BatchWeight does.
  for (const Tensor& tensor : tensors) {
    if (Lineage* lineage = lineage_to_fill(tensor)) lineage->batch_weight = weight.value().value_or(NAN);
  }
}

void follow_batch_weights() {
  followed = true;
  if (this_thread_passer != nullptr) return;
  const ModeScope eager(nullptr);
  const auto passer = std::make_shared<MarkPasser>();
  passer->start();
  passer->never_hide();
  this_thread_passer = passer.get();
}

void stop_following_batch_weights() {
  followed = false;
  if (this_thread_passer != nullptr) this_thread_passer->stop();
}

bool batch_weights_are_followed() { return followed.load(std::memory_order_relaxed); }

PlanWeightScope::PlanWeightScope(BatchWeight captured, std::span<const Tensor> arguments)
    : outer_(weight_of_running_plans) {
  weight_of_running_plans.merge(captured);
  for (const Tensor& argument : arguments) weight_of_running_plans.merge(batch_weight_of(argument));
}

PlanWeightScope::~PlanWeightScope() { weight_of_running_plans = outer_; }

BatchWeight PlanWeightScope::current() { return weight_of_running_plans; }

}  // namespace tapeflow
