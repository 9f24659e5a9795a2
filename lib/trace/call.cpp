#include "lib/trace/call.hpp"

#include <algorithm>

#include "lib/dispatch/value_check.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/trace/pullback.hpp"

namespace tapeflow {
namespace {

/// The payload of a Call's last output.
struct History : Payload {
  explicit History(EffectLog effects) : log(std::move(effects)) {}
  EffectLog log;
};

Tensor history_tensor(EffectLog log) { return bare_tensor(uint8, {0}, std::make_unique<History>(std::move(log))); }

/// Runs the function in the fastest way that fills `log` if that is needed, and that lets `check_numerics` see each op.
Tensors run_function(const Evaluation& e, const Tensors& inputs, EffectLog& log) {
  const auto function = e.call.attr<CallablePointer>("function");
  const Routine* routine = as_routine(function);
  const bool needs_log = routine == nullptr || (routine->has_effects() && e.last_output_used);
  if (!needs_log && !values_are_checked()) return routine->run(inputs);

  const EffectScope effects = EffectScope::logging(log);
  return function->call(inputs);
}

void check_results(const OpCall& call, const Tensors& results) {
  const int expected = call.num_outputs() - 1;  // The history is not one of the function's results.
  if (std::ssize(results) != expected) fail("the function gave {} results, not {}", results.size(), expected);
  for (int i = 0; i < expected; ++i) {
    const DType dtype = call.output_dtype(i);
    const Shape& shape = call.output_shape(i);
    if (results[i].dtype() != dtype || !shape.is_compatible_with(results[i].shape())) {
      fail("result {} is {}, not {}", i, describe(results[i]), describe(dtype, shape));
    }
  }
}

void evaluate_call(const Evaluation& e) {
  Tensors inputs;
  for (const Input& input : e.inputs) inputs.push_back(*input);

  const IsolatedScope isolated;
  EffectLog log;
  const Tensors results = run_function(e, inputs, log);
  check_results(e.call, results);
  std::copy(results.begin(), results.end(), e.outputs.begin());
  e.outputs.back() = history_tensor(std::move(log));
}

Shapes output_shapes(const OpCall& call) {
  if (call.attr<CallablePointer>("function") == nullptr) fail("the function is null");
  auto shapes = call.attr<Shapes>("output_shapes");
  shapes.push_back({0});  // The history.
  return shapes;
}

constexpr OpDef kCall = evaluated_by(evaluate_call, OpDef("Call"))
                            .inputs("input", "Tin")
                            .outputs("output", "Tout")
                            .output("history", uint8)
                            .attr("Tin", AttrKind::type_list)
                            .attr("function", AttrKind::function)
                            .attr("Tout", AttrKind::type_list)
                            .attr("output_shapes", AttrKind::shape_list)
                            .shapes(output_shapes)
                            .gradients(kInputs, gradients_of_call);

std::vector<Attr> call_attrs(CallablePointer function, const std::vector<TensorSpec>& outputs) {
  std::vector<DType> dtypes;
  Shapes shapes;
  for (const TensorSpec& output : outputs) {
    dtypes.push_back(output.dtype);
    shapes.push_back(output.shape);
  }
  return {std::move(function), dtypes, shapes};
}

}  // namespace

const EffectLog& log_of(const Tensor& history) {
  const auto* found = dynamic_cast<const History*>(storage_of(history).payload.get());
  if (found == nullptr) fail("the history of a Call cannot be fed");
  return found->log;
}

bool is_call_op(const OpDef& op) { return &op == &kCall; }

OpList call_ops() {
  static constexpr const OpDef* kOps[] = {&kCall};
  return kOps;
}

Tensors call_op(CallablePointer function, const Tensors& inputs, const std::vector<TensorSpec>& outputs,
                std::string_view name) {
  Tensors results = execute_all(kCall, inputs_of(inputs), call_attrs(std::move(function), outputs), name);
  results.pop_back();
  return results;
}

Tensors record_call(CallablePointer function, const Tensors& inputs, const Tensors& outputs, EffectLog log) {
  Tensors results;
  for (const Tensor& output : outputs) results.push_back(view_tensor(output, output.shape()));
  results.push_back(history_tensor(std::move(log)));
  Recorder::offer(nullptr, kCall, inputs_of(inputs), call_attrs(std::move(function), specs_of(outputs)), results);
  results.pop_back();
  return results;
}

}  // namespace tapeflow
