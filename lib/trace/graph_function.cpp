#include "lib/trace/graph_function.hpp"

#include "lib/dispatch/context.hpp"
#include "lib/dispatch/value_check.hpp"
#include "tapeflow/check_numerics.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow {

GraphFunction::GraphFunction(std::shared_ptr<const TraceGraph> graph, GraphCut cut)
    : graph_(std::move(graph)), cut_(std::move(cut)) {
  for (const int node : needed_nodes(*graph_, cut_)) has_effects_ = has_effects_ || graph_->node(node).has_effects;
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

std::vector<TensorSpec> GraphFunction::result_specs() const {
  std::vector<TensorSpec> specs;
  for (const Endpoint at : cut_.fetches) specs.push_back(graph_->output(at).spec);
  return specs;
}

Traced trace(TraceGraph::Kind kind, const std::vector<TensorSpec>& specs, std::span<const Tensor> examples,
             const TensorFunction& body) {
  const auto graph = std::make_shared<TraceGraph>(kind);
  const std::unique_ptr<TraceGraph, void (*)(TraceGraph*)> closer(graph.get(), [](TraceGraph* g) { g->close(); });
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
