// `custom_gradient`. The header's other function, `recompute_grad`, is in recompute.cpp.
//
// The forward function's ops are recorded as usual, so that second derivatives can pass through the tensors that the
// backward function captured. Its results then go through the op CustomGradient, which only hands them on. That op's
// rule gives their gradients to the backward function, instead of to the ops that computed them.
#include "tapeflow/autodiff/custom_gradient.hpp"

#include "lib/dispatch/forwarding.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/trace/control/branch/branch.hpp"
#include "lib/trace/custom_gradient/custom_gradient_op.hpp"
#include "lib/trace/custom_gradient/outside_uses.hpp"
#include "lib/trace/custom_gradient/result_uses.hpp"
#include "lib/trace/mode_of_inputs.hpp"
#include "tape/rule_call.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/graph/control_flow.hpp"

namespace tapeflow {
namespace {

/// Its inputs are the upstream gradients of the op's outputs, then those outputs, then its own captures. It is a plain
/// Callable, because only the gradient rule runs it, and so its effects must not make the op count as stateful.
class BackwardFunction final : public Callable {
 public:
  explicit BackwardFunction(TensorFunction body, bool changes_state = false)
      : body_(std::move(body)), changes_state_(changes_state) {}

  Tensors call(const Tensors& inputs) const override { return body_(inputs); }
  /// Whether it is known to assign, print or draw. Only a trace can tell.
  bool changes_state() const { return changes_state_; }

