#include "lib/trace/flat_trace.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "lib/dispatch/context.hpp"
#include "lib/dispatch/forwarding.hpp"
#include "lib/dispatch/value_check.hpp"
#include "lib/graph/liveness.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/trace/control/branch/branch.hpp"
#include "lib/trace/control/loop/loop.hpp"

namespace tapeflow {
namespace {

using Id = FlatTrace::Id;
using Ids = std::vector<Id>;
using Block = FlatTrace::Block;
using Step = FlatTrace::Step;

constexpr Id kUnused = -1;

// A constant of at most this many elements is folded even if it is larger than what it is made from.
constexpr int64_t kSmallConstant = 1024;

class Flattener {
 public:
  FlatTrace run(const std::vector<TensorSpec>& specs, const TraceResult& traced) {
    Block& main = flat_.main;
    for (const TensorSpec& spec : specs) main.parameters.push_back(add_value(spec));
    Ids feeds = main.parameters;
    for (const Tensor& captured : traced.captures) feeds.push_back(add_source(captured));
    main.results = add_call(main, *traced.function, traced.function->cut(), feeds);
    count_uses(main);
    return std::move(flat_);
  }

 private:
  Id add_value(const TensorSpec& spec) {
    flat_.values.push_back({.dtype = spec.dtype, .shape = spec.shape});
    return static_cast<Id>(flat_.values.size()) - 1;
  }

  /// For a concrete tensor, or the handle of a variable.
  Id add_source(const Tensor& source) {
    const auto [entry, is_new] = sources_.emplace(impl(source).id, kUnused);
    if (!is_new) return entry->second;

    entry->second = add_value({source.dtype(), source.shape()});
    FlatTrace::Value& value = flat_.values.back();
    value.variable = variable_behind(source);
    if (value.variable.defined()) {
      const VariableState& state = state_of(VariableAccess::handle(value.variable));
      value.is_state = state.is_module_state || (!state.trainable && !state.frozen);
    } else {
      value.constant = source;
    }
    return entry->second;
  }

  /// Adds the steps of a function to `block`, and gives its results.
  Ids add_call(Block& block, const GraphFunction& function, const GraphCut& cut, const Ids& feeds) {
    std::map<Endpoint, Id> ids;
    for (size_t i = 0; i < feeds.size(); ++i) ids[cut.feeds[i]] = feeds[i];
    const auto ids_of = [&](const std::vector<Endpoint>& endpoints) {
      Ids found;
      for (const Endpoint at : endpoints) found.push_back(ids.contains(at) ? ids.at(at) : kUnused);
      return found;
    };

    const Liveness liveness(function.graph(), cut);
    for (const int index : needed_nodes(function.graph(), cut)) {
      if (!liveness.must_run(index)) continue;
      const Node& node = function.graph().node(index);
      const Ids outputs = add_node(block, node, ids_of(node.inputs), liveness.used_outputs(index));
      for (int i = 0; i < std::ssize(outputs); ++i) ids[{index, i}] = outputs[i];
    }
    return ids_of(cut.fetches);
  }

  Ids add_node(Block& block, const Node& node, const Ids& inputs, const Flags& used) {
    if (node.op == &kReadVariable) return inputs;
    if (node.op == &kCheckResults) return {};  // An open `check_numerics()` added it.
    if (forwards_last_inputs(*node.op)) return {inputs.end() - std::ssize(node.outputs), inputs.end()};
    const Control* control = control_of(node.attrs);
    if (const auto* loop = dynamic_cast<const Loop*>(control)) return add_loop(block, node, *loop, inputs, used);
    if (const auto* branch = dynamic_cast<const Branch*>(control)) {
      return add_branch(block, node, *branch, inputs, used);
    }

    if (const std::optional<Tensors> constants = folded(node, inputs)) {
      Ids outputs;
      for (const Tensor& constant : *constants) outputs.push_back(add_source(constant));
      return outputs;
    }
    return add_step(block, {.op = node.op, .attrs = node.attrs, .inputs = inputs}, node, Flags(used.size(), true));
  }

  /// Gives the step an output for each of the node's that is `kept`.
  Ids add_step(Block& block, Step step, const Node& node, const Flags& kept) {
    Ids outputs(kept.size(), kUnused);
    for (size_t i = 0; i < kept.size(); ++i) {
      if (kept[i]) outputs[i] = add_value(node.outputs[i].spec);
    }
    step.outputs = selected(outputs, kept);
    block.steps.push_back(std::move(step));
    return outputs;
  }

