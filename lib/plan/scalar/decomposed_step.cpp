#include "lib/plan/scalar/decomposed_step.hpp"

#include "lib/dispatch/context.hpp"
#include "lib/plan/lower.hpp"

namespace tapeflow {

std::optional<Program> decomposed_step(const Program& program, const Step& step) {
  if (!step.is_plain_kernel() || !step.op->has_decomposition() || !step.op->can_decompose(step.attrs)) {
    return std::nullopt;
  }

  const IsolatedScope isolated;
  const Graph graph;
  const auto in_graph = graph.as_default();
  GraphImpl& nodes = GraphAccess::impl(graph);
  GraphCut cut;
  Tensors fed;
  Tensors inputs;
  for (const ValueId value : step.inputs) {
    const Tensor parameter = placeholder(program.dtype(value), program.shape(value));
    cut.feeds.push_back(endpoint_of(parameter));
    fed.push_back(program.values[value]);
    inputs.push_back(program.is_constant(value) ? program.values[value] : parameter);
  }
  for (const Tensor& output : step.op->decompose(inputs, step.attrs)) {
    cut.fetches.push_back(nodes.capture(output, {}, "result"));
  }

  Program decomposed = lower(nodes, cut, fed, program.backend);
  for (Step& part : decomposed.steps) part.provenance = {};  // The origins belong to the graph.
  return decomposed;
}

}  // namespace tapeflow
