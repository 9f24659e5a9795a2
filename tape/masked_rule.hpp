// How the support of a gradient passes back through one op.
#pragma once

#include <span>

#include "tape/mask.hpp"
#include "tape/recording.hpp"

namespace tapeflow {

class MaskedRule {
 public:
  /// Takes the gradient and the support of each output. If the op's rule could mix the elements outside a mask with
  /// those inside, this zeroes that gradient outside its mask.
  MaskedRule(const Record& record, std::span<Gradient> upstream, std::span<Support> supports);

  /// Whether an output's gradient is connected, as a uniform mask.
  const Mask& connected(int output) const { return supports_[output].connected; }

  /// If the input of an elementwise op was broadcast, zeroes its gradient outside the mask, so that it can be summed.
  void prepare_for_sum(int input, Tensor& gradient) const;

  /// The support of the gradient that the rule gave for an input. If the gradient has a condition, that is moved into
  /// the support. If the mask cannot be carried further back, the gradient is zeroed outside it.
  Support support_of(const Recording& recording, int input, Gradient& gradient) const;

 private:
  bool is_broadcast(int input) const;
  bool is_zeroed_for_sum(int input) const;
  bool keeps_zeros(int input) const;
  Mask selection_of(int input) const;

  const Record& record_;
  std::span<Support> supports_;
  Support shared_;  // A support that covers the gradients of all the outputs.
};

}  // namespace tapeflow
