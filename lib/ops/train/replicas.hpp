// What ops and variables need to know about data-parallel replicas. The replicas are implemented in a later layer
// (lib/optimize/replicas/), which installs these hooks.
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

/// Whether the process has replicas. A function that asks while it is traced is traced again when the answer changes.
bool has_replicas();

/// Sums `x` over the replicas that exist when the op runs; without any, it gives `x`. Exported for tapeflow-mpi.
[[gnu::visibility("default")]] Tensor sum_over_replicas(const Tensor& x);

bool is_sum_over_replicas(const OpDef& op);

/// While it exists, the gradients that this thread handles count as already summed over the replicas.
class ReducedGradientsScope {
 public:
  ReducedGradientsScope();
  ReducedGradientsScope(const ReducedGradientsScope&) = delete;
  ~ReducedGradientsScope();

 private:
  bool before_;
};

/// Throws if there are replicas and no ReducedGradientsScope is open, since `caller` would then see only a part of the
/// gradient.
void require_reduced_gradients(std::string_view caller);

}  // namespace tapeflow
