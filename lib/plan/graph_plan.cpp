#include "lib/plan/graph_plan.hpp"

#include "lib/plan/passes/passes.hpp"

namespace tapeflow {
namespace {

/// The merged batch weight of the constants that the cut needs. It is taken from the graph rather than the program,
/// because constant folding drops the weights.
BatchWeight weight_of_constants(const GraphImpl& graph, const GraphCut& cut) {
  BatchWeight weight;
  if (!batch_weights_are_followed()) return weight;
  for (const int index : needed_nodes(graph, cut)) {
    const Node& node = graph.node(index);
    if (node.is_source()) weight.merge(batch_weight_of(node.outputs[0].known));
  }
  return weight;
}

/// Frees what lowering and the passes left behind, since a function keeps many plans for a long time.
Program compacted(Program program) {
  std::vector<char> is_used(program.values.size());
  const auto mark = [&](const std::vector<ValueId>& values) {
    for (const ValueId value : values) is_used[value] = 1;
  };
  mark(program.arguments);
  mark(program.results);
  for (const Step& step : program.steps) {
    mark(step.inputs);
    mark(step.outputs);
  }
  for (size_t value = 0; value < is_used.size(); ++value) {
    if (is_used[value] == 0) program.values[value] = Tensor();
  }
  program.steps.shrink_to_fit();
  return program;
}

}  // namespace

GraphPlan::GraphPlan(const GraphImpl& graph, const GraphCut& cut, std::span<const Tensor> fed,
                     const GivenConstants& given)
    : GraphPlan(lower(graph, cut, fed, backend_for(graph), given), graph, cut) {}

GraphPlan::GraphPlan(Program lowered, const GraphImpl& graph, const GraphCut& cut)
    : constants_weight_(weight_of_constants(graph, cut)),
      summed_results_(find_summed_results(lowered)),
      plan_(compacted(optimized(std::move(lowered)))) {
  plan_.backend().finish();
}

pool::Vector<Tensor> GraphPlan::run_with_batch_weights(std::span<const Tensor> arguments) const {
  const PlanWeightScope weight(constants_weight_, arguments);
  pool::Vector<Tensor> results = plan_.run(arguments);
  for (size_t i = 0; i < results.size(); ++i) mark_batch_weight({&results[i], 1}, weight_of_result(i, arguments));
  return results;
}

BatchWeight GraphPlan::weight_of_result(size_t position, std::span<const Tensor> arguments) const {
  const auto summed = summed_results_.find(position);
  if (summed == summed_results_.end()) return PlanWeightScope::current();

  const UnsummedSources& sources = summed->second;
  BatchWeight weight = sources.has_constants ? constants_weight_ : BatchWeight();
  for (const size_t argument : sources.arguments) weight.merge(batch_weight_of(arguments[argument]));
  return weight;
}

}  // namespace tapeflow
