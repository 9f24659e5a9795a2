// Finding variables whose values have come to differ among the ranks.
#pragma once

#include <unordered_map>

#include "lib/distribute/communicator.hpp"
#include "tapeflow/variable.hpp"

namespace tapeflow::distribute {

/// Says when to compare a variable among the ranks: in its first step, and then at regular intervals. A variable that
/// is not trainable is skipped unless it is included, since each rank may keep its own statistics in such a variable.
class ComparisonSchedule {
 public:
  bool is_due(const Variable& variable) const;
  /// Counts a step, in which the variables `compared` were found to be equal.
  void count_step(const Variables& compared);
  /// Includes a variable in the comparisons from now on, even if it is not trainable.
  void include(const Variable& variable);

 private:
  int64_t step_ = 0;
  std::unordered_map<uint64_t, int64_t> next_step_by_id_;
};

/// Call it when some of the variables differ in their bits among the ranks. If the differences are only rounding, as
/// between two kinds of CPU, all ranks take rank 0's values. Otherwise it throws in all ranks, and changes nothing.
void reconcile(const Communicator& ranks, const Variables& variables);

}  // namespace tapeflow::distribute
