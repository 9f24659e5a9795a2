// One trace of a `tf::Function`: the conditions under which a call may reuse it, and how it is replayed op by op.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "lib/core/tracking/handle_watch.hpp"
#include "lib/trace/captured_pointers.hpp"
#include "lib/trace/control/branch/taped_function.hpp"
#include "lib/trace/graph_function.hpp"

namespace tapeflow {

/// Below, `arguments` are the tensors among the arguments of a call whose cache key is that of the trace.
struct CachedTrace {
  const TraceGraph& graph() const { return traced.function->graph(); }

  /// Whether tracing the C++ code again would give the same graph, as far as the library can tell.
  bool is_valid_for(std::span<const Tensor> arguments) const;

  /// Whether a tape, another recorder or an effect log must see the ops of an eager call. If not, the call simply runs
  /// the plan.
  bool is_observed(std::span<const Tensor> arguments) const;

  /// Runs an observed call: as plans if only tapes observe it, and otherwise op by op.
  Tensors run_observed(std::span<const Tensor> arguments) const;

  /// Runs the nodes as ordinary ops, or adds them to the current graph.
  Tensors replay(std::span<const Tensor> arguments) const;

  TraceResult traced;
  std::shared_ptr<const void> returned;  // What the C++ code returned. A call returns a copy with other tensors in it.
  std::vector<int64_t> returned_words;   // Everything about `returned` but its tensors, for comparing two traces.
  // Which of the traced arguments were the same tensor, if the graph depends on that.
  pool::Vector<int64_t> alias_pattern;
  HandleWatch captures;
  CapturedPointers pointers;
  uint64_t function_id = 0;  // A tensor id from when the Function was made. Ids increase, so it serves as a timestamp.
  mutable LruCache<TapedFunction> taped;  // By which of the embedded tensors are tracked.
};

}  // namespace tapeflow
