// The second half of a training step: from gradients to updated variables, eagerly, in a trace or in a Graph.
// differentiate.hpp is the first half.
#pragma once

#include "lib/optimize/optimizer_state.hpp"

namespace tapeflow::train {

/// One call of `apply_gradients`. It refers to its arguments, which must outlive it.
class detail::OptimizerStep {
 public:
  /// Checks the arguments.
  OptimizerStep(const Optimizer& optimizer, const Gradients& gradients, const Variables& variables,
                const ApplyOptions& options);

  /// In a Graph, gives the node that takes the step. Otherwise takes or traces the step, and gives an empty handle.
  Operation take();

 private:
  Operation add_to_graph();

  // The three stages, in order. No check is left after the first, so a refused step changes nothing.
  void prepare_gradients();
  void update_variables() const;
  void advance_global_step() const;

  void recover_conditions();
  void drop_gradients(const std::vector<size_t>& positions);
  void transform_gradients();
  void prepare_sparse_gradients();

  void update_variable(const Update& update, const Gradient& gradient) const;
  void update_by_user_rule(const Update& update, const Gradient& gradient) const;
  void call_rule(const Update& update, const Gradient& gradient) const;

  const Gradients& gradients() const { return *gradients_; }
  Gradients& mutable_gradients();
  void replace_gradients(Gradients gradients);

  const Optimizer& optimizer_;
  OptimizerState& state_;
  const Variables& variables_;
  const ApplyOptions& options_;

  // Copy on write: this points to the caller's gradients until one has to change, and then to `own_gradients_`.
  const Gradients* gradients_;
  Gradients own_gradients_;
};

}  // namespace tapeflow::train
