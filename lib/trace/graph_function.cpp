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
#include "tapeflow/identity.hpp"

namespace tapeflow {

GraphFunction::GraphFunction(std::shared_ptr<const TraceGraph> graph, GraphCut cut)
    : graph_(std::move(graph)), cut_(std::move(cut)) {
  for (const int index : needed_nodes(*graph_, cut_)) {
    has_effects_ = has_effects_ || graph_->node(index).has_effects;
    note_gathers(graph_->node(index));
  }
}

void GraphFunction::note_gathers(const Node& node) {
  const auto note = [&](Endpoint table) {
    while (graph_->node(table.node).op->has(Trait::passes_gradient)) table = graph_->node(table.node).inputs[0];
    gathered_nodes_.insert(table.node);
  };
  if (node.op == &patterns::gather) {
    const Tensor& axis = graph_->output(node.inputs[2]).known;
    const int rank = graph_->output(node.inputs[0]).spec.shape.rank();
    if (!axis.defined() || axis.item<int64_t>() % rank == 0) note(node.inputs[0]);
  }
  for (const Attr& attr : node.attrs) {
    if (attr.kind() != AttrKind::function) continue;
    const auto* routine = dynamic_cast<const Routine*>(attr.get<std::shared_ptr<const Callable>>().get());
    for (size_t input = 0; routine != nullptr && input < node.inputs.size(); ++input) {
      if (routine->may_gather_rows(input)) note(node.inputs[input]);
    }
  }
}

bool GraphFunction::may_gather_rows(size_t input) const {
  return input < num_inputs() && gathered_nodes_.contains(cut_.feeds[input].node);
}

std::shared_ptr<const Plan> GraphFunction::plan_for(std::span<const Tensor> inputs) const {
  CacheKey key;
  key.reserve(inputs.size() * 4);
  for (const Tensor& input : inputs) add_to_key(key, input);
  return plans_.find_or_add(key, [&] { return std::make_shared<Plan>(*graph_, cut_, inputs); });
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
    if (!is_differentiable(graph_->output(at).spec.dtype) || !seen.insert(at.node).second) continue;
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
      const auto feed = std::lower_bound(cut_.feeds.begin(), cut_.feeds.end(), at);
      const bool is_fed = feed != cut_.feeds.end() && *feed == at;
      sources.emplace_back(is_fed ? inputs[feed - cut_.feeds.begin()] : graph_->output(at).known);
    }
    pass_on_lineage(sources, results.subspan(i, 1));
  }
}

std::vector<TensorSpec> GraphFunction::result_specs() const {
  std::vector<TensorSpec> specs;
  for (const Endpoint at : cut_.fetches) specs.push_back(graph_->output(at).spec);
  return specs;
}

Traced trace(TraceGraph::Kind kind, const std::vector<TensorSpec>& specs, std::span<const Tensor> examples,
             const TensorFunction& body) {
  const auto graph = std::make_shared<TraceGraph>(kind);
  if (kind == TraceGraph::Kind::body) note_part_of_current_trace(graph);
  const ScopeExit close([&] { graph->close(); });
  const bool checked = kind == TraceGraph::Kind::body && values_are_checked();
  const ModeScope mode(graph);
  const OriginScope in_trace = OriginScope::in_trace(__builtin_frame_address(0));
  const ScopeGuard checking = checked ? check_numerics() : ScopeGuard(nullptr);
  Tensors parameters;
  for (size_t i = 0; i < specs.size(); ++i) {
    parameters.push_back(graph->add_parameter(specs[i], examples.empty() ? Tensor() : examples[i]));
  }
  GraphCut cut = graph->finish(body(parameters));
  return {std::make_shared<GraphFunction>(graph, std::move(cut)), graph->captures};
}

std::vector<TensorSpec> specs_of(std::span<const Tensor> tensors) {
  std::vector<TensorSpec> specs;
  for (const Tensor& tensor : tensors) specs.push_back({tensor.dtype(), tensor.shape()});
  return specs;
}

Tensors as_values(Tensors tensors) {
  for (Tensor& tensor : tensors) {
    if (impl(tensor).role != Role::value) tensor = identity(tensor);
  }
  return tensors;
}

Tensors joined(Tensors first, std::span<const Tensor> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace tapeflow