  /// The outputs of a node, if they are constants that are worth storing.
  std::optional<Tensors> folded(const Node& node, const Ids& inputs) const {
    if (node.has_effects) return std::nullopt;
    Tensors known;
    int64_t output_size = 0;
    for (const NodeOutput& output : node.outputs) {
      if (!output.spec.shape.is_fully_defined()) return std::nullopt;
      if (output.known.defined()) known.push_back(output.known);
      output_size += output.spec.shape.num_elements();
    }
    if (known.size() == node.outputs.size()) return known;

    Tensors constants;
    int64_t input_size = 0;
    for (const Id input : inputs) {
      constants.push_back(flat_.values[input].constant);
      if (!constants.back().defined()) return std::nullopt;
      input_size += constants.back().size();
    }
    if (output_size > std::max(input_size, kSmallConstant)) return std::nullopt;
    try {
      return execute_all(*node.op, inputs_of(constants), node.attrs);
    } catch (const Error&) {
      return std::nullopt;  // It is an error only in a run that reaches the node.
    }
  }

  /// Returns each used output of the Branch.
  Ids add_arm(Block& block, const Node& node, const Arm& arm, const Ids& inputs, const Flags& used) {
    const Ids results = add_call(block, *arm.function, used_part(arm, used), picked(inputs, arm.inputs));
    Ids outputs(used.size(), kUnused);
    auto next = results.begin();
    for (const int output : used_outputs_of(arm, used)) outputs[output] = *next++;
    for (size_t i = 0; i < used.size(); ++i) {
      if (used[i] && outputs[i] == kUnused) outputs[i] = add_source(empty_or_zeros(node.outputs[i].spec));
    }
    return outputs;
  }

  Ids add_branch(Block& block, const Node& node, const Branch& branch, const Ids& inputs, const Flags& used) {
    if (!branch.has_predicate()) return add_arm(block, node, branch.arms()[0], inputs, used);
    if (const Tensor predicate = flat_.values[inputs[0]].constant; predicate.defined()) {
      return add_arm(block, node, branch.arms()[predicate.item<bool>() ? 0 : 1], inputs, used);
    }
    Step step{.kind = Step::Kind::branch, .inputs = {inputs[0]}};
    for (const Arm& arm : branch.arms()) {
      Block& own = step.blocks.emplace_back();
      own.results = selected(add_arm(own, node, arm, inputs, used), used);
    }
    return add_step(block, std::move(step), node, used);
  }

  /// Whether the loop goes on. `feeds` start with the carries, and `inputs` are the loop's.
  Id add_condition(Block& block, const Loop& loop, Ids feeds, const Ids& inputs) {
    const LoopForm& form = loop.form();
    if (form.condition == nullptr) return add_source(scalar(true, boolean));
    feeds.resize(form.num_carries);
    feeds.insert(feeds.end(), inputs.begin() + loop.input_of_condition_feed(form.num_carries), inputs.end());
    return add_call(block, *form.condition, form.condition->cut(), feeds)[0];
  }

  Ids add_loop(Block& block, const Node& node, const Loop& loop, const Ids& inputs, const Flags& used) {
    const LoopForm& form = loop.form();
    const Flags needed = loop.needed_inputs(used);
    const std::vector<TensorSpec> specs = form.body->input_specs();
    const auto first_feed = inputs.begin() + Loop::input_of_feed(0);
    Ids feeds(first_feed, first_feed + std::ssize(specs));

    Step step{.kind = Step::Kind::loop, .reverse = form.reverse};
    step.inputs = {inputs[Loop::kCountInput], add_condition(block, loop, feeds, inputs)};
    Block& body = step.blocks.emplace_back();
    for (size_t feed = 0; feed < loop.first_capture(); ++feed) {
      if (!needed[Loop::input_of_feed(feed)]) continue;
      if (feed < form.num_carries) ++step.num_carries;
      step.inputs.push_back(feeds[feed]);
      feeds[feed] = add_value(specs[feed]);
      body.parameters.push_back(feeds[feed]);
    }

    Flags fetches = loop.needed_fetches(used);
    GraphCut cut = form.body->cut();
    cut.fetches = selected(cut.fetches, fetches);
    body.results = add_call(body, *form.body, cut, feeds);
    const Id goes_on = add_condition(body, loop, spread(body.results, fetches), inputs);
    body.results.insert(body.results.begin(), goes_on);

    step.is_padded = selected(form.is_padded, fetches);
    step.is_padded.erase(step.is_padded.begin(), step.is_padded.begin() + static_cast<ptrdiff_t>(step.num_carries));
    fetches.insert(fetches.begin() + Loop::kIterationsOutput, true);
    return add_step(block, std::move(step), node, fetches);
  }

  void count_uses(const Block& block) {
    for (const Step& step : block.steps) {
      for (const Id input : step.inputs) ++flat_.values[input].uses;
      for (const Block& inner : step.blocks) count_uses(inner);
    }
    for (const Id result : block.results) ++flat_.values[result].uses;
  }

  FlatTrace flat_;
  std::unordered_map<uint64_t, Id> sources_;  // By the id of the tensor.
};

}  // namespace

FlatTrace flat_trace(std::string_view caller, const std::function<Tensors(const Tensors&)>& function,
                     const std::vector<TensorSpec>& inputs) {
  const IsolatedScope isolated;
  return Flattener().run(inputs, trace_repeated_body(caller, inputs, function));
}

}  // namespace tapeflow
