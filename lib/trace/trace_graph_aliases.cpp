// Arguments of a traced function that are the same tensor as each other, or as a captured tensor.
//
// In the eager call `f(x, x)`, a tape inside `f` that watches the first argument also watches the second. In a trace
// they are two parameters. So a tape asks for the aliases of what it watches, and the trace is then reused only for
// calls whose arguments alias in the same way.
#include <algorithm>

#include "lib/trace/trace_graph.hpp"

namespace tapeflow {

// For a parameter of a function that is being traced, the argument that it stands for, followed through the functions
// around it. Any other tensor is its own counterpart.
const Tensor& TraceGraph::eager_counterpart(const Tensor& tensor) {
  if (!tensor.is_symbolic() || graph_of(tensor).is_user_graph()) return tensor;
  const auto& graph = static_cast<const TraceGraph&>(graph_of(tensor));
  const int index = endpoint_of(tensor).node;
  const bool is_parameter = index < graph.num_parameters_;
  if (graph.kind_ != Kind::function || graph.closed_ || !is_parameter) return tensor;
  return eager_counterpart(graph.examples_[index]);
}

Tensors TraceGraph::aliases_of(const Tensor& tensor) {
  const Tensor& counterpart = eager_counterpart(tensor);
  const uint64_t id = impl(counterpart).id;
  Tensors aliases{counterpart};
  for (TraceGraph* graph = this; graph != nullptr; graph = graph->outer_trace()) {
    // A tensor that was computed in a trace cannot be an argument of that trace, or of those around it.
    if (counterpart.is_symbolic() && &graph_of(counterpart) == graph) break;
    if (graph->kind_ != Kind::function) continue;

    graph->depends_on_aliases = true;
    if (!tensor.is_symbolic()) graph->unimported_captures_.insert(id);
    for (int i = 0; i < graph->num_parameters_; ++i) {
      const Tensor& argument = eager_counterpart(graph->examples_[i]);
      if (impl(argument).id == id) aliases.push_back(graph->tensor(graph->feeds_[i]));
    }
  }
  return aliases;
}

void TraceGraph::inherit_alias_dependence(const TraceGraph& inner) {
  if (!inner.depends_on_aliases) return;
  for (TraceGraph* graph = this; graph != nullptr; graph = graph->outer_trace()) {
    if (graph->kind_ != Kind::function) continue;
    graph->depends_on_aliases = true;
    graph->unimported_captures_.insert(inner.unimported_captures_.begin(), inner.unimported_captures_.end());
    for (const Tensor& capture : inner.embedded) graph->unimported_captures_.insert(impl(capture).id);
  }
}

// An argument's number is minus its id if the trace has also captured it, one more than the position of the previous
// argument that is the same tensor if there is one, and otherwise 0.
pool::Vector<int64_t> TraceGraph::alias_pattern(std::span<const Tensor> arguments) const {
  pool::Vector<int64_t> pattern(arguments.size());
  pool::Vector<std::pair<uint64_t, int64_t>> ids_and_positions;
  for (int64_t position = 0; position < std::ssize(arguments); ++position) {
    const Tensor& argument = eager_counterpart(arguments[position]);
    const uint64_t id = impl(argument).id;
    if (!is_differentiable(impl(argument).dtype)) continue;
    if (find(argument) || unimported_captures_.contains(id)) {
      pattern[position] = -static_cast<int64_t>(id);
    } else {
      ids_and_positions.emplace_back(id, position);
    }
  }

  std::sort(ids_and_positions.begin(), ids_and_positions.end());
  for (size_t i = 1; i < ids_and_positions.size(); ++i) {
    const auto [id, position] = ids_and_positions[i];
    const auto [earlier_id, earlier_position] = ids_and_positions[i - 1];
    if (id == earlier_id) pattern[position] = 1 + earlier_position;
  }
  return pattern;
}

}  // namespace tapeflow
