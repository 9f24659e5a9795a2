// Choosing the values of a traced function that its forward pass saves for its backward pass.
//
// The backward pass computes every other value again. It cannot repeat a stateful op, so it needs the results of those
// whatever they cost. It must also take the path that the forward pass took, so it needs the decisions that rounding
// could change (rounding.hpp). Apart from these two, saving is a trade of memory for time.
#pragma once

#include <set>
#include <vector>

#include "lib/graph/control_function.hpp"
#include "lib/graph/replay.hpp"

namespace tapeflow {

enum class Saving {
  effects_only,   // The results of stateful ops that the backward pass needs.
  decisions_too,  // Also the predicates that rounding could change, and the loops and branches that contain any.
  costly_too,     // Also the results that gradient rules read, unless cheap ops can make them again.
};

/// The outputs to save, in order. A node has all its outputs saved or none, unless it is a loop or a branch.
std::vector<Endpoint> values_to_save(const GraphImpl& graph, const GraphCut& cut, Saving saving);

/// A loop stacks what it saves, and outer loops and `vmap` add further axes to that stack.
inline constexpr int kHighestRankToStack = Shape::kMaxRank - 3;

/// The feeds of a loop's body are its carries, then its slices, then the captures, which every iteration shares.
struct LoopFeeds {
  size_t num_carries;
  size_t num_slices;
  bool carries_change_shape;
};

struct LoopValuesToSave {
  std::vector<Endpoint> values;       // The carries that the backward pass needs, and then outputs of nodes.
  std::set<Endpoint> changing_shape;  // The values of the body whose shapes may differ between iterations.
};

LoopValuesToSave loop_values_to_save(const GraphImpl& graph, const GraphCut& cut, const LoopFeeds& feeds);

}  // namespace tapeflow
