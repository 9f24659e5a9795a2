// How the support of a gradient passes back through one op.
#pragma once

#include <map>
#include <span>

#include "lib/dispatch/op_access.hpp"
#include "tape/mask.hpp"
#include "tape/recording.hpp"

namespace tapeflow {

/// Whether the op may run a function. Its rule may then give a gradient that is connected only in some runs, as for a
/// tensor that only one branch of a `cond` uses, and may carry masks through the function.
inline bool may_run_function(const OpDef& op) {
  return behaviour(op).evaluate != nullptr && behaviour(op).joint_rule != nullptr;
}

class MaskedRule {
 public:
  /// Takes the gradient and the support of each output. If the op's rule could mix the elements outside a mask with
  /// those inside, this zeroes that gradient outside its mask.
  MaskedRule(const Recording& recording, const Record& record, std::span<Gradient> upstream,
             std::span<Support> supports);

  const Support& support_of_output(int output) const { return supports_[output]; }
  /// Whether a mask of single elements is of any use to the op that gave an input.
  bool is_carried_on(int input) const;
  /// For a rule that has followed the supports of its upstream gradients itself: the support of an input's gradient.
  void set_support(int input, Support support) { given_supports_[input] = std::move(support); }

  /// If the input of an elementwise op was broadcast, zeroes its gradient outside the mask, so that it can be summed.
  void prepare_for_sum(int input, Tensor& gradient) const;

  /// The support of the gradient that the rule gave for an input. If the gradient has a condition, that is moved into
  /// the support. If the mask cannot be carried further back, the gradient is zeroed outside it.
  Support support_of(int input, Gradient& gradient) const;

 private:
  bool is_broadcast(int input) const;
  bool is_zeroed_for_sum(int input) const;
  bool keeps_zeros(int input) const;
  Mask selection_of(int input) const;

  const Recording& recording_;
  const Record& record_;
  std::span<Support> supports_;
  Support shared_;  // A support that covers the gradients of all the outputs.
  std::map<int, Support> given_supports_;
};

}  // namespace tapeflow
