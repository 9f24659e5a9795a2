// The running sums of a sweep: for each slot, the terms of its tensor's gradient that have arrived so far.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "lib/core/pool.hpp"
#include "lib/ops/support/gradient_sum.hpp"
#include "tape/mask.hpp"
#include "tapeflow/arithmetic.hpp"

namespace tapeflow {

class Sums {
 public:
  /// With `collect_terms`, the terms of each slot go into one AddN, instead of being added one by one.
  Sums(int slots, bool collect_terms) : dense_(slots), collect_terms_(collect_terms) {}

  /// Moves a term into the slot's sum, and leaves `term` unconnected.
  void add(int slot, Gradient& term) {
    if (supports_.empty() && !collect_terms_ && !term.is_sparse()) {
      add_dense(slot, GradientAccess::dense(term));
    } else {
      add_with_full_support(slot, term);
    }
  }
  /// The same for a term that counts as zero outside `support`.
  void add(int slot, Gradient& term, Support support);

  /// Whether all sums are dense tensors with full supports.
  bool are_plain() const { return supports_.empty() && waiting_.empty(); }
  /// Whether any slot's sum has a support that is not full.
  bool has_supports() const { return !supports_.empty(); }
  /// Removes the support of a slot's sum. The sum is only meaningful together with it, so take both.
  Support take_support(int slot);
  /// Removes a slot's sum, which is unconnected if it has no terms.
  Gradient take(int slot) { return waiting_.empty() ? Gradient(std::move(dense_[slot])) : take_with_waiting(slot); }

 private:
  void add_with_full_support(int slot, Gradient& term);
  void add_values(int slot, Gradient& term) {
    // Sparse terms wait too, because concatenating them one by one would take quadratic time.
    if (collect_terms_ || term.is_sparse()) {
      waiting_[slot].push_back(std::exchange(term, {}));
    } else {
      add_dense(slot, GradientAccess::dense(term));
    }
  }
  void add_dense(int slot, Tensor& addend) {
    Tensor& sum = dense_[slot];
    if (sum.defined()) {
      sum = std::move(sum) + std::move(addend);
    } else {
      sum = std::move(addend);
    }
  }
  Support merge_supports(int slot, Gradient& term, Support support);
  bool is_sparse(int slot) const;
  void drop_absent_rows(int slot, Support& earlier, Gradient& term, Support& support);
  Gradient take_with_waiting(int slot);

  pool::Vector<Tensor> dense_;                   // For each slot, the sum of the terms that did not wait.
  std::unordered_map<int, Gradients> waiting_;   // Terms that `take` will add. They hold zeros outside their masks.
  std::unordered_map<int, Support> supports_;    // Only those that are not full.
  std::unordered_set<int> without_absent_rows_;  // The slots whose terms `drop_absent_rows` has been through.
  bool collect_terms_;
};

}  // namespace tapeflow
