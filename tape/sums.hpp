// The terms of each tensor's gradient, as a backward pass gathers them.
#pragma once

#include <unordered_map>

#include "lib/core/pool.hpp"
#include "lib/ops/support/gradient_sum.hpp"
#include "tape/mask.hpp"
#include "tapeflow/arithmetic.hpp"

namespace tapeflow {

class Sums {
 public:
  /// With `collect_terms`, a tensor's terms meet in one AddN, rather than being added as they come.
  Sums(int slots, bool collect_terms) : dense_(slots), collect_terms_(collect_terms) {}

  /// Takes a term away from the caller.
  void add(int slot, Gradient& term) {
    if (!supports_.empty()) return add(slot, term, {});
    add_values(slot, term);
  }
  /// The same for one that is zero but for some elements, or in some runs.
  void add(int slot, Gradient& term, Support support);

  /// Whether any slot has such a support.
  bool has_supports() const { return !supports_.empty(); }
  /// That of the sum, which is good only together with it.
  Support take_support(int slot);
  Gradient take(int slot) { return waiting_.empty() ? Gradient(std::move(dense_[slot])) : take_with_waiting(slot); }

 private:
  void add_values(int slot, Gradient& term) {
    // Sparse terms wait too, because concatenating them one by one would take quadratic time.
    if (collect_terms_ || term.is_sparse()) return waiting_[slot].push_back(std::exchange(term, {}));
    add_dense(slot, GradientAccess::dense(term));
  }
  void add_dense(int slot, Tensor& addend) {
    Tensor& sum = dense_[slot];
    if (sum.defined()) {
      sum = std::move(sum) + std::move(addend);
    } else {
      sum = std::move(addend);
    }
  }
  Gradient take_with_waiting(int slot);

  pool::Vector<Tensor> dense_;
  std::unordered_map<int, Gradients> waiting_;  // These are always zeroed.
  std::unordered_map<int, Support> supports_;   // Only those that are not full.
  bool collect_terms_;
};

}  // namespace tapeflow
