#include "lib/ops/batch_weight.hpp"

#include <atomic>

#include "lib/dispatch/context.hpp"

namespace tapeflow {
namespace {

struct Mark final : Payload {
  explicit Mark(BatchWeight batch_weight) : weight(batch_weight) {}
  BatchWeight weight;
};

constinit thread_local Recorder* this_thread_passer = nullptr;  // The thread's list of recorders owns it.

class MarkPasser final : public Recorder {
 public:
  ~MarkPasser() override { this_thread_passer = nullptr; }

  // Plans pass marks on themselves, so a traced function need not run op by op.
  bool tracks(const Tensor& /*tensor*/) const override { return false; }

  void record(const OpDef& /*op*/, ListOf<Input> inputs, ListOf<Attr> /*attrs*/,
              std::span<const Tensor> outputs) override {
    BatchWeight weight;
    for (const Input& input : inputs) weight.merge(batch_weight_of(*input));
    mark_batch_weight(outputs, weight);
  }
};

constinit std::atomic<bool> followed{false};
constinit thread_local BatchWeight weight_of_running_plans;

}  // namespace

BatchWeight batch_weight_of(const Tensor& tensor) {
  const auto* mark = dynamic_cast<const Mark*>(impl(tensor).payload.get());
  return mark == nullptr ? BatchWeight() : mark->weight;
}

void mark_batch_weight(std::span<const Tensor> tensors, BatchWeight weight) {
  if (!weight.is_set()) return;
  for (const Tensor& tensor : tensors) {
    std::unique_ptr<Payload>& payload = impl(tensor).payload;
    if (payload == nullptr || batch_weight_of(tensor).is_set()) payload = std::make_unique<Mark>(weight);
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
