#include "lib/ops/train/replicas.hpp"

#include <atomic>

#include "lib/dispatch/context.hpp"
#include "lib/ops/support/op.hpp"

namespace tapeflow {
namespace {

constinit std::atomic<const ReplicaHooks*> current_hooks{nullptr};
constinit thread_local bool gradients_are_reduced = false;

void evaluate_sum(const Evaluation& e) {
  const ReplicaHooks* hooks = current_hooks;
  e.outputs[0] = hooks == nullptr ? *e.inputs[0] : hooks->sum(*e.inputs[0]);
}

constexpr OpDef kReplicaSum = evaluated_by(evaluate_sum, OpDef("ReplicaSum"))
                                  .input("input", "T")
                                  .output("sum", "T")
                                  .type("T", kSigned)
                                  .trait(Trait::stateful)
                                  .trait(Trait::no_derivative)
                                  .shape(like_first_input);

}  // namespace

OpList replica_ops() {
  static constexpr const OpDef* kOps[] = {&kReplicaSum};
  return kOps;
}

const ReplicaHooks* replica_hooks() { return current_hooks; }

void set_replica_hooks(const ReplicaHooks* hooks) { current_hooks = hooks; }

bool has_replicas() {
  const bool has_any = replica_hooks() != nullptr;
  if (this_context.tracer != nullptr) {
    this_context.tracer->guard([has_any] { return (replica_hooks() != nullptr) == has_any; });
  }
  return has_any;
}

Tensor sum_over_replicas(const Tensor& x) { return execute(kReplicaSum, {x}); }

bool is_sum_over_replicas(const OpDef& op) { return &op == &kReplicaSum; }

ReducedGradientsScope::ReducedGradientsScope() : before_(gradients_are_reduced) { gradients_are_reduced = true; }

ReducedGradientsScope::~ReducedGradientsScope() { gradients_are_reduced = before_; }

void require_reduced_gradients(std::string_view caller) {
  if (gradients_are_reduced || !has_replicas()) return;
  fail(
      "{}: here it would see only one replica's gradients; call it in the step's transform, as in "
      "apply_gradients(gradients, variables, {{.transform = [](const tf::Gradients& summed) {{ ... }}}})",
      caller);
}

}  // namespace tapeflow
