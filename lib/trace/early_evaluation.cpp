#include "lib/trace/early_evaluation.hpp"

#include <algorithm>

#include "lib/dispatch/checked_call.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/plan/program.hpp"
#include "tapeflow/extend/execute.hpp"

namespace tapeflow {
namespace {

/// An output's values if they are the same in every run, and otherwise an empty handle.
Tensor static_values(const GraphImpl& graph, Endpoint at) {
  const NodeOutput& output = graph.output(at);
  if (output.role != Role::value) return {};
  if (output.known.defined()) return output.known;

  const Node& node = graph.node(at.node);
  if (node.op->name() == "Rank") return scalar(graph.output(node.inputs[0]).spec.shape.rank(), output.spec.dtype);
  return {};
}

/// Whether the shapes of a node's outputs can be found only by running it, as for a loop. That is done only if no input
/// is floating, since a trace must not be specialised to floating values.
bool must_run_for_shapes(const GraphImpl& graph, const Node& node) {
  if (behaviour(*node.op).evaluate == nullptr || node.has_effects) return false;
  const auto is_function = [](const Attr& attr) { return attr.kind() == AttrKind::function; };
  const auto has_gradients = [&](Endpoint at) { return is_differentiable(graph.output(at).spec.dtype); };
  return std::ranges::any_of(node.attrs, is_function) && std::ranges::none_of(node.inputs, has_gradients);
}

}  // namespace

EarlyEvaluation::EarlyEvaluation(const GraphImpl& graph, Endpoint goal, Need need) : graph_(graph), goal_(goal) {
  require(goal, need);
  // Inputs have lower indices, so the entries that this loop adds are still ahead of it.
  auto entry = needs_.end();
  while (entry != needs_.begin()) {
    --entry;
    require_inputs(graph.node(entry->first), entry->second);
  }
}

void EarlyEvaluation::require(Endpoint at, Need need) {
  const NodeOutput& output = graph_.output(at);
  if (Tensor values = static_values(graph_, at); values.defined()) {
    results_[at] = std::move(values);
    return;
  }
  if (need == Need::shape && output.spec.shape.is_fully_defined()) return;

  const Node& node = graph_.node(at.node);
  if (must_run_for_shapes(graph_, node)) need = Need::values;
  if (need == Need::values && (node.has_effects || output.role != Role::value)) is_possible_ = false;
  Need& noted = needs_.try_emplace(at.node, need).first->second;
  noted = std::max(noted, need);
}

void EarlyEvaluation::require_inputs(const Node& node, Need need) {
  const bool reads_all_values = need == Need::values && !node.op->has(Trait::shape_only);
  for (int input = 0; input < std::ssize(node.inputs); ++input) {
    const bool reads_values = reads_all_values || std::ranges::count(node.shaping_inputs, input) > 0;
    require(node.inputs[input], reads_values ? Need::values : Need::shape);
  }
}

std::vector<EarlyEvaluation::NeededFeed> EarlyEvaluation::needed_feeds() const {
  std::vector<NeededFeed> feeds;
  for (const auto& [index, need] : needs_) {
    if (graph_.node(index).op == &kPlaceholder) feeds.push_back({.at = {index, 0}, .need = need});
  }
  return feeds;
}

void EarlyEvaluation::feed_shape(Endpoint at, const Shape& shape) {
  results_[at] = program_value(graph_.output(at).spec.dtype, shape);
}

Tensor EarlyEvaluation::run() {
  for (const auto& [index, need] : needs_) {
    if (graph_.node(index).op != &kPlaceholder && !run_node(index, need)) return {};
  }
  return tensor_at(goal_);
}

Tensor EarlyEvaluation::tensor_at(Endpoint at) const {
  if (const auto found = results_.find(at); found != results_.end()) return found->second;
  const NodeOutput& output = graph_.output(at);
  return program_value(output.spec.dtype, output.spec.shape,
                       output.role == Role::value ? Role::value : Role::reference);
}

/// Returns false if the shape of an output stays unknown.
bool EarlyEvaluation::run_node(int index, Need need) {
  const Node& node = graph_.node(index);
  const OriginScope in_node = OriginScope::in_node(node.origin.get());
  Tensors tensors;
  for (const Endpoint at : node.inputs) tensors.push_back(tensor_at(at));
  const std::vector<Input> inputs = inputs_of(tensors);
  const CheckedCall checked(*node.op, inputs, node.attrs);

  Tensors outputs(node.outputs.size());
  if (need == Need::values) {
    checked.run(outputs);
  } else {
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Shape shape = merge_shapes(checked.outputs[i].shape, node.outputs[i].spec.shape);
      if (!shape.is_fully_defined()) return false;
      outputs[i] = program_value(checked.outputs[i].dtype, shape);
    }
  }
  for (int i = 0; i < std::ssize(outputs); ++i) results_.try_emplace({index, i}, outputs[i]);
  return true;
}

}  // namespace tapeflow
