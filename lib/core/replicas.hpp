// All that the library knows of data-parallel training. tapeflow-mpi implements it, and so it is exported.
#pragma once

#include <atomic>
#include <span>
#include <string_view>

#include "tapeflow/gradient.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// A variable's part in a step.
struct ReplicaGradient {
  Gradient gradient;
  Tensor value;  // The variable's.
  uint64_t variable_id;
};

/// The processes of one run. The virtual functions take concrete values, and every replica must call them in the same
/// order. Each first compares what the replicas are doing, such as `what`, and throws in all if that differs.
class ReplicaGroup {
 public:
  ReplicaGroup(int own_rank, int replicas) : rank(own_rank), size(replicas) {}
  virtual ~ReplicaGroup() = default;

  /// Waits for the others. `contents` must be equal too.
  virtual void meet(std::string_view what, std::span<const Tensor> contents) = 0;
  /// Overwrites a tensor that nothing else has seen with rank 0's.
  virtual void broadcast(std::string_view what, const Tensor& value) = 0;
  /// Replaces numbers by their sums over the replicas.
  virtual void sum(void* numbers, DType dtype, const Shape& shape) = 0;
  /// The weighted sums: dense if any replica's gradient is, and unconnected if every replica's is.
  virtual Gradients reduce(std::span<const ReplicaGradient> parts) = 0;

  /// The part of `count` examples that is this replica's, which from now on gives its gradients their weight.
  std::pair<int64_t, int64_t> take_shard(int64_t count);

  const int rank;
  const int size;
  std::atomic<int64_t> examples{1};  ///< In this replica's latest batch.
};

/// The process's group, or null. It must outlive its use.
ReplicaGroup* replica_group();
void set_replica_group(ReplicaGroup* group);

/// 0 without a group.
int replica_rank();

}  // namespace tapeflow
#pragma GCC visibility pop
