// The one entry point of all ops. An op runs at once, or becomes a node of the current graph, or, in eager mode with a
// symbolic input, becomes a node of that input's graph. Then the recorders are told of it.
#include "lib/core/errors/fail.hpp"
#include "lib/dispatch/checked_call.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/dispatch/flat_elementwise.hpp"
#include "lib/dispatch/observer.hpp"

namespace tapeflow {
namespace {

/// The graph that gets the node: the current one, else that of a symbolic input. Null if the op runs now.
Tracer* graph_for(ListOf<Input> inputs) {
  if (this_context.tracer != nullptr) return this_context.tracer;
  for (const Input& input : inputs) {
    if (const Symbol* symbol = symbol_of(*input)) return symbol->graph.get();
  }
  return nullptr;
}

// Tapes tell tensors apart by id, so a result that may have existed before is replaced by a view, which has a new id.
void refresh_ids(std::span<Tensor> results) {
  for (Tensor& result : results) {
    const TensorImpl& head = impl(result);
    if (head.role == Role::value && !head.symbolic) result = view_tensor(result, head.shape);
  }
}

void run_observed(const CheckedCall& checked, ListOf<Input> inputs, std::span<Tensor> results) {
  const auto start = std::chrono::steady_clock::now();
  checked.run(results);
  const auto end = std::chrono::steady_clock::now();
  this_context.observer->ran({.op = checked.call.op().name(),
                              .inputs = inputs,
                              .outputs = results,
                              .attrs = checked.call.attrs(),
                              .backward = this_context.in_backward_pass,
                              .traced = false,
                              .start = start,
                              .end = end});
}

void run_eagerly(const CheckedCall& checked, ListOf<Input> inputs, std::span<Tensor> results) {
  if (this_context.observer == nullptr) {
    checked.run(results);
  } else {
    run_observed(checked, inputs, results);
  }
  // A kernel's outputs are always new tensors, but an `evaluate` function may return existing ones.
  if (behaviour(checked.call.op()).evaluate != nullptr) refresh_ids(results);
}

void run_or_add_node(const CheckedCall& checked, Tracer* graph, ListOf<Input> inputs, std::string_view name,
                     std::span<Tensor> results) {
  if (graph == nullptr) {
    run_eagerly(checked, inputs, results);
    return;
  }
  const ModeScope mode(graph->shared_from_this());
  Tensors outputs = graph->add_node(checked.call, inputs, name);
  std::move(outputs.begin(), outputs.end(), results.begin());
}

/// The same for a stateful op in an EffectScope, which logs the outputs or supplies them from a log.
void run_in_effect_scope(const CheckedCall& checked, Tracer* graph, ListOf<Input> inputs, std::string_view name,
                         std::span<Tensor> results) {
  Tensors outputs = this_context.effects->intercept([&] {
    Tensors computed(results.size());
    run_or_add_node(checked, graph, inputs, name, computed);
    return computed;
  });
  if (outputs.size() != results.size()) fail("a recomputed function ran other stateful ops than it did the first time");
  std::move(outputs.begin(), outputs.end(), results.begin());
  refresh_ids(results);
}

void dispatch(const CheckedCall& checked, ListOf<Input> inputs, std::string_view name, std::span<Tensor> results) {
  const OpDef& op = checked.call.op();
  Tracer* graph = graph_for(inputs);
  if (this_context.effects != nullptr && this_context.effects->applies() && has_effects(checked.call)) {
    run_in_effect_scope(checked, graph, inputs, name, results);
  } else {
    run_or_add_node(checked, graph, inputs, name, results);
  }
  Recorder::offer(graph, op, inputs, checked.call.attrs(), results);
  if (is_elementwise(op)) drop_reused_input(inputs, results[0]);
}

// Kept out of line, so that the fast path of `execute` does not pay for this function's large stack frame.
[[gnu::noinline]] Tensor execute_checked(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs,
                                         const std::string_view& name) {
  const CheckedCall checked(op, inputs, attrs);
  if (checked.outputs.size() != 1) fail("{}: has {} outputs; call execute_all", op.name(), checked.outputs.size());
  Tensor result;
  dispatch(checked, inputs, name, {&result, 1});
  return result;
}

template <int kInputs>
Tensor execute_elementwise(const OpDef& op, ListOf<Input> inputs, const std::string_view& name) {
  FlatCall<kInputs> flat(op, inputs.data());
  return flat.check() ? flat.run() : execute_checked(op, inputs, {}, name);
}

}  // namespace

Tensor execute(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs, std::string_view name) {
  if (attrs.empty()) {
    if (inputs.size() == 1) return execute_elementwise<1>(op, inputs, name);
    if (inputs.size() == 2) return execute_elementwise<2>(op, inputs, name);
    if (inputs.size() == 3) return execute_elementwise<3>(op, inputs, name);
  }
  return execute_checked(op, inputs, attrs, name);
}

Tensors execute_all(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs, std::string_view name) {
  const CheckedCall checked(op, inputs, attrs);
  Tensors results(checked.outputs.size());
  dispatch(checked, inputs, name, results);
  return results;
}

}  // namespace tapeflow
