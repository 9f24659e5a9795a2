// Finding the loops and branches that may take another path when they are run again.
//
// Two plans of one function may add the terms of a sum in different orders, so a backward pass that computes a value
// again may round it differently. That is harmless until the value steers a loop or a branch. The backward pass could
// then take other steps than the forward pass did, and would mix the values of two paths.
#pragma once

#include "lib/graph/control_function.hpp"
#include "lib/trace/graph_function.hpp"

namespace tapeflow {

/// What can change if a node is run again in another plan.
struct Rerun {
  Flags outputs_may_differ;
  /// Whether a count, a condition or a predicate in it may differ. Those inside a `recompute_grad` do not count, since
  /// the user has asked for that to be run again.
  bool path_may_differ = false;
};

Rerun rerun_of(const Node& node, const Flags& inputs_may_differ);

/// Whether the path of the function may differ, for some inputs that differ by rounding.
bool path_depends_on_rounding(const GraphFunction& function);

/// The count of a Loop or the predicate of a Branch, and null for any other node.
const Endpoint* steering_input(const Node& node);

}  // namespace tapeflow
