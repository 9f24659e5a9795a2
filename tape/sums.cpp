#include "tape/sums.hpp"

namespace tapeflow {

void Sums::add(int slot, Gradient& term, Support support) {
  if (term.is_sparse()) support.zero_outside(term);
  const bool is_first = !dense_[slot].defined() && !waiting_.contains(slot);
  if (!is_first) support = merge_supports(slot, term, std::move(support));

  if (support.mask.is_full() || term.is_sparse()) {
    add_values(slot, term);
  } else {
    // The term may not be zeroed outside its mask yet, so it cannot go to `waiting_`.
    add_dense(slot, GradientAccess::dense(term));
  }
  if (!support.is_full()) supports_[slot] = std::move(support);
}

/// Gives the support that a slot's sum has once `term` is added. Unless the two have the same mask, both are first
/// zeroed outside their own.
Support Sums::merge_supports(int slot, Gradient& term, Support support) {
  Support earlier = take_support(slot);
  if (!earlier.mask.is_same_as(support.mask)) {
    Gradient sum = std::move(dense_[slot]);
    earlier.zero_outside(sum);
    dense_[slot] = std::move(GradientAccess::dense(sum));
    support.zero_outside(term);
  }
  return {.mask = union_of(earlier.mask, support.mask),
          .is_zeroed = earlier.is_zeroed && support.is_zeroed,
          .connected = union_of(earlier.connected, support.connected)};
}

Support Sums::take_support(int slot) {
  auto entry = supports_.extract(slot);
  return entry.empty() ? Support() : std::move(entry.mapped());
}

Gradient Sums::take_with_waiting(int slot) {
  Gradient sum = std::move(dense_[slot]);
  auto terms = waiting_.extract(slot);
  if (terms.empty()) return sum;
  if (sum.connected()) terms.mapped().push_back(std::move(sum));
  return sum_gradients(terms.mapped());
}

}  // namespace tapeflow
