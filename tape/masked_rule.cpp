#include "tape/masked_rule.hpp"

#include "lib/dispatch/op_access.hpp"
#include "lib/ops/support/gradient_sum.hpp"
#include "lib/ops/support/patterns.hpp"

namespace tapeflow {
namespace {

bool carries_masks(const OpDef& op) { return op.has(Trait::elementwise) || &op == &patterns::broadcast_to; }

/// Whether the rule may do more with a gradient than compute on it, such as check it or hand it to a user's function.
bool may_inspect_gradient(const OpDef& op) {
  return !op.has(Trait::passes_gradient) && (op.has(Trait::stateful) || behaviour(op).evaluate != nullptr);
}

}  // namespace

MaskedRule::MaskedRule(const Record& record, std::span<Gradient> upstream, std::span<Support> supports)
    : record_(record), supports_(supports) {
  const OpDef& op = *record.op;
  if (upstream.size() == 1 && !may_inspect_gradient(op)) {
    if (op.has(Trait::elementwise) || supports[0].mask.is_uniform()) {
      shared_ = supports[0];
      return;
    }
  }
  bool is_first = true;
  for (size_t output = 0; output < upstream.size(); ++output) {
    if (!upstream[output].connected()) continue;
    Support& support = supports[output];
    support.zero_outside(upstream[output]);
    const Mask mask = carries_masks(op) ? support.mask : support.mask.uniform_bound();
    shared_.mask = is_first ? mask : united(shared_.mask, mask);
    shared_.connected = is_first ? support.connected : united(shared_.connected, support.connected);
    is_first = false;
  }
}

/// Whether the input may have fewer elements than the output.
bool MaskedRule::is_broadcast(int input) const {
  const bool may_broadcast = record_.op->has(Trait::broadcasts) || record_.op == &patterns::broadcast_to;
  if (!may_broadcast || record_.num_inputs == 1) return false;
  const Shape& shape = *record_.inputs()[input].shape;
  return !shape.is_fully_defined() || shape != *record_.outputs()[0].shape;
}

/// Whether the rule gives zeros for zeros. One that reads no floating tensor has no slope that could be infinite.
bool MaskedRule::keeps_zeros(int input) const {
  return shared_.is_zeroed && reads_of(*record_.op, input) == kNothing && !may_inspect_gradient(*record_.op);
}

/// Even a mask that fits the input is applied before the sum, since the next order's mask would end at that sum.
bool MaskedRule::is_zeroed_for_sum(int input) const {
  return !shared_.mask.is_full() && record_.op->has(Trait::elementwise) && is_broadcast(input);
}

void MaskedRule::before_sum(int input, Tensor& gradient) const {
  if (is_zeroed_for_sum(input) && !keeps_zeros(input)) gradient = shared_.mask.zero_outside(std::move(gradient));
}

/// The elements of the output that `where` took from the input. For any other op, all.
Mask MaskedRule::selection_of(int input) const {
  return record_.op == &patterns::select ? Mask(record_.inputs()[0].kept, input == 1) : Mask();
}

Support MaskedRule::support_of(const Recording& recording, int input, Gradient& gradient) const {
  const RecordedTensor& recorded = record_.inputs()[input];
  Support support = shared_;
  support.is_zeroed = shared_.mask.is_full() || is_zeroed_for_sum(input) || keeps_zeros(input);
  if (const Tensor condition = std::exchange(GradientAccess::condition(gradient), {}); condition.defined()) {
    support.zero_outside(gradient);
    support.mask = support.connected = Mask(condition, true);
    return support;
  }

  const int producer = recording.producer_of(recorded.slot);
  const bool goes_on = producer != Recording::kNoProducer && carries_masks(*recording[producer].op);
  const Mask selection = selection_of(input);
  if (!goes_on && !(shared_.mask.is_uniform() && selection.is_uniform())) {
    support.zero_outside(gradient);
    support.mask = intersection(shared_.mask.uniform_bound(), selection.uniform_bound());
    return support;
  }
  const Mask mask = intersection(shared_.mask, selection);
  if (is_broadcast(input) && !mask.broadcasts_to(*recorded.shape)) {
    support.zero_outside(gradient);
    support.mask = mask.before_broadcast(dims_of(recorded), dims_of(record_.outputs()[0]));
  } else {
    support.mask = mask;
  }
  return support;
}

}  // namespace tapeflow
