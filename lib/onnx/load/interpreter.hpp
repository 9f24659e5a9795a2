// Running a model: each node's translation calls ordinary ops, so tapes and traces see a model as any other code.
#pragma once

#include "lib/onnx/load/model.hpp"

namespace tapeflow::onnx {

/// One run of a model.
class Interpreter {
 public:
  /// There is a variable for each of the model's weights.
  Interpreter(const Model& model, const Variables& variables, bool training);

  /// Runs the model's graph, or one that is nested in it.
  Values run(const Graph& graph, const Values& inputs);

  bool training() const { return training_; }
  const Variables& variables() const { return variables_; }
  /// The variable whose value is in the slot. It is an empty handle if there is none, or if it is of the other kind.
  Variable variable_at(Slot slot, bool is_state) const;

 private:
  void run(const Node& node);
  Values translate(const Node& node, Values inputs);
  Values move_integers(const Node& node, Values inputs);

  const Model& model_;
  const Variables& variables_;
  bool training_;
  Values values_;  // By slot.
};

}  // namespace tapeflow::onnx
