#include "lib/trace/graph_function.hpp"

#include <algorithm>
#include <unordered_set>

#include "lib/core/errors/fail.hpp"
#include "lib/core/scope_exit.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/dispatch/lineage.hpp"
#include "lib/dispatch/value_check.hpp"
#include "lib/trace/control/control.hpp"
#include "lib/trace/trace_check.hpp"
#include "tapeflow/autodiff/check_numerics.hpp"

namespace tapeflow {
namespace {

/// The number of nodes that may change a variable, at any depth.
int count_assignments(const GraphFunction& function) {
  const GraphImpl& graph = function.graph();
  const auto is_variable = [&](Endpoint at) { return graph.output(at).role != Role::value; };
  int count = 0;
  for (const int target : function.cut().targets) {
    const Node& node = graph.node(target);
    if (const Control* control = control_of(node.attrs)) {
      for (const FunctionPointer& inner : control->functions()) count += count_assignments(*inner);
    } else if (std::ranges::any_of(node.inputs, is_variable)) {
      ++count;
    }
  }
  return count;
}

}  // namespace

GraphFunction::GraphFunction(std::shared_ptr<const TraceGraph> graph, GraphCut cut)
    : graph_(std::move(graph)), cut_(std::move(cut)) {
  has_effects_ =
      std::ranges::any_of(needed_nodes(*graph_, cut_), [&](int node) { return graph_->node(node).has_effects; });
}

std::vector<bool> GraphFunction::used_feeds() const {
  const OutputUses uses(*graph_, cut_, needed_nodes(*graph_, cut_));
  std::vector<bool> used;
  for (const Endpoint at : cut_.feeds) used.push_back(uses.is_used(at));
  return used;
}

std::shared_ptr<const GraphPlan> GraphFunction::plan_for(std::span<const Tensor> inputs) const {
  constexpr size_t kKeyWordsOfMatrix = 4;
  CacheKey key;
  key.reserve(inputs.size() * kKeyWordsOfMatrix);
  for (const Tensor& input : inputs) add_to_key(key, input);
  return plans_->plan_for(key, *graph_, cut_, inputs);
}

Tensors GraphFunction::run(const Tensors& inputs) const {
  const pool::Vector<Tensor> results = plan_for(inputs)->run(inputs);
  return {results.begin(), results.end()};
}

std::vector<Endpoint> GraphFunction::sources_behind(Endpoint result) const {
  std::vector<Endpoint> sources;
  std::unordered_set<int> seen;
  std::vector<Endpoint> pending{result};
  while (!pending.empty()) {
    const Endpoint at = pending.back();
    pending.pop_back();
    if (!is_differentiable(graph_->output(at).spec.dtype)) continue;
    if (!seen.insert(at.node).second) continue;

    const Node& node = graph_->node(at.node);
    if (node.op == &kPlaceholder || node.is_source()) {
      sources.push_back(at);
    } else if (!node.hidden && !node.op->has(Trait::no_derivative)) {
      pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
    }
  }
  return sources;
}

void GraphFunction::pass_lineage_to(std::span<const Tensor> results, std::span<const Tensor> inputs) const {
  std::call_once(sources_are_found_, [&] {
    for (const Endpoint result : cut_.fetches) sources_of_results_.push_back(sources_behind(result));
  });

  for (size_t i = 0; i < results.size(); ++i) {
    pool::Vector<Input> sources;
    for (const Endpoint at : sources_of_results_[i]) {
      const std::optional<int> position = position_of_feed(cut_.feeds, at);
      sources.emplace_back(position ? inputs[*position] : graph_->output(at).known);
    }
    pass_on_lineage(sources, results.subspan(i, 1));
  }
}

std::vector<TensorSpec> GraphFunction::input_specs() const {
  std::vector<TensorSpec> specs;
  for (const Endpoint at : cut_.feeds) specs.push_back(graph_->output(at).spec);
  return specs;
}

std::vector<TensorSpec> GraphFunction::result_specs() const {
  std::vector<TensorSpec> specs;
  for (const Endpoint at : cut_.fetches) specs.push_back(graph_->output(at).spec);
  return specs;
}

TraceResult trace(TraceGraph::Kind kind, const std::vector<TensorSpec>& specs, std::span<const Tensor> examples,
                  const TensorFunction& body) {
  const auto graph = std::make_shared<TraceGraph>(kind);
  if (kind != TraceGraph::Kind::function) note_inner_trace(graph);
  const ScopeExit close([&] { graph->close(); });

  // A body runs inside its Call, where a check that is open in the outer graph cannot see it, so it gets checking nodes
  // of its own. A function needs none, because it is replayed op by op while a check is open.
  const bool checked = kind != TraceGraph::Kind::function && values_are_checked();
  const ModeScope mode(graph);
  const OriginScope in_trace = OriginScope::in_trace(__builtin_frame_address(0));
  const ScopeGuard checking = checked ? check_numerics() : ScopeGuard(nullptr);

  Tensors parameters;
  for (size_t i = 0; i < specs.size(); ++i) {
    parameters.push_back(graph->add_parameter(specs[i], examples.empty() ? Tensor() : examples[i]));
  }
  GraphCut cut = graph->finish(body(parameters));
  return {.function = std::make_shared<GraphFunction>(graph, std::move(cut)), .captures = graph->captures};
}

TraceResult trace_body(const std::vector<TensorSpec>& specs, const TensorFunction& body) {
  return trace(TraceGraph::Kind::body, specs, /*examples=*/{}, body);
}

TraceResult trace_repeated_body(std::string_view caller, const std::vector<TensorSpec>& specs,
                                const TensorFunction& body) {
  TraceResult first = trace_body(specs, body);
  // A Graph keeps the variables that it was built with, and a body around this one is checked as a whole.
  const GraphImpl* outer = current_graph();
  const bool is_checked_here = outer == nullptr || !(outer->is_user_graph() || outer->in_body());
  if (!is_checked_here || !first.function->graph().makes_variables) return first;

  TraceResult second = trace_body(specs, body);
  if (second.function->graph().makes_variables) {
    fail("{}: its function makes a variable on every call; make it outside, or only once", caller);
  }
  if (count_assignments(*first.function) > count_assignments(*second.function)) {
    fail(
        "{}: its function makes a variable and assigns on its first call only, but one trace serves all calls; "
        "make the variable outside, and give it its first value there",
        caller);
  }
  return second;
}

std::vector<TensorSpec> specs_of(std::span<const Tensor> tensors) {
  std::vector<TensorSpec> specs;
  for (const Tensor& tensor : tensors) specs.push_back({tensor.dtype(), tensor.shape()});
  return specs;
}

Tensors joined(Tensors first, std::span<const Tensor> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace tapeflow
