#include "lib/trace/graph_function.hpp"

#include <algorithm>
#include <unordered_set>

#include "lib/core/scope_exit.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/dispatch/lineage.hpp"
#include "lib/dispatch/value_check.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/trace/trace_check.hpp"
#include "tapeflow/autodiff/check_numerics.hpp"

namespace tapeflow {

GraphFunction::GraphFunction(std::shared_ptr<const TraceGraph> graph, GraphCut cut)
    : graph_(std::move(graph)), cut_(std::move(cut)) {
  for (const int index : needed_nodes(*graph_, cut_)) {
    const Node& node = graph_->node(index);
    if (node.has_effects) has_effects_ = true;
    note_gathers(node);
  }
}

void GraphFunction::note_gathers(const Node& node) {
  if (node.op == &patterns::gather) {
    constexpr int kTableInput = 0;
    constexpr int kAxisInput = 2;
    const Endpoint table = node.inputs[kTableInput];
    const Tensor& axis = graph_->output(node.inputs[kAxisInput]).known;
    const int rank = graph_->output(table).spec.shape.rank();
    const bool may_be_first_axis = !axis.defined() || axis.item<int64_t>() % rank == 0;  // That is, 0 or -rank.
    if (may_be_first_axis) note_gathered_table(table);
  }

  for (const Attr& attr : node.attrs) {
    if (attr.kind() != AttrKind::function) continue;
    const Routine* routine = as_routine(attr.get<CallablePointer>());
    if (routine == nullptr) continue;
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      if (routine->may_gather_rows(input)) note_gathered_table(node.inputs[input]);
    }
  }
}

// A sparse gradient stays sparse through ops that pass it on, such as an identity or the read of a variable.
void GraphFunction::note_gathered_table(Endpoint table) {
  int index = table.node;
  while (graph_->node(index).op->has(Trait::passes_gradient)) index = graph_->node(index).inputs[0].node;
  gathered_nodes_.insert(index);
}

bool GraphFunction::may_gather_rows(size_t input) const {
  return input < num_inputs() && gathered_nodes_.contains(cut_.feeds[input].node);
}

std::shared_ptr<const GraphPlan> GraphFunction::plan_for(std::span<const Tensor> inputs) const {
  constexpr size_t kKeyWordsOfMatrix = 4;
  CacheKey key;
  key.reserve(inputs.size() * kKeyWordsOfMatrix);
  for (const Tensor& input : inputs) add_to_key(key, input);
  return plans_.find_or_add(key, [&] { return std::make_shared<GraphPlan>(*graph_, cut_, inputs); });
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

std::vector<TensorSpec> GraphFunction::result_specs() const {
  std::vector<TensorSpec> specs;
  for (const Endpoint at : cut_.fetches) specs.push_back(graph_->output(at).spec);
  return specs;
}

TraceResult trace(TraceGraph::Kind kind, const std::vector<TensorSpec>& specs, std::span<const Tensor> examples,
                  const TensorFunction& body) {
  const auto graph = std::make_shared<TraceGraph>(kind);
  if (kind == TraceGraph::Kind::body) note_inner_trace(graph);
  const ScopeExit close([&] { graph->close(); });

  // A body runs inside its Call, where a check that is open in the outer graph cannot see it, so it gets checking nodes
  // of its own. A function needs none, because it is replayed op by op while a check is open.
  const bool checked = kind == TraceGraph::Kind::body && values_are_checked();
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
