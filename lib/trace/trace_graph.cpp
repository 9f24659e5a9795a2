#include "lib/trace/trace_graph.hpp"

#include <algorithm>

#include "lib/core/errors/fail.hpp"
#include "lib/dispatch/value_check.hpp"
#include "tapeflow/extend/execute.hpp"

namespace tapeflow {

TraceGraph::TraceGraph(Kind kind)
    : GraphImpl(current_graph() != nullptr ? current_graph()->producer_version : GraphOptions{}.producer_version),
      kind_(kind),
      outer_(current_graph() != nullptr ? GraphAccess::shared(*current_graph()) : nullptr),
      hidden_at_start_(this_context.hidden_below) {}

void TraceGraph::require_open() const {
  if (closed_) {
    fail(
        "a tensor is used after the trace that made it has ended; return it from the traced function, branch or loop "
        "body, or assign it to a Variable");
  }
}

bool TraceGraph::is_hidden() const { return this_context.hidden_below != hidden_at_start_; }

// Says whether `graph` is around this trace, and notes its use on every trace in between.
bool TraceGraph::reach_out_to(const GraphImpl& graph) {
  if (outer_ == nullptr) return false;
  if (outer_.get() != &graph && (outer_->is_graph() || !static_cast<TraceGraph&>(*outer_).reach_out_to(graph))) {
    return false;
  }
  uses_outer_graph = true;
  return true;
}

Tensor TraceGraph::add_parameter(const TensorSpec& spec, const Tensor& example) {
  examples_.push_back(example);
  ++num_parameters_;
  return tensor(feeds_.emplace_back(add_source(kPlaceholder, names.claim({}, "argument"), spec, Role::value, {})));
}

Endpoint TraceGraph::import(const Tensor& tensor, std::string_view scope, std::string_view name) {
  const TensorImpl& head = impl(tensor);
  if (head.symbolic && !reach_out_to(graph_of(tensor))) return GraphImpl::import(tensor, scope, name);
  const bool differentiable = is_differentiable(head.dtype) || head.role != Role::value;
  // Axes and shapes must stay constants, for the sake of the shape rules.
  if (known_value(tensor) != nullptr && !differentiable) {
    return GraphImpl::import(head.symbolic ? graph_of(tensor).specialize(tensor) : tensor, scope, name);
  }
  if (!head.symbolic && kind_ == Kind::function) {
    frozen.push_back(tensor);
    return GraphImpl::import(tensor, scope, name);
  }
  captures.push_back(tensor);
  examples_.push_back(tensor);
  const Tensor handle = head.role == Role::reference ? symbol_of(tensor)->known : Tensor();
  return feeds_.emplace_back(
      add_source(kPlaceholder, names.claim({}, "captured"), {head.dtype, head.shape}, head.role, handle));
}

GraphCut TraceGraph::finish(const Tensors& returned) {
  for (const Tensor& result : returned) results.push_back(capture(result, "results", "value"));
  GraphCut cut{.feeds = feeds_, .fetches = results};
  for (int index = 0; index < size(); ++index) {
    if (node(index).changes_state()) cut.targets.push_back(index);
  }
  return cut;
}

void TraceGraph::close() {
  closed_ = true;
  outer_ = nullptr;
  captures.clear();
  examples_.clear();
}

TraceGraph* TraceGraph::outer_trace() const {
  return outer_ == nullptr || outer_->is_graph() ? nullptr : static_cast<TraceGraph*>(outer_.get());
}

/// The argument that a parameter of a function which is being traced stands for; any other tensor as it is.
const Tensor& TraceGraph::eager_counterpart(const Tensor& tensor) {
  if (!tensor.is_symbolic() || graph_of(tensor).is_graph()) return tensor;
  const auto& graph = static_cast<const TraceGraph&>(graph_of(tensor));
  const int node = endpoint_of(tensor).node;  // The parameters are the first nodes.
  if (graph.kind_ != Kind::function || graph.closed_ || node >= graph.num_parameters_) return tensor;
  return eager_counterpart(graph.examples_[node]);
}

Tensors TraceGraph::aliases_of(const Tensor& tensor) {
  const Tensor& counterpart = eager_counterpart(tensor);
  const uint64_t id = impl(counterpart).id;
  Tensors aliases{counterpart};
  for (TraceGraph* graph = this; graph != nullptr; graph = graph->outer_trace()) {
    if (counterpart.is_symbolic() && &graph_of(counterpart) == graph) break;
    if (graph->kind_ != Kind::function) continue;
    graph->depends_on_coincidences = true;
    if (!tensor.is_symbolic()) graph->unimported_captures_.insert(id);
    for (int i = 0; i < graph->num_parameters_; ++i) {
      if (impl(eager_counterpart(graph->examples_[i])).id == id) aliases.push_back(graph->tensor(graph->feeds_[i]));
    }
  }
  return aliases;
}

void TraceGraph::inherit_coincidences(const TraceGraph& inner) {
  if (!inner.depends_on_coincidences) return;
  for (TraceGraph* graph = this; graph != nullptr; graph = graph->outer_trace()) {
    if (graph->kind_ != Kind::function) continue;
    graph->depends_on_coincidences = true;
    graph->unimported_captures_.insert(inner.unimported_captures_.begin(), inner.unimported_captures_.end());
    for (const Tensor& capture : inner.frozen) graph->unimported_captures_.insert(impl(capture).id);
  }
}

pool::Vector<int64_t> TraceGraph::coincidences(std::span<const Tensor> arguments) const {
  pool::Vector<std::pair<uint64_t, int64_t>> ids_and_positions;
  pool::Vector<int64_t> pattern(arguments.size());
  for (int64_t position = 0; position < std::ssize(arguments); ++position) {
    const Tensor& argument = eager_counterpart(arguments[position]);
    const uint64_t id = impl(argument).id;
    if (!is_differentiable(impl(argument).dtype)) continue;
    if (find(argument) || unimported_captures_.contains(id)) {
      pattern[position] = -static_cast<int64_t>(id);
    } else {
      ids_and_positions.emplace_back(id, position);
    }
  }
  std::sort(ids_and_positions.begin(), ids_and_positions.end());
  for (size_t i = 1; i < ids_and_positions.size(); ++i) {
    const auto [id, position] = ids_and_positions[i];
    const auto [earlier_id, earlier_position] = ids_and_positions[i - 1];
    if (id == earlier_id) pattern[position] = 1 + earlier_position;
  }
  return pattern;
}

// An initial value is computed at once, when no assignment of this call has happened yet.
void TraceGraph::require_unassigned(Endpoint variable, int before_node) const {
  if (output(variable).role != Role::variable) return;
  for (int index = 0; index < before_node; ++index) {
    const Node& earlier = node(index);
    if (!earlier.changes_state() || std::count(earlier.inputs.begin(), earlier.inputs.end(), variable) == 0) continue;
    fail(
        "Variable: its initial value reads a variable that {} may have changed earlier in this traced call; make the "
        "new variable first, then assign to it",
        earlier.name);
  }
  const TraceGraph* outer = outer_trace();
  if (outer == nullptr) return;
  const auto feed = std::lower_bound(feeds_.begin(), feeds_.end(), variable);
  const bool is_fed = feed != feeds_.end() && *feed == variable;
  const Tensor& handle = is_fed ? examples_[feed - feeds_.begin()] : output(variable).known;
  outer->require_unassigned(handle);
}

void TraceGraph::require_unassigned(const Tensor& handle) const {
  if (const std::optional<Endpoint> variable = find(handle)) return require_unassigned(*variable, size());
  if (const TraceGraph* outer = outer_trace()) outer->require_unassigned(handle);
}

Tensor TraceGraph::compute(const Tensor& symbolic, bool specializing) {
  GraphCut cut{.fetches = {endpoint_of(symbolic)}};
  Tensors fed;
  for (const int index : needed_nodes(*this, cut)) {
    if (specializing && node(index).has_effects) return GraphImpl::specialize(symbolic);
    if (node(index).changes_state() && node(index).outputs.empty() && node(index).op != &kCheckResults) {
      fail(
          "Variable: its initial value waits for {}, which would run twice; make the variable first, then assign to it",
          node(index).name);
    }
    if (!specializing) {
      for (const Endpoint input : node(index).inputs) require_unassigned(input, index);
    }
    if (node(index).op != &kPlaceholder) continue;
    const auto feed = std::lower_bound(feeds_.begin(), feeds_.end(), Endpoint{index, 0});
    if (feed == feeds_.end() || feed->node != index) continue;
    const auto position = static_cast<int>(feed - feeds_.begin());
    Tensor value = examples_[position];
    if (specializing && (!value.defined() || is_floating(value.dtype()))) return GraphImpl::specialize(symbolic);
    if (!value.defined()) fail("Variable: its initial value depends on a loop variable");
    if (impl(value).role == Role::reference) value = symbol_of(value)->known;
    if (value.is_symbolic()) value = specializing ? graph_of(value).specialize(value) : graph_of(value).evaluate(value);
    // A copy, because the caller may have lent the memory for this call alone.
    if (specializing) specialized[position] = copy_tensor(value.dtype(), value.shape(), impl(value).data);
    cut.feeds.push_back(*feed);
    fed.push_back(value);
  }
  const IsolatedScope isolated;
  return replay(*this, cut, fed)[0];
}

// A trace that makes a variable runs only once, so its draws can happen now. Else an initial value would be drawn once
// for the variable and again in that run, and the sequence would differ from that of eager code.
void TraceGraph::run_draws_so_far() {
  const IsolatedScope isolated;
  for (; drawn_until_ < size(); ++drawn_until_) {
    const Node& draw = node(drawn_until_);
    if (!draw.changes_state() || !draw.inputs.empty() || draw.outputs.size() != 1) continue;
    replace_by_constant(drawn_until_, execute(*draw.op, {}, draw.attrs));
  }
}

Tensor TraceGraph::evaluate(const Tensor& symbolic) {
  require_open();
  makes_variables = true;  // Under init_scope, `variable_created` will not be called.
  if (outer_ == nullptr) run_draws_so_far();
  return compute(symbolic, false);
}

Tensor TraceGraph::specialize(const Tensor& symbolic) {
  require_open();
  const Tensor* known = known_value(symbolic);
  return known != nullptr ? *known : compute(symbolic, true);
}

void TraceGraph::variable_created(const Tensor& handle) {
  makes_variables = true;
  if (outer_ != nullptr) outer_->variable_created(handle);
}

void TraceGraph::guard(std::function<bool()> holds) {
  if (kind_ == Kind::function) return guards.push_back(std::move(holds));
  if (outer_ != nullptr) outer_->guard(std::move(holds));
}

}  // namespace tapeflow
