// What the rest of the library must know of `check_numerics()`.
#pragma once

#include "lib/dispatch/context.hpp"

namespace tapeflow {

/// Whether the ops of the present mode are being checked. A check is the only recorder that cannot be hidden.
inline bool values_are_checked() {
  const HiddenScope tapes;
  return Recorder::any_tracks(Tensor());
}

/// The node that checks the one before it, and runs whenever that does.
extern const OpDef kCheckResults;

/// Marks the ops that a gradient rule runs, so that a failed check can name the op that the user wrote.
class RuleScope {
 public:
  explicit RuleScope(const OpDef& op) : outer_(std::exchange(current_, &op)) {}
  RuleScope(const RuleScope&) = delete;
  ~RuleScope() { current_ = outer_; }

  /// Null outside a backward pass.
  static const OpDef* differentiated_op() { return current_; }

 private:
  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local const OpDef* current_ = nullptr;
  const OpDef* outer_;
};

}  // namespace tapeflow
