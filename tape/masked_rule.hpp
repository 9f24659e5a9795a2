// How the support of a gradient passes back through one op.
#pragma once

#include <span>

#include "tape/mask.hpp"
#include "tape/recording.hpp"

namespace tapeflow {

class MaskedRule {
 public:
  /// Takes the gradient and the support of each output. It zeroes the gradients that the op's rule could mix up.
  MaskedRule(const Record& record, std::span<Gradient> upstream, std::span<Support> supports);

  /// Whether an output's gradient is connected, as a uniform mask.
  const Mask& connected(int output) const { return supports_[output].connected; }

  /// Makes what an elementwise rule gave for an input ready to be summed over the axes along which it was broadcast.
  void before_sum(int input, Tensor& gradient) const;

  /// The support of an input's gradient. It takes over the gradient's condition, if the rule gave it one.
  Support support_of(const Recording& recording, int input, Gradient& gradient) const;

 private:
  bool is_broadcast(int input) const;
  bool is_zeroed_for_sum(int input) const;
  bool keeps_zeros(int input) const;
  Mask selection_of(int input) const;

  const Record& record_;
  std::span<Support> supports_;
  Support shared_;  // What holds for all the outputs' gradients together.
};

}  // namespace tapeflow
