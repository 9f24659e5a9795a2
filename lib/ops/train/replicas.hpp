// The hooks through which replicas reach the layers below the optimizers.
#pragma once

#include <string>
#include <string_view>

#include "tapeflow/extend/op_def.hpp"
#include "tapeflow/tensor.hpp"

namespace tapeflow {

struct ReplicaHooks {
  /// Gives a copy of rank 0's initial value for a new variable.
  Tensor (*share_initial_value)(const std::string& name, const Tensor& value);
  /// Gives the sum of every replica's concrete `x`.
  Tensor (*sum)(const Tensor& x);
  /// Which sequence of random numbers the process draws from.
  uint64_t (*random_stream)();
};

/// Null without replicas.
const ReplicaHooks* replica_hooks();
void set_replica_hooks(const ReplicaHooks* hooks);

/// Whether the process has replicas. A trace that asks is made again when the answer changes.
bool has_replicas();

/// The op that sums over the replicas there are when it runs. tapeflow-mpi calls it too.
[[gnu::visibility("default")]] Tensor sum_over_replicas(const Tensor& x);

bool is_sum_over_replicas(const OpDef& op);

/// Marks the gradients that this thread sees as summed over the replicas.
class ReducedGradientsScope {
 public:
  ReducedGradientsScope();
  ReducedGradientsScope(const ReducedGradientsScope&) = delete;
  ~ReducedGradientsScope();

 private:
  bool before_;
};

/// Throws if there are replicas, unless inside such a scope.
void require_reduced_gradients(std::string_view caller);

}  // namespace tapeflow
