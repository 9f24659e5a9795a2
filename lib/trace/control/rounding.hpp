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
  bool path_may_differ = false;  // Whether a count, a condition or a predicate in it may differ.
};

Rerun rerun_of(const Node& node, const Flags& inputs_may_differ);

/// Whether the path of the function may differ, even for the same inputs.
bool path_depends_on_own_rounding(const GraphFunction& function);

/// The inputs that must be the same in the backward pass: the count of a Loop, the predicate of a Branch, or all those
/// of a call whose path depends on them.
std::vector<Endpoint> steering_inputs(const Node& node);

}  // namespace tapeflow
