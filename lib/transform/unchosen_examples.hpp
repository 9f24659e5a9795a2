// Keeping the examples that a `where` or a `cond` did not choose out of the gradient of a `vmap`.
//
// For one example such a condition is one bool, and the sweep carries it back through every op (tape/mask.hpp). For a
// batch it is a vector, which the sweep carries only through elementwise ops. Behind any other op, an example's zero
// gradient could meet an infinite derivative and become NaN.
//
// So after the replay, each such op gets a *twin*: the same op on inputs that are masked for the examples that need it.
// Values come from the first op, and gradients go through the twin. A plan that takes no gradient drops the twins.
#pragma once

#include <functional>
#include <optional>
#include <set>

#include "lib/graph/replay.hpp"
#include "lib/trace/graph_function.hpp"
#include "lib/transform/batch.hpp"

namespace tapeflow {

/// A node as it was replayed on a batch.
struct ReplayedNode {
  int index;
  BatchedList inputs;
  BatchedList outputs;
  /// Runs the node again on other inputs.
  std::function<BatchedList(const BatchedList&, const Batch&)> run;
};

/// The twins that an inner `vmap` left in a function. An eager replay that no tape sees skips them, as a plan does.
class UnusedTwins {
 public:
  explicit UnusedTwins(const GraphFunction& function);

  /// Nothing if the node must run. The outputs of a twin are empty handles.
  std::optional<BatchedList> outputs_without_running(const NodeReplay& replay, const BatchedList& inputs) const;

 private:
  std::set<int> joins_;   // The nodes that give a value the gradient of its twin.
  std::set<int> unused_;  // The nodes whose results reach only twins.
};

/// Whether the function chooses by one bool, and a gradient could be taken of what the thread computes now.
bool may_leave_examples_unchosen(const GraphFunction& function);

/// The function's `results`, with gradients that go through the twins. `nodes` are in the order in which they ran.
BatchedList mask_unchosen_examples(const GraphFunction& function, const std::vector<ReplayedNode>& nodes,
                                   BatchedList results, const Batch& batch);

}  // namespace tapeflow
