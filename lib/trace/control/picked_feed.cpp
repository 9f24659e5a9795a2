#include "lib/trace/control/picked_feed.hpp"

#include <algorithm>

#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

// Below this size, adding to the whole gradient costs no more than keeping a few elements and their positions.
constexpr int64_t kLeastElements = 256;
// Keeping and scattering an element costs about this many times as much as adding one.
constexpr int64_t kScatterCost = 4;

/// Whether the node may gather rows. Their gradient must stay sparse, and takes linear time as it is.
bool may_gather_rows(const GraphImpl& graph, const Node& node) {
  const Shape& table = graph.output(node.inputs[0]).spec.shape;
  if (node.op != &patterns::gather || !table.is_fully_defined()) return false;
  const Tensor& axis = graph.output(node.inputs[2]).known;
  return !axis.defined() || axis.item<int64_t>() % table.rank() == 0;
}

bool is_worth_picking(const GraphImpl& graph, const PickedFeed& picked) {
  if (picked.picks.empty()) return false;
  const Shape& whole = graph.output(picked.at).spec.shape;
  if (!whole.is_fully_defined()) return true;

  int64_t picked_elements = 0;
  for (const int pick : picked.picks) {
    const Shape& slice = graph.output({pick, 0}).spec.shape;
    if (slice.is_fully_defined()) picked_elements += slice.num_elements();
  }
  return whole.num_elements() >= std::max(kLeastElements, picked_elements * kScatterCost);
}

/// Fills in the views and the picks. Returns false if a gradient could reach the feed in any other way.
bool find_slicing_nodes(const GraphFunction& body, size_t first_capture, PickedFeed& picked) {
  const GraphImpl& graph = body.graph();
  const GraphCut& cut = body.cut();
  std::set<int> varying;
  for (size_t feed = 0; feed < first_capture; ++feed) varying.insert(cut.feeds[feed].node);
  const auto varies = [&](Endpoint at) { return varying.contains(at.node); };
  const auto is_view = [&](Endpoint at) { return at == picked.at || picked.views.contains(at.node); };

  for (const int index : needed_nodes(graph, cut)) {
    const Node& node = graph.node(index);
    if (node.has_effects || std::ranges::any_of(node.inputs, varies)) varying.insert(index);
    const bool passes_no_gradient = node.op->has(Trait::shape_only) || node.op->has(Trait::no_derivative);
    if (std::ranges::none_of(node.inputs, is_view) || passes_no_gradient) continue;
    if (!node.op->has(Trait::selects) || (node.inputs[0] == picked.at && may_gather_rows(graph, node))) return false;
    if (varying.contains(index)) {
      picked.picks.insert(index);
    } else {
      picked.views.insert(index);
    }
  }
  return std::ranges::none_of(cut.fetches, is_view);
}

}  // namespace

std::optional<PickedFeed> PickedFeed::find(const GraphFunction& body, size_t first_capture, size_t feed,
                                           const Tensor& value) {
  PickedFeed picked{.feed = feed, .at = body.cut().feeds[feed]};
  if (!find_slicing_nodes(body, first_capture, picked) || !is_worth_picking(body.graph(), picked)) return std::nullopt;

  const Tensor dims = dims_of(value);
  const Tensor numbers = range(scalar(1, int64), reduce_prod(dims) + 1);
  picked.positions = with_known_shape(reshape(numbers, dims), value.shape());
  return picked;
}

Tensor PickedFeed::scattered(const Tensor& gradients, const Tensor& picked_positions) const {
  const Tensor dims = dims_of(positions);
  const Tensor places = reshape(picked_positions, -1) - 1;  // Padding gets -1, which the sum ignores.
  const Tensor flat = unsorted_segment_sum(reshape(gradients, -1), places, reduce_prod(dims));
  return with_known_shape(reshape(flat, dims), positions.shape());
}

void PickedElements::observe(const NodeReplay& replay, const Tensors& outputs) {
  const bool is_pick = picked_.picks.contains(replay.index);
  if (!is_pick && !picked_.views.contains(replay.index)) return;

  Tensors inputs = replay.inputs;
  inputs[0] = positions_.at(replay.node.inputs[0]);
  const Tensor positions = execute(*replay.node.op, inputs_of(inputs), replay.node.attrs);
  if (is_pick) {
    slices_.push_back(outputs[0]);
    positions_of_slices_.push_back(positions);
  } else {
    positions_[{replay.index, 0}] = positions;
  }
}

Cotangent PickedElements::gradient(std::span<const Gradient> gradients, std::span<const Support> supports) const {
  Tensors values;
  Tensors positions;
  Support any;
  for (size_t i = 0; i < slices_.size(); ++i) {
    if (!gradients[i].connected()) continue;
    const Mask live = supports[i].mask.uniform_bound();
    any.mask = values.empty() ? live : union_of(any.mask, live);
    any.connected = values.empty() ? supports[i].connected : union_of(any.connected, supports[i].connected);
    values.push_back(reshape(gradients[i].dense(), -1));
    positions.push_back(reshape(positions_of_slices_[i], -1));
  }
  if (values.empty()) return {};

  Cotangent elements = Cotangent::from(concat(values, 0), any);
  elements.indices = concat(positions, 0);
  return elements;
}

}  // namespace tapeflow
