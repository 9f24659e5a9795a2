// Feeds of a loop body that each iteration only picks a few elements from, as in `x(i, 1)`.
//
// The gradient of a slice is as large as the whole tensor, so summing one for each iteration would take quadratic time.
// Instead an iteration returns the gradients of the elements that it picked, with their positions in the flattened
// feed, and those of all iterations are scattered once. The positions are found by applying the same slicing ops to a
// tensor in which each element is its own position.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "lib/graph/replay.hpp"
#include "lib/trace/control/cotangent.hpp"
#include "lib/trace/graph_function.hpp"

namespace tapeflow {

struct PickedFeed {
  /// Returns nothing unless the body only picks from that feed, and the feed is large enough for that to pay. The feeds
  /// from `first_capture` on are the same in every iteration.
  static std::optional<PickedFeed> find(const GraphFunction& body, size_t first_capture, size_t feed,
                                        const Tensor& value);

  /// The gradient of the feed, from the picked elements' gradients and positions in tensors of one shape.
  Tensor scattered(const Tensor& gradients, const Tensor& picked_positions) const;

  size_t feed;
  Endpoint at;
  std::set<int> views = {};  // The nodes that slice the feed, or a view, alike in every iteration.
  std::set<int> picks = {};  // The nodes that slice one of those in a way that varies.
  Tensor positions = {};     // Of the feed's shape. They count from 1, since a slice may also give zeros.
};

/// Follows the picks of one feed through a replay of the body.
class PickedElements {
 public:
  explicit PickedElements(const PickedFeed& picked) : picked_(picked), positions_{{picked.at, picked.positions}} {}

  void observe(const NodeReplay& replay, const Tensors& outputs);

  /// The results of the picks, which the sweep takes as sources in place of the feed.
  const Tensors& slices() const { return slices_; }
  /// From the gradients of the slices, a vector of values with their positions as its indices.
  Cotangent gradient(std::span<const Gradient> gradients, std::span<const Support> supports) const;

 private:
  const PickedFeed& picked_;
  std::map<Endpoint, Tensor> positions_;  // Of the feed and its views.
  Tensors slices_;
  Tensors positions_of_slices_;
};

}  // namespace tapeflow
