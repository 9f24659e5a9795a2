#include "tape/sums.hpp"

#include <algorithm>

namespace tapeflow {

void Sums::add_with_full_support(int slot, Gradient& term) {
  if (supports_.empty()) {
    add_values(slot, term);
  } else {
    add(slot, term, Support());
  }
}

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
  if (!earlier.connected.is_same_as(support.connected)) drop_absent_rows(slot, earlier, term, support);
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

bool Sums::is_sparse(int slot) const {
  return !dense_[slot].defined() && std::ranges::all_of(waiting_.at(slot), &Gradient::is_sparse);
}

/// Some optimizers leave alone the rows that a sparse gradient lacks. So in a run in which a term is not connected, it
/// must neither add rows to a sparse sum nor make it dense. Such a term becomes rows that only the other runs have.
void Sums::drop_absent_rows(int slot, Support& earlier, Gradient& term, Support& support) {
  const bool sum_is_sparse = is_sparse(slot);
  const bool sum_is_always_dense = !sum_is_sparse && earlier.connected.is_full();
  const bool term_is_always_dense = !term.is_sparse() && support.connected.is_full();
  if (sum_is_always_dense || term_is_always_dense || (!sum_is_sparse && !term.is_sparse())) return;

  const IndexedSlices some_rows = (sum_is_sparse ? waiting_.at(slot).front() : term).slices();
  const TensorSpec spec{some_rows.values.dtype(), some_rows.dense_shape};
  const auto rows_if_connected = [&](Gradient gradient, Support& of_gradient) {
    of_gradient.zero_outside(gradient);
    return rows_if(of_gradient.connected.true_inside(), as_rows(gradient, spec));
  };
  if (!earlier.connected.is_full() && without_absent_rows_.insert(slot).second) {
    Gradient rows = rows_if_connected(take(slot), earlier);
    waiting_[slot].push_back(std::move(rows));
  }
  if (!support.connected.is_full()) term = rows_if_connected(std::move(term), support);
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
