// Ops that exist only for their gradient rules. Their outputs are their last inputs, and only the rules read the
// others. So a plan has no step for such an op, and computes nothing for its other inputs.
#pragma once

#include "lib/dispatch/op_access.hpp"

namespace tapeflow {

/// The `evaluate` function of such an op.
inline void forward_last_inputs(const Evaluation& evaluation) {
  const auto last_inputs = evaluation.inputs.last(evaluation.outputs.size());
  for (size_t i = 0; i < last_inputs.size(); ++i) evaluation.outputs[i] = *last_inputs[i];
}

inline bool forwards_last_inputs(const OpDef& op) { return behaviour(op).evaluate == forward_last_inputs; }

}  // namespace tapeflow
