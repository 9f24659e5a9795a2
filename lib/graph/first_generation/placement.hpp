// Devices and colocation: `tf::device`, `tf::colocate_with` and `colocate_gradients_with_ops`.
//
// Every node runs on the CPU, so a placement changes nothing here. It is kept for the sake of exported graphs.
#pragma once

#include <string>
#include <unordered_map>

namespace tapeflow {

/// Where a node was asked to run.
struct Placement {
  static constexpr int kNoNode = -1;

  std::string device = {};
  int colocated_with = kNoNode;  // The index of a node whose device it shares.
};

/// The placement of a node that the graph adds by itself, for a variable or a captured tensor.
Placement placement_of_source(const Placement& in_force);

/// The placement that puts a new node beside the node at `index`, whose own placement is given.
Placement placement_beside(int index, const Placement& placement);

/// The placement of a node's copy in another graph: the original's, and where that says nothing, the one in force
/// there. `copies` gives the index of the copy of each node that has been copied so far.
Placement placement_of_copy(const Placement& original, const Placement& in_force,
                            const std::unordered_map<int, int>& copies);

}  // namespace tapeflow
