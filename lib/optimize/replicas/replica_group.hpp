// The interface through which the library does data-parallel training. It is exported so that the separate library
// tapeflow-mpi (lib/distribute/) can implement it.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "lib/optimize/replicas/step_weights.hpp"
#include "tapeflow/autodiff/gradient.hpp"
#include "tapeflow/variable.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The weight of one replica's gradients in a step. step_weights.hpp says how it is found.
struct GradientWeight {
  std::optional<double> value;  // Nothing if the gradients may come from batches with different weights.
  bool is_from_marks = false;   // If not, it was inferred from the batches that were handed out.
};

/// What one replica brings to an optimizer's step.
struct ReplicaStep {
  const Gradients& gradients;
  const Variables& variables;
  const Variables& frozen_weights;  // These have no gradients, but must be the same in all replicas too.
  Tensor schedule;                  // The learning rate, or an empty handle if there is none.
  GradientWeight weight;
};

/// The processes of one run. The virtual functions are collective: they take concrete values, and every replica must
/// call them in the same order. Each first compares what the replicas are doing, and throws in all of them if that
/// differs. `what` is a phrase for that comparison and its error, such as "opening a checkpoint".
class ReplicaGroup {
 public:
  /// The examples of a batch from `begin` up to `end`.
  struct Shard {
    int64_t begin;
    int64_t end;

    int64_t size() const { return end - begin; }
  };

  ReplicaGroup(int own_rank, int replicas);
  virtual ~ReplicaGroup() = default;

  /// Waits for the other replicas, and throws unless `contents` are equal in all.
  virtual void meet(std::string_view what, std::span<const Tensor> contents) = 0;
  /// Overwrites `value` in place with rank 0's. Nothing else may share its storage.
  virtual void broadcast(std::string_view what, const Tensor& value) = 0;
  /// Overwrites `value` in place with its sum over the replicas. Nothing else may share its storage.
  virtual void sum(const Tensor& value) = 0;
  /// The weighted sum of each gradient: dense if any replica's is, and unconnected if every replica's is. Throws in all
  /// replicas if a weight is unknown, or if their variables or learning rates have drifted apart.
  virtual Gradients reduce(const ReplicaStep& step) = 0;
  /// Takes this replica's scalar loss of the latest step. Gives the loss of the whole batch if this replica had no
  /// examples, and nothing otherwise.
  virtual std::optional<Tensor> loss_for_empty_shard(const Tensor& loss) = 0;
  /// Whether `reduce` adds the gradients as they are. Otherwise it weights each by its shard's share of the batch.
  virtual bool sums_losses() const = 0;

  /// This replica's part of a batch of `count` examples. The lowest ranks take the remainder, one example each.
  Shard shard_of(int64_t count) const;
  /// This replica's rows of a batch, marked with their weight.
  Tensor shard(const Tensor& batch);
  /// Marks the new tensors of a batch with its weight: this replica's share of the batch or, if batches are not
  /// sharded, its number of examples.
  void mark_batch(std::span<const Tensor> batch, double weight);
  void end_epoch();
  /// The weight for a step on these gradients. Call it once for each step.
  GradientWeight weigh(const Gradients& gradients);

  const int rank;
  const int size;

 private:
  StepWeights weights_;
};

/// The process's group, or null without replicas. Whoever sets it keeps it alive until it is set back to null.
ReplicaGroup* replica_group();
void set_replica_group(ReplicaGroup* group);

/// This process's rank, which is 0 without replicas.
int replica_rank();

}  // namespace tapeflow
#pragma GCC visibility pop
