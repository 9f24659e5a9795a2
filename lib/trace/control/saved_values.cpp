#include "lib/trace/control/saved_values.hpp"

#include <algorithm>

#include "kernels/elementwise/loop.hpp"
#include "lib/dispatch/forwarding.hpp"
#include "lib/graph/liveness.hpp"
#include "lib/trace/control/control.hpp"
#include "lib/trace/control/rounding.hpp"

namespace tapeflow {
namespace {

// An elementwise op that costs at most this much for an element is computed again as fast as its result is loaded.
constexpr int kMostCostToRecompute = 1;

using EndpointSet = std::set<Endpoint>;

bool any_in(const EndpointSet& set, const std::vector<Endpoint>& endpoints) {
  return std::ranges::any_of(endpoints, [&](Endpoint at) { return set.contains(at); });
}

std::vector<Endpoint> outputs_of(const GraphImpl& graph, int node) {
  std::vector<Endpoint> outputs;
  for (int output = 0; output < std::ssize(graph.node(node).outputs); ++output) outputs.push_back({node, output});
  return outputs;
}

// Whether a node is cheaper to run again than to save. CustomGradient is free to run, but is excluded: at higher orders
// each copy would get a part of the upstream gradient, and the user's backward function need not be additive.
bool is_cheap(const Node& node) {
  const OpDef& op = *node.op;
  if (is_elementwise(op)) return behaviour(op).loops().cost <= kMostCostToRecompute;
  return node.inputs.empty() || op.has(Trait::aliases_input) || op.has(Trait::shape_only) || op.has(Trait::selects);
}

class SavedValueChooser {
 public:
  SavedValueChooser(const GraphImpl& graph, const GraphCut& cut) : graph_(graph), nodes_(needed_nodes(graph, cut)) {
    const EndpointSet active = differentiable_from(graph, cut, Flags(cut.feeds.size(), true));
    for (const int index : nodes_) {
      if (any_in(active, outputs_of(graph, index))) note_reads_of_rules(index, active);
    }
  }

  /// Picks each node that `may_save` allows and whose result a rule reads, unless cheap ops can make that result from
  /// what is at hand: the feeds, the saved values, and the outputs of nodes for which `is_free` holds.
  template <class MaySave, class IsFree>
  void pick_costly(const MaySave& may_save, const IsFree& is_free) {
    EndpointSet missing;
    for (const int index : nodes_) {
      const Node& node = graph_.node(index);
      if (node.has_effects || is_free(index) || (is_cheap(node) && !any_in(missing, node.inputs))) continue;
      const std::vector<Endpoint> outputs = outputs_of(graph_, index);
      if (any_in(read_, outputs) && may_save(index)) {
        picked_.insert(index);
      } else {
        missing.insert(outputs.begin(), outputs.end());
      }
    }
  }

  /// Picks what the backward pass needs in order to take the path of the forward pass. Call it after `pick_costly`,
  /// since a saved value cannot differ.
  void pick_decisions() {
    EndpointSet steering;
    for (const int index : nodes_) {
      for (const Endpoint at : steering_inputs(graph_.node(index))) steering.insert(at);
    }
    if (steering.empty()) return;

    EndpointSet may_differ;
    for (const int index : nodes_) {
      if (picked_.contains(index)) continue;
      const Node& node = graph_.node(index);
      Flags inputs;
      for (const Endpoint at : node.inputs) inputs.push_back(may_differ.contains(at));
      const Rerun rerun = rerun_of(node, inputs);
      const std::vector<Endpoint> differing = selected(outputs_of(graph_, index), rerun.outputs_may_differ);
      if (rerun.path_may_differ || any_in(steering, differing)) {
        picked_.insert(index);
      } else {
        may_differ.insert(differing.begin(), differing.end());
      }
    }
  }

  /// Walks from the values that the backward pass recomputes back to their inputs, and returns the outputs that must be
  /// saved.
  std::vector<Endpoint> finish() {
    EndpointSet saved;
    for (auto index = nodes_.rbegin(); index != nodes_.rend(); ++index) {
      const Node& node = graph_.node(*index);
      const std::vector<Endpoint> outputs = outputs_of(graph_, *index);
      if (!any_in(needed_, outputs)) continue;
      if (!node.has_effects && !picked_.contains(*index)) {
        needed_.insert(node.inputs.begin(), node.inputs.end());
      } else if (!node.has_effects && control_function_of(node.attrs) != nullptr) {
        // If no gradient passes through a loop, only its results are needed, and not what it saves in its turn.
        for (const Endpoint at : outputs) {
          if (needed_.contains(at)) saved.insert(at);
        }
      } else if (node.outputs[0].role == Role::value) {
        saved.insert(outputs.begin(), outputs.end());
      }
    }
    return {saved.begin(), saved.end()};
  }

