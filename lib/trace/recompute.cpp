// A recomputed function is a Call op, whose gradient runs the function again anyway.
#include <algorithm>

#include "lib/core/fail.hpp"
#include "lib/trace/call.hpp"
#include "lib/trace/outside_uses.hpp"
#include "tapeflow/custom_gradient.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow {
namespace {

Tensors add_call_node(const TensorFunction& body, Tensors arguments) {
  for (Tensor& argument : arguments) {
    if (impl(argument).role != Role::value) argument = identity(argument);
  }
  const Traced traced = trace(TraceGraph::Kind::body, specs_of(arguments), arguments, body);
  return call_op(traced.function, joined(arguments, traced.captures), traced.function->result_specs(), "recompute");
}

/// A reference that has been rebound since the first run would otherwise lose its gradient in silence.
TensorFunction using_again(Tensors captures, TensorFunction body) {
  return [captures = std::move(captures), body = std::move(body)](const Tensors& arguments) {
    const ObservedCall again = observe_call(body, arguments);
    for (const Tensor& capture : captures) {
      const auto is_capture = [&](const Tensor& used) { return impl(used).id == impl(capture).id; };
      if (std::any_of(again.outside.begin(), again.outside.end(), is_capture)) continue;
      fail(
          "recompute_grad: the function used a captured {} the first time, but not when it ran again; capture by "
          "value whatever changes before the backward pass",
          describe(capture));
    }
    return again.results;
  };
}

}  // namespace

Tensors detail::call_recomputed(const FlatFunction& now, FlatFunction again, const Tensors& arguments) {
  const ModeScope mode(graph_for_call(arguments));
  if (current_graph() != nullptr) return add_call_node(now, arguments);
  if (this_context.recorders == nullptr) return now(arguments);

  EffectLog log;
  ObservedCall first = [&] {
    const HiddenScope hidden;
    const EffectScope effects = EffectScope::logging(log);
    return observe_call(now, arguments);
  }();
  if (graph_for_call(first.results) != nullptr) {
    fail("recompute_grad: the function captured a symbolic tensor in eager mode; call it under graph.as_default()");
  }
  std::erase_if(first.outside, [](const Tensor& tensor) { return !Recorder::any_tracks(tensor); });
  const auto closure =
      std::make_shared<Closure>(using_again(first.outside, std::move(again)), arguments.size(), !log.empty());
  return record_call(closure, joined(arguments, first.outside), first.results, std::move(log));
}

}  // namespace tapeflow
