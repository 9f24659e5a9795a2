// Reading variables once, before a loop or a branch, instead of inside it. That leaves most bodies free of stateful
// ops, so they run on bound memory, their gradients need no saved reads, and an unused one is not run at all.
#pragma once

#include <map>
#include <vector>

#include "lib/trace/graph_function.hpp"

namespace tapeflow {

class HoistedReads {
 public:
  /// Reads, in the current mode, each variable that the bodies read and that none of them may assign.
  explicit HoistedReads(const std::vector<TraceResult>& bodies);

  /// Replays one of the bodies with those values in place of its reads. `run_node` runs all its other nodes.
  Tensors replay(const TraceResult& body, const Tensors& arguments,
                 const NodeRunner& run_node = &NodeReplay::run_op) const;
  /// The trace of such a replay. Only the dtypes and shapes of `arguments` are used.
  TraceResult retrace(const TraceResult& body, const Tensors& arguments) const;

 private:
  std::map<uint64_t, Tensor> values_;  // By the id of the variable's concrete handle.
};

}  // namespace tapeflow
