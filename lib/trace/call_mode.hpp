// The mode in which a function, a branch or a loop is called.
#pragma once

#include <memory>
#include <span>

#include "lib/dispatch/context.hpp"

namespace tapeflow {

/// The graph to which an op on these tensors would be added, or null.
std::shared_ptr<Tracer> graph_for_call(std::span<const Tensor> inputs);

/// Enters that graph for a call of many ops. Tapes that were opened eagerly see them, as they would see a single op.
class CallMode {
 public:
  explicit CallMode(std::span<const Tensor> inputs);
  CallMode(const CallMode&) = delete;
  ~CallMode();

 private:
  bool was_eager_ = this_context.tracer == nullptr;
  ModeScope mode_;
  std::shared_ptr<Recorder> relay_;
};

}  // namespace tapeflow
