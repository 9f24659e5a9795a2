// The group of replicas that the rest of the library talks to.
#pragma once

#include <mutex>
#include <unordered_set>

#include "lib/core/replicas.hpp"
#include "lib/distribute/communicator.hpp"
#include "tapeflow/distribute.hpp"

namespace tapeflow::distribute {

class MpiGroup final : public ReplicaGroup {
 public:
  MpiGroup(Communicator& ranks, LossReduction reduction)
      : ReplicaGroup(ranks.rank(), ranks.size()), ranks_(ranks), reduction_(reduction) {}

  void meet(std::string_view what, std::span<const Tensor> contents) override;
  void broadcast(std::string_view what, const Tensor& value) override;
  void sum(void* numbers, DType dtype, const Shape& shape) override;
  Gradients reduce(std::span<const ReplicaGradient> parts) override;

 private:
  /// Every exchange starts with this one, whose size is fixed, so that ranks out of step get an error and not a hang.
  /// Gives this rank's share of the examples.
  double agree(std::string_view what, uint64_t details = 0);

  Communicator& ranks_;
  LossReduction reduction_;
  std::mutex mutex_;
  std::unordered_set<uint64_t> compared_variables_;
};

}  // namespace tapeflow::distribute
