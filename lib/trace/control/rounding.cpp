#include "lib/trace/control/rounding.hpp"

#include <algorithm>
#include <set>

#include "lib/graph/liveness.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/trace/control/branch/branch.hpp"
#include "lib/trace/control/loop/loop.hpp"

namespace tapeflow {
namespace {

bool any_set(const Flags& flags) { return std::ranges::count(flags, true) > 0; }

/// Whether every plan gets the same bits from the same inputs: the op is elementwise, or it only moves elements.
bool is_exact(const Node& node) {
  const OpDef& op = *node.op;
  if (&op == &patterns::sum_to_shape) return false;
  if (node.inputs.empty() || is_elementwise(op) || op.has(Trait::aliases_input) || op.has(Trait::selects)) return true;
  for (const OpDef* exact : {&patterns::cast, &patterns::concat, &patterns::fill, &patterns::split, &patterns::split_v,
                             &patterns::stack, &patterns::transpose, &patterns::unstack}) {
    if (&op == exact) return true;
  }
  return false;
}

Rerun rerun_function(const GraphFunction& function, const Flags& feeds_may_differ) {
  const GraphCut& cut = function.cut();
  std::set<Endpoint> may_differ;
  for (const Endpoint at : selected(cut.feeds, feeds_may_differ)) may_differ.insert(at);
  const auto flags_of = [&](const std::vector<Endpoint>& endpoints) {
    Flags flags;
    for (const Endpoint at : endpoints) flags.push_back(may_differ.contains(at));
    return flags;
  };

  bool path_may_differ = false;
  for (const int index : needed_nodes(function.graph(), cut)) {
    const Node& node = function.graph().node(index);
    const Rerun rerun = rerun_of(node, flags_of(node.inputs));
    if (rerun.path_may_differ) path_may_differ = true;
    for (int output = 0; output < std::ssize(node.outputs); ++output) {
      if (rerun.outputs_may_differ[output]) may_differ.insert({index, output});
    }
  }
  return {.outputs_may_differ = flags_of(cut.fetches), .path_may_differ = path_may_differ};
}

Rerun rerun_loop(const Loop& loop, Flags inputs) {
  const LoopForm& form = loop.form();
  // What differs after one iteration is an input of the next.
  Rerun body;
  Flags inputs_before;
  while (inputs != inputs_before) {
    inputs_before = inputs;
    body = rerun_function(*form.body, Flags(inputs.begin() + Loop::input_of_feed(0), inputs.end()));
    for (size_t carry = 0; carry < form.num_carries; ++carry) {
      if (body.outputs_may_differ[carry]) inputs[Loop::input_of_feed(carry)] = true;
      body.outputs_may_differ[carry] = inputs[Loop::input_of_feed(carry)];
    }
  }

  bool iterations_may_differ = inputs[Loop::kCountInput];
  if (form.condition != nullptr) {
    Flags feeds;
    for (size_t feed = 0; feed < form.condition->num_inputs(); ++feed) {
      feeds.push_back(inputs[loop.input_of_condition_feed(feed)]);
    }
    const Rerun condition = rerun_function(*form.condition, feeds);
    if (condition.outputs_may_differ[0] || condition.path_may_differ) iterations_may_differ = true;
  }

  Rerun whole{.outputs_may_differ = Flags(loop.output_specs().size(), iterations_may_differ),
              .path_may_differ = iterations_may_differ || body.path_may_differ};
  for (size_t fetch = 0; fetch < body.outputs_may_differ.size(); ++fetch) {
    if (body.outputs_may_differ[fetch]) whole.outputs_may_differ[Loop::output_of_fetch(fetch)] = true;
  }
  return whole;
}

Rerun rerun_branch(const Branch& branch, const Flags& inputs) {
  if (branch.rounding() == Rounding::is_pinned && !any_set(inputs)) {
    return {.outputs_may_differ = Flags(branch.output_specs().size())};
  }

  const bool arm_may_differ = branch.has_predicate() && inputs[0];
  Rerun whole{.outputs_may_differ = Flags(branch.output_specs().size(), arm_may_differ),
              .path_may_differ = arm_may_differ};
  for (const Arm& arm : branch.arms()) {
    const Rerun rerun = rerun_function(*arm.function, picked(inputs, arm.inputs));
    if (rerun.path_may_differ && branch.rounding() != Rounding::is_tolerated) whole.path_may_differ = true;
    for (const int output : selected(arm.outputs, rerun.outputs_may_differ)) whole.outputs_may_differ[output] = true;
  }
  return whole;
}

}  // namespace

Rerun rerun_of(const Node& node, const Flags& inputs_may_differ) {
  // The results of a node with effects are always saved.
  if (node.has_effects || node.op->has(Trait::shape_only)) return {.outputs_may_differ = Flags(node.outputs.size())};

  const Control* control = control_of(node.attrs);
  if (const auto* loop = dynamic_cast<const Loop*>(control)) return rerun_loop(*loop, inputs_may_differ);
  if (const auto* branch = dynamic_cast<const Branch*>(control)) return rerun_branch(*branch, inputs_may_differ);

  const auto has_floating_value = [](const NodeOutput& output) { return is_floating(output.spec.dtype); };
  const bool rounds = !is_exact(node) && std::ranges::any_of(node.outputs, has_floating_value);
  return {.outputs_may_differ = Flags(node.outputs.size(), rounds || any_set(inputs_may_differ))};
}

bool path_depends_on_own_rounding(const GraphFunction& function) {
  return rerun_function(function, Flags(function.num_inputs())).path_may_differ;
}

std::vector<Endpoint> steering_inputs(const Node& node) {
  const Control* control = control_of(node.attrs);
  if (control == nullptr) return {};
  const auto* branch = dynamic_cast<const Branch*>(control);
  if (branch == nullptr || branch->has_predicate()) return {node.inputs[0]};

  const bool is_steered = rerun_branch(*branch, Flags(node.inputs.size(), true)).path_may_differ;
  return is_steered ? node.inputs : std::vector<Endpoint>();
}

}  // namespace tapeflow