  bool is_needed(Endpoint at) const { return needed_.contains(at); }

 private:
  void note_reads_of_rules(int index, const EndpointSet& active) {
    const Node& node = graph_.node(index);
    Reads reads = kNothing;
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      if (active.contains(node.inputs[input])) reads = reads | reads_of(*node.op, input);
    }
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      note_use(node.inputs[input], includes(reads, reads_input(input)));
    }
    for (const Endpoint output : outputs_of(graph_, index)) note_use(output, includes(reads, kOutputs));
  }

  // A rule may read any integer tensor without declaring it, and the shape of any tensor.
  void note_use(Endpoint at, bool is_declared) {
    const TensorSpec& spec = graph_.output(at).spec;
    const bool is_read = is_declared || !is_differentiable(spec.dtype);
    if (is_read) read_.insert(at);
    if (is_read || !spec.shape.is_fully_defined()) needed_.insert(at);
  }

  const GraphImpl& graph_;
  std::vector<int> nodes_;
  EndpointSet read_;    // By gradient rules.
  EndpointSet needed_;  // By the backward pass, if only for a shape or to compute another value.
  std::set<int> picked_;
};

/// What may differ between the iterations of a loop.
struct VaryingValues {
  VaryingValues(const GraphImpl& graph, const GraphCut& cut, const LoopFeeds& feeds) {
    for (size_t i = 0; i < feeds.num_carries + feeds.num_slices; ++i) {
      const Endpoint at = cut.feeds[i];
      values.insert(at);
      const bool may_change = i < feeds.num_carries && feeds.carries_change_shape;
      if (may_change && !graph.output(at).spec.shape.is_fully_defined()) shapes.insert(at);
    }
    for (const int index : needed_nodes(graph, cut)) add_node(graph, index);
  }

  void add_node(const GraphImpl& graph, int index) {
    const Node& node = graph.node(index);
    const EndpointSet& relevant = node.op->has(Trait::shape_only) ? shapes : values;
    if (!node.has_effects && !any_in(relevant, node.inputs)) return;

    // An op without a kernel may give any shape that its shape rule leaves open.
    const auto varies = [&](int input) { return values.contains(node.inputs[input]); };
    const bool may_change = any_in(shapes, node.inputs) || std::ranges::any_of(node.shaping_inputs, varies) ||
                            (behaviour(*node.op).evaluate != nullptr && !forwards_last_inputs(*node.op));
    for (const Endpoint at : outputs_of(graph, index)) {
      values.insert(at);
      if (may_change && !graph.output(at).spec.shape.is_fully_defined()) shapes.insert(at);
    }
  }

  EndpointSet values;
  EndpointSet shapes;
};

}  // namespace

std::vector<Endpoint> values_to_save(const GraphImpl& graph, const GraphCut& cut, Saving saving) {
  SavedValueChooser chooser(graph, cut);
  if (saving == Saving::costly_too) chooser.pick_costly([](int) { return true; }, [](int) { return false; });
  if (saving != Saving::effects_only) chooser.pick_decisions();
  return chooser.finish();
}

LoopValuesToSave loop_values_to_save(const GraphImpl& graph, const GraphCut& cut, const LoopFeeds& feeds) {
  const VaryingValues varying(graph, cut, feeds);
  const auto may_save = [&](int index) {
    // Saving what an inner loop saves would multiply the memory by its length.
    if (control_function_of(graph.node(index).attrs) != nullptr) return false;
    return std::ranges::all_of(outputs_of(graph, index), [&](Endpoint at) {
      return !varying.shapes.contains(at) && graph.output(at).spec.shape.rank() <= kHighestRankToStack;
    });
  };
  const auto is_invariant = [&](int index) { return !varying.values.contains({index, 0}); };

  SavedValueChooser chooser(graph, cut);
  chooser.pick_costly(may_save, is_invariant);
  chooser.pick_decisions();
  const std::vector<Endpoint> outputs = chooser.finish();

  LoopValuesToSave to_save{.values = {}, .changing_shape = varying.shapes};
  for (const Endpoint carry : std::span(cut.feeds).first(feeds.num_carries)) {
    if (chooser.is_needed(carry) || !graph.output(carry).spec.shape.is_fully_defined()) to_save.values.push_back(carry);
  }
  to_save.values.insert(to_save.values.end(), outputs.begin(), outputs.end());
  return to_save;
}

}  // namespace tapeflow
