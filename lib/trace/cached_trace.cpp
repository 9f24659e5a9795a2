#include "lib/trace/cached_trace.hpp"

#include <algorithm>
#include <cstring>

#include "lib/dispatch/value_check.hpp"
#include "lib/ops/train/batch_weight.hpp"
#include "lib/trace/trace_check.hpp"

namespace tapeflow {
namespace {

/// Whether an argument is known to have the values of `expected`, which has the same dtype.
bool has_values(const Tensor& argument, const Tensor& expected) {
  const Tensor* known = known_value(argument);
  if (known == nullptr || impl(*known).shape != impl(expected).shape) return false;
  return expected.size() == 0 || std::memcmp(impl(*known).data, impl(expected).data, impl(expected).bytes()) == 0;
}

/// A graph that gets a copy of a trace's nodes is valid only while the trace is, so it inherits its conditions.
void pass_conditions_to(GraphImpl& outer, const CachedTrace& trace, const Tensors& inputs) {
  const TraceGraph& inner = trace.graph();
  for (const auto& guard : inner.guards) outer.guard(guard);
  trace.captures.add_reads_to_open_traces();
  // A Function that was made by the code being traced may have captured that code's locals, which are soon gone.
  if (!trace.pointers.empty() && HandleWatch::is_older_than_open_traces(trace.function_id)) {
    outer.guard([pointers = trace.pointers] { return pointers.are_unchanged(); });
  }
  if (!outer.is_user_graph()) static_cast<TraceGraph&>(outer).inherit_alias_dependence(inner);
  for (const auto& [position, value] : inner.specialized) {
    const Tensor& input = inputs[position];
    if (input.is_symbolic()) graph_of(input).specialize(input);
  }
}

/// A Graph runs only the nodes that a fetch needs, so there a function's results must wait for its effects.
Tensors call_with_results_after_effects(const GraphFunction& function, const Tensors& inputs) {
  Tensors results;
  const Operation effects = group_effects([&] { results = function.call(inputs); });
  const auto after_effects = control_dependencies({effects});
  for (Tensor& result : results) result = identity(result);
  return results;
}

}  // namespace

bool CachedTrace::is_valid_for(std::span<const Tensor> arguments) const {
  if (captures.is_stale() || !pointers.are_unchanged()) return false;
  if (graph().depends_on_aliases && graph().alias_pattern(arguments) != alias_pattern) return false;
  for (const auto& [position, value] : graph().specialized) {
    if (!has_values(arguments[position], value)) return false;
  }
  for (const auto& [position, shape] : graph().specialized_shapes) {
    if (impl(arguments[position]).shape != shape) return false;
  }
  return std::all_of(graph().guards.begin(), graph().guards.end(), [](const auto& holds) { return holds(); });
}

bool CachedTrace::is_observed(std::span<const Tensor> arguments) const {
  if (this_context.effects != nullptr) return true;
  if (this_context.recorders == nullptr) return false;
  const Tensors& embedded = graph().embedded;
  return values_are_checked() || std::any_of(arguments.begin(), arguments.end(), Recorder::any_tracks) ||
         std::any_of(embedded.begin(), embedded.end(), Recorder::any_tracks);
}

Tensors CachedTrace::run_observed(std::span<const Tensor> arguments) const {
  if (this_context.effects != nullptr || values_are_checked()) return replay(arguments);
  // The results of a Branch get the batch weight of its inputs. A sum over the replicas must have none, and a captured
  // batch is not an input.
  if (batch_weights_are_followed()) return replay(arguments);

  CacheKey is_tracked;
  for (const Tensor& tensor : graph().embedded) is_tracked.push_back(Recorder::any_tracks(tensor) ? 1 : 0);
  const auto function = taped.find_or_add(is_tracked, [&] {
    return std::make_shared<TapedFunction>(*traced.function, Flags(is_tracked.begin(), is_tracked.end()));
  });
  return function->can_run() ? function->call(arguments) : replay(arguments);
}

Tensors CachedTrace::replay(std::span<const Tensor> arguments) const {
  const GraphFunction& function = *traced.function;
  const Tensors inputs = joined(Tensors(arguments.begin(), arguments.end()), traced.captures);
  GraphImpl* outer = current_graph();
  if (outer == nullptr) return function.call(inputs);

  pass_conditions_to(*outer, *this, inputs);
  note_inner_trace(function.shared_graph());
  if (outer->is_user_graph() && function.changes_state()) return call_with_results_after_effects(function, inputs);
  return function.call(inputs);
}

}  // namespace tapeflow
