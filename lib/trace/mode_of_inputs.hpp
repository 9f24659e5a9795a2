// Choosing between eager mode and a graph for a traced function, a branch or a loop, by the rule for a single op.
#pragma once

#include <memory>
#include <span>

#include "lib/dispatch/context.hpp"

namespace tapeflow {

/// The graph that would get an op on these tensors: the current one, or else that of a symbolic input. Null if the op
/// would run eagerly.
std::shared_ptr<Tracer> graph_for_inputs(std::span<const Tensor> inputs);

/// Sends the thread's ops to `graph_for_inputs(inputs)` until the scope ends. If that takes the thread out of eager
/// mode, the tapes that were opened eagerly still see the ops, as they would see a single op on a symbolic input.
class ModeOfInputs {
 public:
  explicit ModeOfInputs(std::span<const Tensor> inputs);
  ModeOfInputs(const ModeOfInputs&) = delete;
  ~ModeOfInputs();

 private:
  bool was_eager_ = this_context.tracer == nullptr;
  ModeScope mode_;
  std::shared_ptr<Recorder> relay_;
};

}  // namespace tapeflow
