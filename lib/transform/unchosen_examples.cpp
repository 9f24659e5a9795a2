#include "lib/transform/unchosen_examples.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "lib/dispatch/context.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/transform/batched_control.hpp"
#include "tape/mask.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

// Only this file makes such a node, so the op cannot be run by name.
constexpr OpDef kWithGradientOf = OpDef("WithGradientOf")
                                      .input("value", "T")
                                      .input("twin", "T")
                                      .output("output", "T")
                                      .type("T", kFloating)
                                      .trait(Trait::aliases_input)
                                      .trait(Trait::elementwise)
                                      .trait(Trait::maps_leading_axes)
                                      .shape(like_first_input)
                                      .gradient(1, kNothing, [](const Backward& b) { return b.take_upstream(); })
                                      .decomposition([](const FusedCall& call) { return Tensors{call.input(0)}; });

/// Gives `value`, and passes its gradient to `twin`.
Tensor with_gradient_of(const Tensor& value, const Tensor& twin) {
  return execute(kWithGradientOf, {stop_gradient(value), twin});
}

/// Gives `x`, and passes its gradient on only where `flags` is true.
Tensor with_gradient_where(const Tensor& flags, const Tensor& x) {
  return with_known_shape(where(flags, x, stop_gradient(x)), x.shape());
}

bool can_have_gradient(const Batched& value) {
  return value.tensor.defined() && impl(value.tensor).role == Role::value && is_differentiable(value.tensor.dtype());
}

const Branch* branch_with_predicate(const Node& node) {
  const auto* branch = dynamic_cast<const Branch*>(control_of(node.attrs));
  return branch != nullptr && branch->has_predicate() ? branch : nullptr;
}

/// Whether the node's first input is one bool, which chooses among its other inputs.
bool chooses_by_one_bool(const GraphImpl& graph, const Node& node) {
  if (node.op == &patterns::select) return graph.output(node.inputs[0]).spec.shape.rank() == 0;
  return branch_with_predicate(node) != nullptr;
}

/// Whether the node may take or give the stack of a loop whose examples differ in their iterations. Such a stack is as
/// long as the longest example needs, so replacing examples would change its shape.
bool may_have_padded_stacks(const GraphImpl& graph, const ReplayedNode& replayed) {
  const Node& node = graph.node(replayed.index);
  const Control* control = control_of(node.attrs);
  if (control == nullptr) return false;
  const auto* loop = dynamic_cast<const Loop*>(control);
  const bool is_uneven =
      loop != nullptr && (loop->form().condition != nullptr || replayed.inputs[Loop::kCountInput].is_batched);
  const auto has_loop = [](const FunctionPointer& function) { return any_node(*function, is_loop); };
  if (!is_uneven && std::ranges::none_of(control->functions(), has_loop)) return false;

  const auto has_open_shape = [&](const Batched& value, Endpoint at) {
    return value.is_batched && can_have_gradient(value) && !graph.output(at).spec.shape.is_fully_defined();
  };
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    if (has_open_shape(replayed.inputs[input], node.inputs[input])) return true;
  }
  for (int output = 0; output < std::ssize(node.outputs); ++output) {
    if (has_open_shape(replayed.outputs[output], {replayed.index, output})) return true;
  }
  return false;
}

/// Finds the examples for which a gradient reaches each node, as masks whose flags are a vector or a scalar.
class ChosenExamples {
 public:
  ChosenExamples(const GraphFunction& function, const std::vector<ReplayedNode>& nodes, const Batch& batch)
      : graph_(function.graph()), batch_(batch) {
    for (const Endpoint result : function.cut().fetches) of_nodes_[result.node] = Mask();
    for (size_t remaining = nodes.size(); remaining > 0; --remaining) pass_back(nodes[remaining - 1]);
  }

  /// Nothing if no gradient passes through the node.
  std::optional<Mask> of(const ReplayedNode& replayed) const {
    const Node& node = graph_.node(replayed.index);
    const bool passes_gradients = node.op->has_gradient() && !node.hidden;
    if (!passes_gradients || !of_nodes_.contains(replayed.index)) return std::nullopt;
    return of_nodes_.at(replayed.index);
  }

