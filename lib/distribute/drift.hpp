// Finding variables whose values have come to differ among the ranks.
#pragma once

#include <unordered_map>

#include "lib/distribute/communicator.hpp"
#include "tapeflow/variable.hpp"

namespace tapeflow::distribute {

/// Says when to compare a variable: in its first step, and then every so many steps.
class ComparisonSchedule {
 public:
  bool is_due(const Variable& variable) const;
  /// Counts a step, in which these were found to be equal.
  void count_step(const Variables& compared);
  /// Has a variable compared although it is not trainable, in which a rank could otherwise keep its own statistics.
  void include(const Variable& variable);

 private:
  int64_t step_ = 0;
  std::unordered_map<uint64_t, int64_t> next_step_by_id_;
};

/// For variables whose bits differ among the ranks. If that is only rounding, as between two kinds of CPU, they take
/// rank 0's values. Otherwise it throws in all ranks, and changes nothing.
void reconcile(const Communicator& ranks, const Variables& variables);

}  // namespace tapeflow::distribute
