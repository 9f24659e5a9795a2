// The second half of a step: from gradients to changed variables, in any mode.
#pragma once

#include "lib/optimize/optimizer_state.hpp"

namespace tapeflow::train {

class detail::OptimizerStep {
 public:
  OptimizerStep(const Optimizer& optimizer, const Gradients& gradients, const Variables& variables,
                const ApplyOptions& options);

  /// Gives a node only in a Graph.
  Operation take();

 private:
  void replace_gradients(Gradients gradients);
  void drop_gradients(const std::vector<size_t>& positions);
  /// Drops those of frozen variables, sums them over replicas, transforms them, and gives sparse ones distinct rows
  /// that exist.
  void settle_gradients();
  void recover_conditions();
  void transform_gradients();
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
};

}  // namespace tapeflow::train