 private:
  void pass_back(const ReplayedNode& replayed) {
    const std::optional<Mask> chosen = of(replayed);
    if (!chosen) return;
    const Node& node = graph_.node(replayed.index);
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      if (!can_have_gradient(replayed.inputs[input])) continue;
      const Mask of_input = intersection_of(*chosen, choosing(replayed, input));
      const auto [entry, is_first] = of_nodes_.try_emplace(node.inputs[input].node, of_input);
      if (!is_first) entry->second = union_of(entry->second, of_input);
    }
  }

  /// The examples for which the node uses an input.
  Mask choosing(const ReplayedNode& replayed, int input) const {
    const Node& node = graph_.node(replayed.index);
    if (!chooses_by_one_bool(graph_, node)) return {};
    const Batched& condition = replayed.inputs[0];
    const Branch* branch = branch_with_predicate(node);
    if (branch == nullptr) return {condition.tensor, /*inside=*/input == 1};

    const bool if_true = std::ranges::count(branch->arms()[0].inputs, input) > 0;
    const bool if_false = std::ranges::count(branch->arms()[1].inputs, input) > 0;
    if (if_true == if_false) return {};
    return {condition.is_batched ? as_flag_for_each_example(condition.tensor, batch_) : reduce_any(condition.tensor),
            /*inside=*/if_true};
  }

  const GraphImpl& graph_;
  const Batch& batch_;
  std::map<int, Mask> of_nodes_;
};

/// Goes through the nodes in order, and gives a twin to each that needs one or that follows one.
class TwinWriter {
 public:
  TwinWriter(const GraphImpl& graph, const Batch& batch) : graph_(graph), batch_(batch) {}

  void visit(const ReplayedNode& replayed, const Mask& chosen) {
    const Node& node = graph_.node(replayed.index);
    if (node.changes_state() || std::ranges::none_of(replayed.inputs, can_have_gradient)) return;
    const bool follows_twin = std::ranges::any_of(node.inputs, [&](Endpoint at) { return replaced_.contains(at); });
    const bool loses_mask = !chosen.is_uniform() && !node.op->has(Trait::elementwise);
    if (!follows_twin && !loses_mask) return;

    const OriginScope in_node = OriginScope::in_node(node.origin.get());
    const BatchedList twins = twins_of(replayed, chosen, loses_mask);
    for (int output = 0; output < std::ssize(twins); ++output) {
      const Batched& value = replayed.outputs[output];
      if (!can_have_gradient(value)) continue;
      replaced_[{replayed.index, output}] = with_gradient_of(value.tensor, twins[output].tensor);
    }
  }

  Batched value_at(Endpoint at, const Batched& replayed) const {
    return replaced_.contains(at) ? Batched{.tensor = replaced_.at(at), .is_batched = replayed.is_batched} : replayed;
  }

 private:
  struct MaskedInput {
    Mask chosen;
    bool has_stand_ins;
    Tensor tensor;
  };

