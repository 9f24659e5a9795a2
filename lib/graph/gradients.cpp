// Differentiating a graph: its nodes become records, and the tape's sweep does the rest.
#include "tapeflow/graph/gradients.hpp"

#include <algorithm>

#include "lib/dispatch/context.hpp"
#include "lib/graph/first_generation/gating.hpp"
#include "lib/graph/first_generation/placement.hpp"
#include "lib/graph/scopes.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/support/op.hpp"
#include "tape/sweep.hpp"

namespace tapeflow {
namespace {

/// The open graph to which all the `ys` belong. Throws if there is none.
GraphImpl& common_graph(const Tensors& ys) {
  const auto is_symbolic = [](const Tensor& y) { return y.is_symbolic(); };
  if (ys.empty() || !std::all_of(ys.begin(), ys.end(), is_symbolic)) {
    fail("gradients: the ys must be one or more symbolic tensors; in eager mode use a tf::GradientTape");
  }
  GraphImpl& graph = graph_of(ys[0]);
  graph.require_open();
  for (const Tensor& y : ys) {
    if (&graph_of(y) != &graph) fail("gradients: {} and {} belong to different graphs", ys[0].name(), y.name());
  }
  return graph;
}

/// The graph's own tensor for each source. A source that the graph never captured is left as it is, so its gradient
/// comes out unconnected.
Tensors tensors_in(GraphImpl& graph, const Sources& sources) {
  Tensors tensors = VariableAccess::targets(sources);
  for (Tensor& tensor : tensors) {
    if (const auto at = graph.find(tensor)) {
      tensor = graph.tensor(*at);
    } else if (tensor.is_symbolic() && graph.is_user_graph()) {
      fail("gradients: {} belongs to another graph", tensor.name());
    }
  }
  return tensors;
}

/// Records the nodes that depend on one of the `xs`, up to the last of the `ys`, as a tape would have recorded them.
void record_nodes(GraphImpl& graph, const Tensors& ys, const Tensors& xs, Recording& recording) {
  std::vector<bool> depends_on_x(graph.size());
  int first = graph.size();
  for (const Tensor& x : xs) {
    if (!graph.find(x)) continue;
    recording.watch(x);
    const int index = endpoint_of(x).node;
    depends_on_x[index] = true;
    first = std::min(first, index);
  }
  int last = 0;
  for (const Tensor& y : ys) last = std::max(last, endpoint_of(y).node);

  const auto comes_from_x = [&](Endpoint at) -> bool { return depends_on_x[at.node]; };
  for (int index = first; index <= last; ++index) {
    const Node& node = graph.node(index);
    if (std::none_of(node.inputs.begin(), node.inputs.end(), comes_from_x)) continue;
    const Operation operation = GraphAccess::operation(graph, index);
    recording.record(*node.op, inputs_of(operation.inputs()), node.attrs, operation.outputs(), index);
    depends_on_x[index] = true;
  }
}

}  // namespace

Gradients gradients(const TensorList& ys, const Sources& xs, const GradientsOptions& options) {
  GraphImpl& graph = common_graph(ys);
  const Tensors sources = tensors_in(graph, xs);
  Recording recording;
  record_nodes(graph, ys, sources, recording);

  // The nodes that one forward node's rules make go in a name scope of their own, as in `gradients/mul_grad/`.
  const auto around_rules = [&](const Record& record, const std::function<void()>& run_rules,
                                std::span<Gradient> results) {
    const Node& forward = graph.node(record.node);
    const SettingsScope scope(graph);
    graph.settings.scope = graph.names.claim(graph.settings.scope, forward.name + "_grad");
    if (options.colocate_gradients_with_ops) {
      graph.settings.placement = placement_beside(record.node, forward.placement);
    }
    run_rules();
    if (options.gate_gradients) gate_results_of_rule(results);
  };

  const ModeScope mode(graph.shared_from_this());
  const auto scope = name_scope(options.name);
  return sweep(recording, ys, sources,
               {.seeds = checked_seeds(ys, options.grad_ys),
                .stops = tensors_in(graph, options.stop_gradients),
                .unconnected = options.unconnected,
                .release = true,
                .collect_terms = options.aggregation_method == AggregationMethod::add_n,
                .around = around_rules});
}

}  // namespace tapeflow
