#include "tape/masked_rule.hpp"

#include "lib/dispatch/op_access.hpp"
#include "lib/ops/support/gradient_sum.hpp"
#include "lib/ops/support/patterns.hpp"

namespace tapeflow {
namespace {

// The inputs of `where`.
constexpr int kCondition = 0;
constexpr int kIfTrue = 1;

/// Whether a mask of the output's elements is also valid for the gradients that the op's rule gives.
bool carries_masks(const OpDef& op) {
  return op.has(Trait::elementwise) || &op == &patterns::broadcast_to || &op == &patterns::expand_dims;
}

/// Whether the rule may do more with a gradient than compute on it, such as check it or hand it to a user's function.
bool may_inspect_gradient(const OpDef& op) {
  return !op.has(Trait::passes_gradient) && (op.has(Trait::stateful) || behaviour(op).evaluate != nullptr);
}

}  // namespace

MaskedRule::MaskedRule(const Recording& recording, const Record& record, std::span<Gradient> upstream,
                       std::span<Support> supports)
    : recording_(recording), record_(record), supports_(supports) {
  const OpDef& op = *record.op;
  const bool can_stay_unzeroed = upstream.size() == 1 && !may_inspect_gradient(op) &&
                                 (op.has(Trait::elementwise) || supports[0].mask.is_uniform());
  if (can_stay_unzeroed) {
    shared_ = supports[0];
    return;
  }

  bool is_first = true;
  for (size_t output = 0; output < upstream.size(); ++output) {
    if (!upstream[output].connected()) continue;
    Support& support = supports[output];
    support.zero_outside(upstream[output]);
    const Mask mask = carries_masks(op) ? support.mask : support.mask.uniform_bound();
    shared_.mask = is_first ? mask : union_of(shared_.mask, mask);
    shared_.connected = is_first ? support.connected : union_of(shared_.connected, support.connected);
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

/// Whether the upstream is zeroed and the input's gradient therefore is too. That holds if the rule reads no floating
/// tensor, because it then has no derivative that could be infinite.
bool MaskedRule::keeps_zeros(int input) const {
  return shared_.is_zeroed && reads_of(*record_.op, input) == kNothing && !may_inspect_gradient(*record_.op);
}

/// Whether the mask is applied before the gradient is summed to the input's shape. That is done even for a mask that
/// would fit the input, because in the derivative of the next order the mask could not be carried past that sum.
bool MaskedRule::is_zeroed_for_sum(int input) const {
  return !shared_.mask.is_full() && record_.op->has(Trait::elementwise) && is_broadcast(input);
}

void MaskedRule::prepare_for_sum(int input, Tensor& gradient) const {
  if (is_zeroed_for_sum(input) && !keeps_zeros(input)) gradient = shared_.mask.zero_outside(std::move(gradient));
}

/// The elements of the output that `where` took from the input. For any other op, all.
Mask MaskedRule::selection_of(int input) const {
  return record_.op == &patterns::select ? Mask(record_.inputs()[kCondition].kept, input == kIfTrue) : Mask();
}

bool MaskedRule::is_carried_on(int input) const {
  const int producer = recording_.producer_of(record_.inputs()[input].slot);
  if (producer == Recording::kNoProducer) return false;
  const OpDef& op = *recording_[producer].op;
  return carries_masks(op) || may_run_function(op);
}

Support MaskedRule::support_of(int input, Gradient& gradient) const {
  if (const auto given = given_supports_.find(input); given != given_supports_.end()) {
    Support support = given->second;
    if (!is_carried_on(input)) support.mask = support.mask.uniform_bound();
    return support;
  }

  const RecordedTensor& recorded = record_.inputs()[input];
  Support support = shared_;
  support.is_zeroed = shared_.mask.is_full() || is_zeroed_for_sum(input) || keeps_zeros(input);

  const Tensor condition = std::move(GradientAccess::condition(gradient));
  if (condition.defined()) {
    support.zero_outside(gradient);
    support.connected = Mask::where_true(condition);
    support.mask = support.connected;
    return support;
  }

  // A mask of single elements ends here unless the op that gave the input can carry it on.
  const Mask selection = selection_of(input);
  if (!is_carried_on(input) && !(shared_.mask.is_uniform() && selection.is_uniform())) {
    support.zero_outside(gradient);
    support.mask = intersection_of(shared_.mask.uniform_bound(), selection.uniform_bound());
    return support;
  }

  if (record_.op == &patterns::expand_dims) {
    support.mask = shared_.mask.reshaped(dims_of(record_.outputs()[0]), dims_of(recorded));
    return support;
  }

  const Mask mask = intersection_of(shared_.mask, selection);
  if (is_broadcast(input) && !mask.broadcasts_to(*recorded.shape)) {
    support.zero_outside(gradient);
    support.mask = mask.before_broadcast(dims_of(recorded), dims_of(record_.outputs()[0]));
  } else {
    support.mask = mask;
  }
  return support;
}

}  // namespace tapeflow
