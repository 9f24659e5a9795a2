#include "lib/trace/trace_graph.hpp"

#include <algorithm>

#include "lib/core/errors/fail.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/ops/reduce/interpolation.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/ops/train/batch_weight.hpp"
#include "tapeflow/extend/execute.hpp"

namespace tapeflow {

std::optional<int> position_of_feed(const std::vector<Endpoint>& feeds, Endpoint at) {
  const auto feed = std::lower_bound(feeds.begin(), feeds.end(), at);
  if (feed == feeds.end() || *feed != at) return std::nullopt;
  return static_cast<int>(feed - feeds.begin());
}

TraceGraph::TraceGraph(Kind kind)
    : GraphImpl(current_graph() != nullptr ? current_graph()->producer_version : GraphOptions{}.producer_version),
      kind_(kind),
      outer_(current_graph() != nullptr ? GraphAccess::shared(*current_graph()) : nullptr),
      hidden_below_at_start_(this_context.hidden_below) {
  // A function's trace does not inherit the request, because it is cached and may later be called from anywhere.
  if (kind != Kind::function && outer_ != nullptr && outer_->is_compiled()) GraphImpl::request_compilation();
}

void TraceGraph::request_compilation() {
  GraphImpl::request_compilation();
  if (outer_ != nullptr) outer_->request_compilation();
}

void TraceGraph::require_open() const {
  if (closed_) {
    fail(
        "a tensor is used after the trace that made it has ended; return it from the traced function, branch or loop "
        "body, or assign it to a Variable");
  }
}

// Only a HiddenScope that the traced code opened counts. One around the whole call may be absent in the next call.
bool TraceGraph::is_hidden() const { return this_context.hidden_below != hidden_below_at_start_; }

TraceGraph* TraceGraph::outer_trace() const {
  return outer_ == nullptr || outer_->is_user_graph() ? nullptr : static_cast<TraceGraph*>(outer_.get());
}

// Says whether `graph` is around this trace. If it is, this trace and every one in between now depend on it.
bool TraceGraph::note_use_of_outer_graph(const GraphImpl& graph) {
  if (outer_.get() != &graph) {
    TraceGraph* outer = outer_trace();
    if (outer == nullptr || !outer->note_use_of_outer_graph(graph)) return false;
  }
  uses_outer_graph = true;
  return true;
}

Endpoint TraceGraph::add_feed(std::string_view name, const TensorSpec& spec, Role role, const Tensor& example) {
  Tensor known;  // For a variable, its concrete handle.
  if (role != Role::value) known = example.is_symbolic() ? symbol_of(example)->known : example;
  const Endpoint feed = add_source(kPlaceholder, names.claim({}, name), spec, role, known);
  feeds_.push_back(feed);
  examples_.push_back(example);
  return feed;
}

Tensor TraceGraph::add_parameter(const TensorSpec& spec, const Tensor& example) {
  ++num_parameters_;
  return tensor(add_feed("argument", spec, Role::value, example));
}

Endpoint TraceGraph::import(const Tensor& tensor, std::string_view scope, std::string_view name) {
  const TensorImpl& head = impl(tensor);
  const bool is_of_unrelated_graph = head.symbolic && !note_use_of_outer_graph(graph_of(tensor));
  if (is_of_unrelated_graph) return GraphImpl::import(tensor, scope, name);  // That throws the right error.

  // Axes and shapes must stay constants, for the sake of the shape rules.
  if (known_value(tensor) != nullptr && !is_differentiable(head.dtype)) {
    // The op that runs a body takes its batch weight from its inputs. So a batch of integers also becomes an input,
    // although the body uses it as a constant.
    if (kind_ == Kind::body && batch_weight_of(*known_value(tensor)).is_set()) {
      captures.push_back(tensor);
      add_feed("captured", {head.dtype, head.shape}, head.role, tensor);
    }
    return GraphImpl::import(head.symbolic ? graph_of(tensor).specialize(tensor) : tensor, scope, name);
  }
  if (!head.symbolic && kind_ == Kind::function) {
    embedded.push_back(tensor);
    return GraphImpl::import(tensor, scope, name);
  }
  if (!head.symbolic && kind_ == Kind::derived && head.role == Role::value) {
    return GraphImpl::import(tensor, scope, name);
  }
  captures.push_back(tensor);
  return add_feed("captured", {head.dtype, head.shape}, head.role, tensor);
}

Tensor TraceGraph::outer_source_of(const Tensor& tensor) const {
  if (impl(tensor).role != Role::value) return {};
  if (!tensor.is_symbolic() || &graph_of(tensor) != this) return tensor;

  Endpoint at = endpoint_of(tensor);
  while (node(at.node).op == &patterns::identity || node(at.node).op == &patterns::stop_gradient) {
    at = node(at.node).inputs[0];
  }
  const std::optional<int> feed = position_of_feed(feeds_, at);
  const bool is_captured_value = feed && *feed >= num_parameters_ && output(at).role == Role::value;
  return is_captured_value ? examples_[*feed] : Tensor();
}

// A lookup first checks that its table is sorted, which takes linear time. If a body has captured the table, that check
// is added to the graph around the body instead. A plan could hoist it out of only one loop and not out of a branch,
// and so large a step would keep the loop from becoming a small program.
Tensors TraceGraph::add_node(const OpCall& call, ListOf<Input> inputs, std::string_view name) {
  require_open();
  const bool may_move_out = kind_ == Kind::body && checks_order_of_table(call.op());
  const Tensor table = may_move_out ? outer_source_of(*inputs[0]) : Tensor();
  if (!table.defined()) return GraphImpl::add_node(call, inputs, name);
  const ModeScope outside(outer_);
  return execute_all(call.op(), {table}, call.attrs(), name);
}

GraphCut TraceGraph::cut_for(const Tensors& returned) {
  GraphCut cut;
  for (const Tensor& result : returned) cut.fetches.push_back(capture(result, "results", "value"));
  cut.feeds = feeds_;
  for (int index = 0; index < size(); ++index) {
    if (node(index).changes_state()) cut.targets.push_back(index);
  }
  return cut;
}

GraphCut TraceGraph::finish(const Tensors& returned) {
  GraphCut cut = cut_for(returned);
  results = cut.fetches;
  return cut;
}

void TraceGraph::close() {
  closed_ = true;
  outer_ = nullptr;
  captures.clear();
  examples_.clear();
}

void TraceGraph::variable_created(const Tensor& handle) {
  makes_variables = true;
  if (outer_ != nullptr) outer_->variable_created(handle);
}

// Only the traces of functions are cached, so a body passes its guards on to the graph around it.
void TraceGraph::guard(std::function<bool()> holds) {
  if (kind_ == Kind::function) {
    guards.push_back(std::move(holds));
  } else if (outer_ != nullptr) {
    outer_->guard(std::move(holds));
  }
}

}  // namespace tapeflow
