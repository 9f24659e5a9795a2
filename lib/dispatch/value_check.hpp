// What the rest of the library must know of `check_numerics()`.
#pragma once

#include "lib/dispatch/context.hpp"

namespace tapeflow {

/// Whether a guard of `check_numerics()` is checking the ops of the present mode.
inline bool values_are_checked() { return Recorder::any_checks_values(); }

/// The op that `check_numerics()` adds to a graph right after a node, to check it. It runs whenever that node does.
extern const OpDef kCheckResults;

/// An op with an integer attribute of this name gives that many last outputs only for its gradient. They are values
/// from inside a function, which are checked where they are made.
inline constexpr std::string_view kNumSavedAttr = "num_saved";

/// Marks ops as part of the gradient rule of `op`, so that a failed check can name the op that the user wrote.
class RuleScope {
 public:
  explicit RuleScope(const OpDef& op) : outer_op_(this_context.differentiated_op) {
    this_context.differentiated_op = &op;
  }
  RuleScope(const RuleScope&) = delete;
  ~RuleScope() { this_context.differentiated_op = outer_op_; }

 private:
  const OpDef* outer_op_;
};

}  // namespace tapeflow
