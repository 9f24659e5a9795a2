// Differentiating a graph: its nodes become records, and the tape's sweep does the rest.
#include "tapeflow/graph/gradients.hpp"

#include <algorithm>

#include "lib/dispatch/context.hpp"
#include "lib/graph/scopes.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/support/op.hpp"
#include "tape/sweep.hpp"

namespace tapeflow {
namespace {

/// Each tensor as the graph knows it. One that it never captured stays as it is, and nothing connects to it.
Tensors within(GraphImpl& graph, Tensors tensors) {
  for (Tensor& tensor : tensors) {
    if (const auto at = graph.find(tensor)) {
      tensor = graph.tensor(*at);
    } else if (tensor.is_symbolic() && graph.is_graph()) {
      fail("gradients: {} belongs to another graph", tensor.name());
    }
  }
  return tensors;
}

void record_nodes(GraphImpl& graph, const Tensors& ys, const Tensors& xs, Recording& recording) {
  int first = graph.size();
  int last = 0;
  std::vector<char> reached(graph.size());
  for (const Tensor& x : xs) {
    if (!graph.find(x)) continue;
    recording.watch(x);
    reached[endpoint_of(x).node] = 1;
    first = std::min(first, endpoint_of(x).node);
  }
  for (const Tensor& y : ys) last = std::max(last, endpoint_of(y).node);

  for (int index = first; index <= last; ++index) {
    const Node& node = graph.node(index);
    if (std::none_of(node.inputs.begin(), node.inputs.end(), [&](Endpoint at) { return reached[at.node] != 0; }))
      continue;
    const Operation operation = GraphAccess::operation(graph, index);
    recording.record(*node.op, inputs_of(operation.inputs()), node.attrs, operation.outputs(), index);
    reached[index] = 1;
  }
}

void gate(std::span<Gradient> results) {
  Tensors values;
  for (const Gradient& result : results) {
    if (result.connected()) values.push_back(result.is_sparse() ? result.slices().values : result.dense());
  }
  if (values.size() < 2) return;
  const auto scope = name_scope("tuple");
  const auto after_all = control_dependencies({group(values)});
  auto value = values.begin();
  for (Gradient& result : results) {
    if (!result.connected()) continue;
    detail::GradientParts parts = detail::take_apart(result);
    parts.slices.values = identity(*value++, {.name = "control_dependency"});
    result = detail::put_together(std::move(parts));
  }
}

}  // namespace

Gradients gradients(const TensorList& ys, const Sources& xs, const GradientsOptions& options) {
  const auto is_symbolic = [](const Tensor& y) { return y.is_symbolic(); };
  if (ys.empty() || !std::all_of(ys.begin(), ys.end(), is_symbolic)) {
    fail("gradients: the ys must be one or more symbolic tensors; in eager mode use a tf::GradientTape");
  }
  GraphImpl& graph = graph_of(ys[0]);
  graph.require_open();
  for (const Tensor& y : ys) {
    if (&graph_of(y) != &graph) fail("gradients: {} and {} belong to different graphs", ys[0].name(), y.name());
  }
  const Tensors sources = within(graph, VariableAccess::targets(xs));
  Recording recording;
  record_nodes(graph, ys, sources, recording);

  const auto around = [&](const Record& record, const std::function<void()>& run_rules, std::span<Gradient> results) {
    const Node& forward = graph.node(record.node);
    const SettingsScope scope(graph);
    graph.settings.scope = graph.names.claim(graph.settings.scope, forward.name + "_grad");
    if (options.colocate_gradients_with_ops) {
      graph.settings.device = forward.device;
      graph.settings.colocated_with = forward.colocated_with >= 0 ? forward.colocated_with : record.node;
    }
    run_rules();
    if (options.gate_gradients) gate(results);
  };
  const ModeScope mode(graph.shared_from_this());
  const auto scope = name_scope(options.name);
  return sweep(recording, ys, sources,
               {.seeds = checked_seeds(ys, options.grad_ys),
                .stops = within(graph, VariableAccess::targets(options.stop_gradients)),
                .unconnected = options.unconnected,
                .release = true,
                .collect_terms = options.aggregation_method == AggregationMethod::add_n,
                .around = around});
}

}  // namespace tapeflow
