// Computing a tensor of a trace while the trace is still being made, by running its nodes on the example arguments.
// That is needed for a variable's initial value, and for an integer, such as an axis, that decides the graph's form.
#include <algorithm>

#include "lib/core/errors/fail.hpp"
#include "lib/dispatch/value_check.hpp"
#include "lib/graph/first_generation/ref_variable.hpp"
#include "lib/trace/trace_graph.hpp"
#include "tapeflow/extend/execute.hpp"

namespace tapeflow {
namespace {

/// Whether the node has an effect and no result, as an assignment or a print does. A check is harmless to repeat.
bool is_pure_effect(const Node& node) {
  return node.changes_state() && node.outputs.empty() && node.op != &kCheckResults;
}

/// Whether the node makes a result from nothing but hidden state, as the op that hands out random keys does.
bool is_draw(const Node& node) { return node.changes_state() && node.inputs.empty() && node.outputs.size() == 1; }

/// The concrete tensor or variable handle that an example argument stands for.
Tensor concrete_example(const Tensor& example) {
  if (is_reference(example)) return handle_behind_reference(example);
  return example.is_symbolic() ? graph_of(example).evaluate(example) : example;
}

}  // namespace

Tensor TraceGraph::evaluate(const Tensor& symbolic) {
  require_open();
  makes_variables = true;  // Under init_scope, `variable_created` will not be called.
  if (outer_ == nullptr) run_draws_so_far();
  return compute_initial_value(symbolic);
}

// A trace that makes a variable runs only once, so its random draws can happen now. Otherwise an initial value would be
// drawn once for the variable and again in that run, and the sequence of draws would differ from that of eager code.
void TraceGraph::run_draws_so_far() {
  const IsolatedScope isolated;
  for (; next_draw_to_run_ < size(); ++next_draw_to_run_) {
    const Node& draw = node(next_draw_to_run_);
    if (is_draw(draw)) replace_by_constant(next_draw_to_run_, execute(*draw.op, {}, draw.attrs));
  }
}

Tensor TraceGraph::compute_initial_value(const Tensor& symbolic) {
  GraphCut cut{.fetches = {endpoint_of(symbolic)}};
  Tensors fed;
  for (const int index : needed_nodes(*this, cut)) {
    const Node& needed = node(index);
    if (is_pure_effect(needed)) {
      fail(
          "Variable: its initial value waits for {}, which would run twice; make the variable first, then assign to it",
          needed.name);
    }
    for (const Endpoint input : needed.inputs) require_unassigned(input, index);

    const std::optional<int> position = position_of_feed(feeds_, {index, 0});
    if (!position) continue;
    const Tensor example = examples_[*position];
    if (!example.defined()) fail("Variable: its initial value depends on a loop variable or an example of vmap");
    cut.feeds.push_back({index, 0});
    fed.push_back(concrete_example(example));
  }

  const IsolatedScope isolated;
  return replay(*this, cut, fed)[0];
}

// An initial value is computed while tracing, when none of the call's assignments has happened yet. So it must not read
// a variable that an earlier node assigns to, in this trace or in one around it.
void TraceGraph::require_unassigned(Endpoint variable, int before_node) const {
  if (output(variable).role != Role::variable) return;
  for (int index = 0; index < before_node; ++index) {
    const Node& earlier = node(index);
    if (!earlier.changes_state()) continue;
    if (std::find(earlier.inputs.begin(), earlier.inputs.end(), variable) == earlier.inputs.end()) continue;
    fail(
        "Variable: its initial value reads a variable that {} may have changed earlier in this traced call; make the "
        "new variable first, then assign to it",
        earlier.name);
  }

  const TraceGraph* outer = outer_trace();
  if (outer == nullptr) return;
  const std::optional<int> position = position_of_feed(feeds_, variable);
  const Tensor& handle = position ? examples_[*position] : output(variable).known;
  outer->require_unassigned(handle);
}

void TraceGraph::require_unassigned(const Tensor& handle) const {
  if (const std::optional<Endpoint> variable = find(handle)) {
    require_unassigned(*variable, size());
  } else if (const TraceGraph* outer = outer_trace()) {
    outer->require_unassigned(handle);
  }
}

Tensor TraceGraph::specialize(const Tensor& symbolic) {
  require_open();
  if (const Tensor* known = known_value(symbolic)) return *known;
  Tensor computed = compute_and_specialize(symbolic, Need::values);
  if (!computed.defined()) return GraphImpl::specialize(symbolic);  // That throws, since the values are unknown.
  return computed;
}

// Computes the tensor, and makes the trace valid only for the current values or shapes of the feeds that it depends on.
// Returns an empty handle if it depends on something that changes from run to run: a stateful op, a variable, a loop
// variable or a floating argument.
Tensor TraceGraph::compute_and_specialize(const Tensor& symbolic, Need need) {
  const IsolatedScope isolated;  // Otherwise an inner trace would take the examples of this one for its captures.
  EarlyEvaluation evaluation(*this, endpoint_of(symbolic), need);
  if (!evaluation.is_possible()) return {};

  for (const EarlyEvaluation::NeededFeed& feed : evaluation.needed_feeds()) {
    const std::optional<int> position = position_of_feed(feeds_, feed.at);
    if (!position || !examples_[*position].defined()) return {};
    if (feed.need == Need::values) {
      const Tensor values = specialize_values_of_feed(*position);
      if (!values.defined()) return {};
      evaluation.feed(feed.at, values);
    } else {
      const std::optional<Shape> shape = specialize_shape_of_feed(*position);
      if (!shape) return {};
      evaluation.feed_shape(feed.at, *shape);
    }
  }
  return evaluation.run();
}

Tensor TraceGraph::specialize_values_of_feed(int position) {
  Tensor value = examples_[position];
  if (impl(value).role != Role::value || is_differentiable(value.dtype())) return {};
  if (value.is_symbolic()) value = graph_of(value).specialize(value);
  // A copy, because the caller may have lent the memory for this call alone.
  specialized[position] = copy_tensor(value.dtype(), value.shape(), impl(value).data);
  return value;
}

std::optional<Shape> TraceGraph::specialize_shape_of_feed(int position) {
  Tensor example = examples_[position];
  if (!example.shape().is_fully_defined()) {
    // A Graph is built once for all shapes. An enclosing trace can itself be specialised to the shape.
    GraphImpl& outer = graph_of(example);
    if (outer.is_user_graph()) return std::nullopt;
    example = static_cast<TraceGraph&>(outer).compute_and_specialize(example, Need::shape);
    if (!example.defined()) return std::nullopt;
  }
  specialized_shapes[position] = example.shape();
  return example.shape();
}

}  // namespace tapeflow
