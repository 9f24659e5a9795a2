// Data-parallel training in several processes, over MPI.
//
// Link the library tapeflow-mpi. See docs/guide/replicas.md for examples.
#pragma once

#include <memory>

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::distribute {

/// Whether the program's loss is the mean or the sum over the examples of a batch.
enum class LossReduction {
  mean,  ///< Each replica's gradient is weighted by its share of the batch it came from.
  sum,   ///< The replicas' gradients are added as they are.
};

/// The options of Replicas.
struct ReplicaOptions {
  LossReduction loss_reduction = LossReduction::mean;  ///< How the program's loss is reduced over a batch.
  bool all_ranks_print = false;  ///< Whether ranks other than 0 keep their standard output. All keep standard error.
};

/// While a Replicas object lives, the processes that `mpirun` started train one model together. Each process is a
/// replica, and its number is its rank. A process that is run alone is a single replica.
///
/// New variables get rank 0's value, a Batches returns each rank's share of a batch, and optimizers and metrics sum
/// over the replicas. Each rank draws its own random numbers, and only rank 0 prints and saves checkpoints. Every rank
/// must do these things in the same order, and keep the same weights and learning rates. Otherwise every rank throws.
///
/// If an exception leaves the object's scope, the job is aborted when the process exits. `std::exit` with a status
/// other than 0 aborts the job at once.
class [[nodiscard]] Replicas {
 public:
  /// Starts MPI, unless the program has done so. Construct the Replicas before the model. Throws if another Replicas is
  /// alive.
  Replicas() : Replicas(ReplicaOptions{}) {}
  explicit Replicas(const ReplicaOptions& options);
  Replicas(const Replicas&) = delete;
  Replicas& operator=(const Replicas&) = delete;
  /// Waits until all the ranks have left the scope.
  ~Replicas();

  /// This process's number, from 0.
  int rank() const;
  /// The number of processes.
  int size() const;

  /// Returns this rank's rows of a concrete batch, for code that does not use Batches. A gradient that is computed from
  /// those rows is weighted by their share of the batch.
  Tensor shard(const Tensor& batch) const;

  /// Returns the elementwise sum of `x` over all ranks, each of which must call it. It can be traced. No gradient
  /// passes through it.
  Tensor sum(const Tensor& x) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tapeflow::distribute
#pragma GCC visibility pop
