#include "lib/ops/replicas.hpp"

#include <algorithm>

#include "lib/core/replicas.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/ops/op.hpp"

namespace tapeflow {
namespace {

constinit thread_local bool gradients_are_reduced = false;

Kernel replica_sum_kernel(const OpCall& call) {
  return [dtype = call.dtype(0), shape = call.shape(0)](Buffers buffers) {
    std::copy_n(buffers.in<char>(0), shape.num_elements() * size_of(dtype), buffers.out<char>());
    if (ReplicaGroup* group = replica_group()) group->sum(buffers.out<void>(), dtype, shape);
  };
}

constexpr OpDef kReplicaSum = OpDef("ReplicaSum")
                                  .input("input", "T")
                                  .output("sum", "T")
                                  .type("T", kSigned)
                                  .trait(Trait::stateful)
                                  .trait(Trait::no_derivative)
                                  .shape(like_first_input)
                                  .kernel(replica_sum_kernel);

}  // namespace

OpList replica_ops() {
  static constexpr const OpDef* kOps[] = {&kReplicaSum};
  return kOps;
}

bool has_replicas() {
  const bool now = replica_group() != nullptr;
  if (this_context.tracer != nullptr) this_context.tracer->guard([now] { return (replica_group() != nullptr) == now; });
  return now;
}

Tensor sum_over_replicas(const Tensor& x) { return execute(kReplicaSum, {x}); }

ReducedGradientsScope::ReducedGradientsScope() : before_(std::exchange(gradients_are_reduced, true)) {}

ReducedGradientsScope::~ReducedGradientsScope() { gradients_are_reduced = before_; }

void require_reduced_gradients(std::string_view caller) {
  if (gradients_are_reduced || !has_replicas()) return;
  fail(
      "{}: here it would see only one replica's gradients; call it in the step's transform, as in "
      "apply_gradients(gradients, variables, {{.transform = [](const tf::Gradients& summed) {{ ... }}}})",
      caller);
}

}  // namespace tapeflow
