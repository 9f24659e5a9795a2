// The second half of a step: from gradients to changed variables, in any mode.
#pragma once

#include "lib/train/optimizer_state.hpp"

namespace tapeflow::train {

class detail::Step {
 public:
  Step(const Optimizer& optimizer, const Gradients& gradients, const Variables& variables, const ApplyOptions& options);

  /// Gives a node only in a Graph.
  Operation take();

 private:
  void replace_gradients(Gradients gradients);
  /// Sums them over replicas, transforms them, and gives sparse ones distinct rows that exist.
  void settle_gradients();
  void update_variables() const;
  void update(const Update& update, const Gradient& gradient) const;
  void call_rule(const Update& update, const Gradient& gradient) const;
  void count() const;

  const Optimizer& optimizer_;
  OptimizerState& state_;
  const Gradients* gradients_;  // The caller's, until they have to change.
  const Variables& variables_;
  const ApplyOptions& options_;
  Gradients replaced_;
  Tensors connected_;  // As in ReducedGradients; empty without replicas.
};

/// Whether ops go into the trace of a function, a branch or a loop body, as opposed to a Graph or running at once.
bool is_tracing();

}  // namespace tapeflow::train