  BatchedList twins_of(const ReplayedNode& replayed, const Mask& chosen, bool loses_mask) {
    // What all examples share needs only a mask of one bool, and the sweep carries that back by itself.
    if (std::ranges::none_of(replayed.outputs, &Batched::is_batched)) return unless_none(chosen, replayed.outputs);

    const Node& node = graph_.node(replayed.index);
    BatchedList inputs;
    for (size_t i = 0; i < node.inputs.size(); ++i) inputs.push_back(value_at(node.inputs[i], replayed.inputs[i]));
    if (!loses_mask) return replayed.run(inputs, batch_);

    // The gradient of a shared input is a sum over the examples, so a mask on it would come too late.
    const auto is_weight = [](const Batched& input) { return !input.is_batched && can_have_gradient(input); };
    const auto is_data = [](const Batched& input) { return input.is_batched && can_have_gradient(input); };
    const bool has_weights = std::ranges::any_of(inputs, is_weight);
    const bool needs_stand_ins =
        has_weights && std::ranges::any_of(inputs, is_data) && !may_have_padded_stacks(graph_, replayed);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const bool must_change = needs_stand_ins ? inputs[i].is_batched : is_data(inputs[i]);
      if (!must_change) continue;
      inputs[i] = {.tensor = masked(node.inputs[i], inputs[i], chosen, needs_stand_ins), .is_batched = true};
    }
    const BatchedList twins = replayed.run(inputs, batch_.restricted_to(chosen.true_inside()));
    return has_weights ? unless_none(chosen, twins) : twins;
  }

  /// The same values, which pass no gradient on if no example is chosen.
  static BatchedList unless_none(const Mask& chosen, BatchedList values) {
    if (chosen.is_uniform()) return values;
    const Tensor any_is_chosen = reduce_any(chosen.true_inside());
    for (Batched& value : values) {
      if (can_have_gradient(value)) value.tensor = with_gradient_where(any_is_chosen, value.tensor);
    }
    return values;
  }

  /// Ops on one input share its masked form, since otherwise each of many slices would cost a pass over the whole.
  Tensor masked(Endpoint at, const Batched& input, const Mask& chosen, bool has_stand_ins) {
    std::vector<MaskedInput>& known = masked_[at];
    for (const MaskedInput& form : known) {
      if (form.chosen.is_same_as(chosen) && form.has_stand_ins == has_stand_ins) return form.tensor;
    }
    const Tensor flags = chosen.true_inside();
    const Tensor others = has_stand_ins ? gather(input.tensor, stand_in_positions(flags)) : input.tensor;
    const Tensor tensor = select_examples(flags, input.tensor, stop_gradient(others));
    return known.emplace_back(MaskedInput{.chosen = chosen, .has_stand_ins = has_stand_ins, .tensor = tensor}).tensor;
  }

  /// The position of a chosen example, once for each example. Unlike `with_stand_ins`, this may meet an empty batch.
  Tensor stand_in_positions(const Tensor& flags) const {
    const Tensor last_chosen = reduce_max(where(flags, range(batch_.size()), 0));
    return batch_.stacked({.tensor = last_chosen});
  }

  const GraphImpl& graph_;
  const Batch& batch_;
  std::map<Endpoint, Tensor> replaced_;
  std::map<Endpoint, std::vector<MaskedInput>> masked_;
};

bool may_take_gradient() { return this_context.recorders != nullptr || current_graph() != nullptr; }

}  // namespace

UnusedTwins::UnusedTwins(const GraphFunction& function) {
  if (may_take_gradient()) return;
  const GraphImpl& graph = function.graph();
  const std::vector<int> nodes = needed_nodes(graph, function.cut());
  for (const int index : nodes) {
    if (graph.node(index).op == &kWithGradientOf) joins_.insert(index);
  }
  if (joins_.empty()) return;

  std::set<int> for_values(function.cut().targets.begin(), function.cut().targets.end());
  std::set<int> for_twins;
  for (const Endpoint result : function.cut().fetches) for_values.insert(result.node);
  for (auto index = nodes.rbegin(); index != nodes.rend(); ++index) {
    const Node& node = graph.node(*index);
    const bool is_unused = for_twins.contains(*index) && !for_values.contains(*index) && !node.has_effects;
    if (is_unused) unused_.insert(*index);
    for_values.insert(node.control_inputs.begin(), node.control_inputs.end());
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      const bool is_twin = joins_.contains(*index) && input == 1;
      (is_unused || is_twin ? for_twins : for_values).insert(node.inputs[input].node);
    }
  }
}

std::optional<BatchedList> UnusedTwins::outputs_without_running(const NodeReplay& replay,
                                                                const BatchedList& inputs) const {
  if (unused_.contains(replay.index)) return BatchedList(replay.node.outputs.size());
  if (joins_.contains(replay.index)) return BatchedList{inputs[0]};
  return std::nullopt;
}

bool may_leave_examples_unchosen(const GraphFunction& function) {
  if (!may_take_gradient()) return false;
  const GraphImpl& graph = function.graph();
  const auto chooses = [&](int index) { return chooses_by_one_bool(graph, graph.node(index)); };
  return std::ranges::any_of(needed_nodes(graph, function.cut()), chooses) && !has_ordered_effects(function);
}

BatchedList mask_unchosen_examples(const GraphFunction& function, const std::vector<ReplayedNode>& nodes,
                                   BatchedList results, const Batch& batch) {
  const ChosenExamples examples(function, nodes, batch);
  TwinWriter writer(function.graph(), batch);
  for (const ReplayedNode& replayed : nodes) {
    if (const std::optional<Mask> chosen = examples.of(replayed)) writer.visit(replayed, *chosen);
  }
  for (size_t i = 0; i < results.size(); ++i) results[i] = writer.value_at(function.cut().fetches[i], results[i]);
  return results;
}

}  // namespace tapeflow
