#include "lib/solvers/ode/switches.hpp"

#include <algorithm>

#include "lib/graph/liveness.hpp"
#include "lib/trace/control/control.hpp"

namespace tapeflow::solvers {
namespace {

// The ops with a floating result that jumps. Any op whose result is an integer or a boolean jumps too.
constexpr std::string_view kJumpingOps[] = {"Atan2",    "Ceil",     "Floor", "FloorDiv",
                                            "FloorMod", "ReluGrad", "Round", "Sign"};

bool is_switch(const Node& node) {
  if (node.hidden || node.op->has(Trait::shape_only) || control_of(node.attrs) != nullptr) return false;
  const auto is_discrete = [](const NodeOutput& output) { return !is_floating(output.spec.dtype); };
  const bool discretizes = !node.inputs.empty() && std::ranges::any_of(node.outputs, is_discrete);
  return discretizes || std::ranges::count(kJumpingOps, node.op->name()) > 0;
}

bool has_switch_inside(const Node& node) {
  const Control* control = control_of(node.attrs);
  if (control == nullptr || node.hidden) return false;
  return std::ranges::any_of(control->functions(), [](const FunctionPointer& f) { return any_node(*f, is_switch); });
}

/// A tensor that is constant on each of the switch's pieces.
Tensor choice_of(const NodeReplay& replayed, const Tensors& outputs) {
  const std::string_view name = replayed.node.op->name();
  const Tensors& inputs = replayed.inputs;
  if (name == "Atan2") return inputs[0] < 0;
  if (name == "FloorMod") return floordiv(inputs[0], inputs[1]);
  if (name == "ReluGrad") return inputs[1] > 0;
  return outputs.back();  // An op such as TopKV2 gives its indices last.
}

}  // namespace

Switches::Switches(const OpenFunction& slope, const OdeInputs& inputs, std::vector<bool> varies) {
  std::vector<TensorSpec> specs = specs_of(concatenated({inputs.start}, inputs.captures));
  specs.insert(specs.begin(), TensorSpec{inputs.start.dtype(), Shape{}});
  traced_ = trace_body(specs, [&](const Tensors& all) { return Tensors{slope({all[0], all[1]}, tail(all, 2))}; });

  const GraphImpl& graph = traced_.function->graph();
  varies.resize(traced_.function->num_inputs(), false);
  const std::set<Endpoint> varying = differentiable_from(graph, traced_.function->cut(), varies);
  for (const int index : needed_nodes(graph, traced_.function->cut())) {
    const Node& node = graph.node(index);
    if (std::ranges::none_of(node.inputs, [&](Endpoint at) { return varying.contains(at); })) continue;
    if (is_switch(node)) nodes_.insert(index);
    if (has_switch_inside(node)) has_nested_ = true;
  }
}

Tensors Switches::choices(const Tensor& t, const Tensor& y, const Tensors& captures) const {
  Tensors choices;
  const auto run_node = [&](const NodeReplay& replayed) {
    Tensors outputs = replayed.run_op();
    if (nodes_.contains(replayed.index)) choices.push_back(choice_of(replayed, outputs));
    return outputs;
  };
  const Tensors inputs = concatenated(concatenated({t, y}, captures), traced_.captures);
  replay(traced_.function->graph(), traced_.function->cut(), inputs, run_node);
  return choices;
}

Tensor Switches::may_differ(const Tensors& choices, const Tensors& other_choices) const {
  Tensor differs = constant(has_nested_);
  for (size_t i = 0; i < choices.size(); ++i) differs = differs | reduce_any(choices[i] != other_choices[i]);
  return differs;
}

}  // namespace tapeflow::solvers
