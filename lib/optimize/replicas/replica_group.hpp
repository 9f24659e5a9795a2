// All that the library knows of data-parallel training. tapeflow-mpi implements it, and so it is exported.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "lib/optimize/replicas/step_weights.hpp"
#include "tapeflow/autodiff/gradient.hpp"
#include "tapeflow/variable.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The weight of a replica's gradients.
struct GradientWeight {
  std::optional<double> value;  // Nothing if their batch cannot be told.
  bool is_from_marks = false;   // If not, it is inferred from the batches that were taken.
};

/// One replica's part in a step.
struct ReplicaStep {
  const Gradients& gradients;
  const Variables& variables;
  const Variables& frozen_weights;  // They have no gradients, but must be the same in all replicas too.
  Tensor schedule;                  // The learning rate, or an empty handle if there is none.
  GradientWeight weight;
};

/// The processes of one run. The virtual functions take concrete values, and every replica must call them in the same
/// order. Each first compares what the replicas are doing, such as `what`, and throws in all if that differs.
class ReplicaGroup {
 public:
  ReplicaGroup(int own_rank, int replicas);
  virtual ~ReplicaGroup() = default;

  /// Waits for the others. `contents` must be equal too.
  virtual void meet(std::string_view what, std::span<const Tensor> contents) = 0;
  /// Overwrites a tensor that nothing else has seen with rank 0's.
  virtual void broadcast(std::string_view what, const Tensor& value) = 0;
  /// Overwrites such a tensor with its sum over the replicas.
  virtual void sum(const Tensor& value) = 0;
  /// The weighted sums: dense if any replica's gradient is, and unconnected if every replica's is.
  /// Throws in all if a weight cannot be told, or if their variables or learning rates have drifted apart.
  virtual Gradients reduce(const ReplicaStep& step) = 0;
  /// Takes the scalar loss of the latest step. Gives the whole batch's if this replica had no examples, else nothing.
  virtual std::optional<Tensor> loss_for_empty_shard(const Tensor& loss) = 0;

  /// The examples from `first` up to `second` are this replica's, among `count`.
  std::pair<int64_t, int64_t> shard_of(int64_t count) const;
  /// This replica's rows of a batch, marked with their weight.
  Tensor shard(const Tensor& batch);
  /// Marks the new tensors of a batch with this replica's share of it, or with its size if each has its own.
  void hand_out(std::span<const Tensor> batch, double weight);
  void end_epoch();
  /// The weight for a step on these gradients.
  GradientWeight weigh(const Gradients& gradients);

  const int rank;
  const int size;

 private:
  StepWeights weights_;
};

/// The process's group, or null. It must outlive its use.
ReplicaGroup* replica_group();
void set_replica_group(ReplicaGroup* group);

/// 0 without a group.
int replica_rank();

}  // namespace tapeflow
#pragma GCC visibility pop
