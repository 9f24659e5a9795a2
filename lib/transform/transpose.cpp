#include "lib/transform/transpose.hpp"

#include <algorithm>

#include "lib/graph/liveness.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/trace/control/control.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/tape.hpp"

namespace tapeflow {
namespace {

/// Whether an op that a tape cannot differentiate gets a value that depends on the arguments. The derivative would then
/// miss that dependence.
bool hides_dependence(const GraphFunction& function, size_t num_arguments) {
  const GraphImpl& graph = function.graph();
  Flags is_argument(num_arguments, true);
  is_argument.resize(function.num_inputs(), false);
  const std::set<Endpoint> dependent = differentiable_from(graph, function.cut(), is_argument);

  for (const int index : needed_nodes(graph, function.cut())) {
    const Node& node = graph.node(index);
    if (node.outputs.empty() || node.op->has(Trait::shape_only)) continue;
    const bool is_dependent = std::ranges::any_of(node.inputs, [&](Endpoint at) { return dependent.contains(at); });
    const auto is_floating_output = [](const NodeOutput& output) { return is_differentiable(output.spec.dtype); };
    const bool passes_gradient =
        !node.hidden && !node.op->has(Trait::no_derivative) && std::ranges::any_of(node.outputs, is_floating_output);
    if (is_dependent && !passes_gradient) return true;
  }
  return false;
}

/// It takes the point at which the function is differentiated, and then the upstream gradients of its results.
TraceResult trace_derivative(const TraceResult& function, const std::vector<TensorSpec>& arguments) {
  std::vector<TensorSpec> specs = arguments;
  const std::vector<TensorSpec> results = function.function->result_specs();
  specs.insert(specs.end(), results.begin(), results.end());
  return trace_body(specs, [&](const Tensors& parameters) {
    const Tensors point(parameters.begin(), parameters.begin() + std::ssize(arguments));
    const Tensors upstream(parameters.begin() + std::ssize(arguments), parameters.end());
    GradientTape tape({.watch_accessed_variables = false});
    tape.watch(point);
    const Tensors values = function.function->call(joined(point, function.captures));

    Tensors dense;
    for (const Gradient& gradient : tape.gradient(values, point, {upstream, Unconnected::zero})) {
      dense.push_back(gradient.dense());
    }
    return dense;
  });
}

/// The transpose of a norm's gradient searches its seeds for the NaN that marks a second derivative which does not
/// exist. A pass that produces such a NaN has already been rejected by `hides_dependence`, so the search could find
/// nothing here, and this removes it.
TraceResult without_search_for_marks(const TraceResult& derivative) {
  const GraphFunction& function = *derivative.function;
  const auto is_mark = [](const Node& node) { return node.op == &patterns::mark_lost_derivative; };
  if (!any_node(function, is_mark)) return derivative;

  const auto run_node = [&](const NodeReplay& replayed) {
    if (!is_mark(replayed.node)) return replayed.run_op();
    const Tensors& inputs = replayed.inputs;
    return Tensors{execute(patterns::mark_lost_derivative, {inputs[0], inputs[1], zeros_like(inputs[2])})};
  };
  std::vector<TensorSpec> specs = function.input_specs();
  specs.resize(specs.size() - derivative.captures.size());
  return trace_body(specs, [&](const Tensors& parameters) {
    return replay(function.graph(), function.cut(), joined(parameters, derivative.captures), run_node);
  });
}

}  // namespace

std::optional<TraceResult> transpose_if_linear(const TraceResult& function, const std::vector<TensorSpec>& arguments) {
  if (hides_dependence(*function.function, arguments.size())) return std::nullopt;

  TraceResult derivative;
  try {
    derivative = without_search_for_marks(trace_derivative(function, arguments));
  } catch (const Error&) {
    return std::nullopt;  // A user's gradient op may have no gradient of its own.
  }

  // A backward pass is linear if its derivative is the same at every point.
  GraphCut cut = derivative.function->cut();
  cut.targets.clear();
  const Liveness liveness(derivative.function->graph(), cut, Liveness::Shapes::ignore);
  const auto is_used = [&](Endpoint at) { return liveness.is_used(at); };
  if (std::ranges::any_of(std::span(cut.feeds).first(arguments.size()), is_used)) return std::nullopt;
  return derivative;
}

Tensors call_transpose(const TraceResult& transpose, const Tensors& tangents, const Tensors& like) {
  Tensors point;
  for (const Tensor& tensor : like) point.push_back(ones_like(tensor));
  return transpose.function->call(joined(joined(point, tangents), transpose.captures));
}

}  // namespace tapeflow