 private:
  TensorFunction body_;
  bool changes_state_;
};

Shapes result_shapes(const OpCall& call) {
  if (call.attr<CallablePointer>("backward") == nullptr) fail("the backward function is null");
  const CustomGradientInputs groups(call, call.num_inputs());
  if (!groups.fit()) fail("its attributes call for more than its {} inputs", call.num_inputs());

  Shapes shapes;
  for (const DType dtype : call.attr<std::vector<DType>>("Tout")) {
    const auto input = static_cast<int>(groups.first_result + std::ssize(shapes));
    if (call.dtype(input) != dtype) fail("input {} is {}, but Tout has {}", input, call.dtype(input), dtype);
    shapes.push_back(call.shape(input));
  }
  return shapes;
}

[[noreturn]] void fail_no_gradient_for(const Tensor& outside) {
  const Variable variable = variable_behind(outside);
  fail(
      "custom_gradient: a gradient is needed for {} {}, which the function uses but does not take as an argument; "
      "pass it as one and return its gradient too, or put tf::stop_gradient around its use",
      variable.defined() ? "the variable " + variable.name() : "the tensor", describe(outside));
}

/// The gradient of each argument.
Tensors call_backward(const Backward& b, const CustomGradientInputs& groups) {
  Tensors inputs;
  for (int output = 0; output < b.num_outputs(); ++output) inputs.push_back(b.upstream(output));
  for (int output = 0; output < b.num_outputs(); ++output) inputs.push_back(b.output(output));
  for (int input = groups.first_capture(); input < groups.first_result; ++input) inputs.push_back(b.input(input));
  const Tensors gradients = b.attr<CallablePointer>("backward")->call(inputs);

  if (std::ssize(gradients) != groups.num_arguments) {
    fail("custom_gradient: the backward function gave {} gradients for {} arguments; give zeros for one that has none",
         gradients.size(), groups.num_arguments);
  }
  return gradients;
}

/// A bool scalar that says whether any output's gradient is connected in this run, or an empty handle if one always is.
Tensor any_upstream_condition(const RuleCall& call) {
  Tensor any;
  for (int output = 0; output < call.num_outputs(); ++output) {
    if (!call.has_upstream(output)) continue;
    const Tensor condition = call.upstream_condition(output);
    if (!condition.defined()) return {};
    any = any.defined() ? any | condition : condition;
  }
  return any;
}

/// Sets the gradients from a branch, which calls the backward function only in the runs in which `is_reached` is true.
void set_gradients_if(const Tensor& is_reached, Backward& b, const CustomGradientInputs& groups) {
  std::vector<int> needed;
  for (int input = 0; input < groups.num_arguments; ++input) {
    if (b.needs(input)) needed.push_back(input);
  }
  const auto from_backward = [&] { return picked(call_backward(b, groups), needed); };
  const auto all_zeros = [&] {
    Tensors gradients;
    for (const int input : needed) gradients.push_back(zeros_like(b.input(input)));
    return gradients;
  };
  const Tensors gradients = detail::cond(is_reached, from_backward, all_zeros);
  for (size_t i = 0; i < needed.size(); ++i) b.set(needed[i], gradients[i]);
}

void custom_gradients(Backward& b) {
  const CustomGradientInputs groups(b, b.num_inputs());
  const auto num_arguments = static_cast<int>(groups.num_arguments);
  for (int input = num_arguments; input < groups.first_capture(); ++input) {
    if (b.needs(input)) fail_no_gradient_for(b.input(input));
  }

  // Eager code does not call a backward function that no gradient reaches, so a graph must not have its effects then.
  const auto* backward = dynamic_cast<const BackwardFunction*>(b.attr<CallablePointer>("backward").get());
  const bool changes_state = backward != nullptr && backward->changes_state();
  const Tensor is_reached = changes_state ? any_upstream_condition(static_cast<const RuleCall&>(b)) : Tensor();
  if (is_reached.defined()) {
    set_gradients_if(is_reached, b, groups);
    return;
  }

  const Tensors gradients = call_backward(b, groups);
  for (int input = 0; input < num_arguments; ++input) b.set(input, gradients[input]);
}

constexpr OpDef kCustomGradient = evaluated_by(forward_last_inputs, OpDef("CustomGradient"))
                                      .inputs("input", "Tin")
                                      .outputs("output", "Tout")
                                      .attr("Tin", AttrKind::type_list)
                                      .attr("backward", AttrKind::function)
                                      .attr("Tout", AttrKind::type_list)
                                      .attr("num_arguments", AttrKind::integer)
                                      .at_least(0)
                                      .attr("num_outside", AttrKind::integer)
                                      .at_least(0)
                                      .shapes(result_shapes)
                                      .gradients(kInputs | kOutputs, custom_gradients);

/// Traces the backward function so that it takes the upstream gradients and then the op's outputs. Where the user's
/// code captured the forward function's `results`, the trace uses those outputs instead.
TraceResult trace_backward(const TensorFunction& backward, const Tensors& results, const ResultUses& uses) {
  const TraceResult as_written = trace_body(specs_of(results), backward);
  return trace_body(specs_of(joined(results, results)), [&](const Tensors& parameters) {
    const Tensors gradients(parameters.begin(), parameters.begin() + std::ssize(results));
    const auto outputs = std::span(parameters).last(results.size());
    const Tensors captures = uses.recompute(as_written.captures, results, outputs);
    return as_written.function->call(joined(gradients, captures));
  });
}

}  // namespace

CustomGradientInputs::CustomGradientInputs(const OpAttributes& call, int num_inputs)
    : num_arguments(call.attr<int64_t>("num_arguments")),
      num_outside(call.attr<int64_t>("num_outside")),
      first_result(num_inputs - std::ssize(call.attr<std::vector<DType>>("Tout"))) {}

bool is_custom_gradient(const OpDef& op) { return &op == &kCustomGradient; }

Tensors execute_with_backward(const OpAttributes& original, const Tensors& inputs, TensorFunction backward) {
  std::vector<Attr> attrs(original.attrs().begin(), original.attrs().end());
  attrs.front() = CallablePointer(std::make_shared<BackwardFunction>(std::move(backward)));
  return execute_all(kCustomGradient, inputs_of(inputs), attrs);
}

OpList custom_gradient_ops() {
  static constexpr const OpDef* kOps[] = {&kCustomGradient};
  return kOps;
}

Tensors detail::call_with_custom_gradient(const std::function<CustomForward(const Tensors&)>& forward,
                                          const Tensors& arguments) {
  const ModeOfInputs mode_of_arguments(arguments);
  const bool may_be_differentiated = this_context.recorders != nullptr || current_graph() != nullptr;
  TensorFunction backward;
  std::shared_ptr<ResultUses> uses;
  const auto run_forward = [&](const Tensors& copies_of_arguments) {
    uses = std::make_shared<ResultUses>();  // Made only now, so that the copies do not count as the function's own.
    std::optional<RecorderScope> logging;
    if (may_be_differentiated) logging.emplace(*uses);
    CustomForward returned = forward(copies_of_arguments);
    backward = std::move(returned.backward);
    return returned.results;
  };
  const ObservedRun observed = observe_run(run_forward, arguments, WorkOfOtherThreads::own);

  Tensors inputs = joined(arguments, observed.outside);
  const ModeOfInputs mode_of_results(observed.results);  // The function may have captured a symbolic tensor.
  bool changes_state = false;
  if (current_graph() != nullptr) {
    // The user's backward function holds symbolic tensors. In a node's attribute they would keep the node's own graph
    // alive, and the node could not be replayed. So the function is traced, and its captures become inputs.
    const TraceResult traced = trace_backward(backward, observed.results, *uses);
    backward = [function = traced.function](const Tensors& tensors) { return function->call(tensors); };
    changes_state = traced.function->changes_state();
    inputs = joined(inputs, traced.captures);
  }
  inputs = joined(inputs, observed.results);

  std::vector<DType> dtypes;
  for (const Tensor& result : observed.results) dtypes.push_back(result.dtype());
  const CallablePointer function = std::make_shared<BackwardFunction>(std::move(backward), changes_state);
  Tensors outputs =
      execute_all(kCustomGradient, inputs_of(inputs), {function, dtypes, arguments.size(), observed.outside.size()});
  if (current_graph() == nullptr) uses->reroute(observed.results, outputs);
  return outputs;
}

}  // namespace tapeflow
