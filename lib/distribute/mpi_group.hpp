// The MPI implementation of ReplicaGroup, whose header describes the functions.
#pragma once

#include "lib/distribute/agreement.hpp"
#include "lib/distribute/drift.hpp"
#include "lib/optimize/replicas/replica_group.hpp"
#include "tapeflow/distribute.hpp"

namespace tapeflow::distribute {

class MpiGroup final : public ReplicaGroup {
 public:
  MpiGroup(Communicator& ranks, LossReduction reduction)
      : ReplicaGroup(ranks.rank(), ranks.size()), ranks_(ranks), reduction_(reduction) {}

  void meet(std::string_view what, std::span<const Tensor> contents) override;
  void broadcast(std::string_view what, const Tensor& value) override;
  void sum(const Tensor& value) override;
  Gradients reduce(const ReplicaStep& step) override;
  std::optional<Tensor> loss_for_empty_shard(const Tensor& loss) override;
  bool sums_losses() const override { return reduction_ == LossReduction::sum; }

 private:
  /// Throws in all ranks unless they take the same step from the same state. Gives each rank's report.
  std::vector<StepReport> agree_on_step(const ReplicaStep& step);
  /// Each rank's weight, as a share of their sum.
  std::vector<double> shares_of(const std::vector<StepReport>& reports, const ReplicaStep& step) const;
  /// Sums the gradients. An exception here fails the job.
  Gradients exchange(const ReplicaStep& step);

  Communicator& ranks_;
  LossReduction reduction_;
  ComparisonSchedule comparisons_;
  std::vector<double> latest_shares_;  // Each rank's share in the latest step. Empty for summed losses.
};

}  // namespace tapeflow::distribute
