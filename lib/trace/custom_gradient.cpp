// The function's own ops are recorded as usual, so second derivatives pass through whatever its backward function
// captured. Its results then go through one op, whose rule sends their gradients to that function instead.
#include "tapeflow/autodiff/custom_gradient.hpp"

#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/trace/call.hpp"
#include "lib/trace/call_mode.hpp"
#include "lib/trace/outside_uses.hpp"
#include "lib/trace/result_uses.hpp"

namespace tapeflow {
namespace {

/// Takes the gradients of the op's outputs, those outputs, and then its captures. It is no Subgraph, because the op
/// itself never runs it.
class BackwardFunction final : public Callable {
 public:
  explicit BackwardFunction(TensorFunction body) : body_(std::move(body)) {}
  Tensors call(const Tensors& inputs) const override { return body_(inputs); }

 private:
  TensorFunction body_;
};

/// The op's inputs are the arguments, what the function used from outside, the captures, and the results.
struct InputGroups {
  InputGroups(const OpAttributes& call, int inputs)
      : first_outside(call.attr<int64_t>("num_arguments")),
        num_outside(call.attr<int64_t>("num_outside")),
        first_result(inputs - std::ssize(call.attr<std::vector<DType>>("Tout"))) {}

  int first_capture() const { return static_cast<int>(first_outside + num_outside); }

  int64_t first_outside;
  int64_t num_outside;
  int64_t first_result;
};

Shapes result_shapes(const OpCall& call) {
  if (call.attr<CallablePointer>("backward") == nullptr) fail("the backward function is null");
  const InputGroups groups(call, call.num_inputs());
  if (groups.first_outside > groups.first_result || groups.num_outside > groups.first_result - groups.first_outside) {
    fail("its attributes call for more than its {} inputs", call.num_inputs());
  }
  Shapes shapes;
  for (const DType dtype : call.attr<std::vector<DType>>("Tout")) {
    const auto input = static_cast<int>(groups.first_result + std::ssize(shapes));
    if (call.dtype(input) != dtype) fail("input {} is {}, but Tout has {}", input, call.dtype(input), dtype);
    shapes.push_back(call.shape(input));
  }
  return shapes;
}

void hand_results_on(const Evaluation& e) {
  const auto results = e.inputs.last(e.outputs.size());
  for (size_t i = 0; i < results.size(); ++i) e.outputs[i] = *results[i];
}

[[noreturn]] void fail_no_gradient_for(const Tensor& outside) {
  const Variable variable = variable_behind(outside);
  fail(
      "custom_gradient: a gradient is needed for {} {}, which the function uses but does not take as an argument; "
      "pass it as one and return its gradient too, or put tf::stop_gradient around its use",
      variable.defined() ? "the variable " + variable.name() : "the tensor", describe(outside));
}

void custom_gradients(Backward& b) {
  const InputGroups groups(b, b.num_inputs());
  const auto arguments = static_cast<int>(groups.first_outside);
  for (int input = arguments; input < groups.first_capture(); ++input) {
    if (b.needs(input)) fail_no_gradient_for(b.input(input));
  }
  Tensors inputs;
  for (int output = 0; output < b.num_outputs(); ++output) inputs.push_back(b.upstream(output));
  for (int output = 0; output < b.num_outputs(); ++output) inputs.push_back(b.output(output));
  for (int input = groups.first_capture(); input < groups.first_result; ++input) inputs.push_back(b.input(input));
  const Tensors gradients = b.attr<CallablePointer>("backward")->call(inputs);
  if (std::ssize(gradients) != arguments) {
    fail("custom_gradient: the backward function gave {} gradients for {} arguments; give zeros for one that has none",
         gradients.size(), arguments);
  }
  for (int input = 0; input < arguments; ++input) b.set(input, gradients[input]);
}

constexpr OpDef kCustomGradient = evaluated_by(hand_results_on, OpDef("CustomGradient"))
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

/// The backward function as a graph that takes the op's outputs in place of the `results` that it captured.
Traced trace_backward(const TensorFunction& backward, const Tensors& results, const ResultUses& uses) {
  const Traced written = trace(TraceGraph::Kind::body, specs_of(results), {}, backward);
  return trace(TraceGraph::Kind::body, specs_of(joined(results, results)), {}, [&](const Tensors& parameters) {
    const Tensors gradients(parameters.begin(), parameters.begin() + std::ssize(results));
    const auto outputs = std::span(parameters).last(results.size());
    return written.function->call(joined(gradients, uses.recompute(written.captures, results, outputs)));
  });
}

}  // namespace

OpList custom_gradient_ops() {
  static constexpr const OpDef* kOps[] = {&kCustomGradient};
  return kOps;
}

Tensors detail::call_with_custom_gradient(const std::function<CustomForward(const Tensors&)>& forward,
                                          const Tensors& arguments) {
  const CallMode mode_of_arguments(arguments);
  const bool may_be_differentiated = this_context.recorders != nullptr || current_graph() != nullptr;
  TensorFunction backward;
  std::shared_ptr<ResultUses> uses;
  const ObservedCall observed = observe_call(
      [&](const Tensors& copies) {
        uses = std::make_shared<ResultUses>();
        std::optional<RecorderScope> logging;
        if (may_be_differentiated) logging.emplace(*uses);
        CustomForward returned = forward(copies);
        backward = std::move(returned.backward);
        return returned.results;
      },
      arguments, WorkOfOtherThreads::own);

  Tensors inputs = joined(arguments, observed.outside);
  const CallMode mode_of_results(observed.results);
  if (current_graph() != nullptr) {
    // A node that held symbolic tensors would keep its own graph alive, and could not be replayed.
    const Traced traced = trace_backward(backward, observed.results, *uses);
    backward = [function = traced.function](const Tensors& tensors) { return function->call(tensors); };
    inputs = joined(inputs, traced.captures);
  }
  inputs = joined(inputs, observed.results);
  std::vector<DType> dtypes;
  for (const Tensor& result : observed.results) dtypes.push_back(result.dtype());
  const CallablePointer function = std::make_shared<BackwardFunction>(std::move(backward));
  Tensors outputs =
      execute_all(kCustomGradient, inputs_of(inputs), {function, dtypes, arguments.size(), observed.outside.size()});
  if (current_graph() == nullptr) uses->reroute(observed.results, outputs);
  return outputs;
}

}  // namespace tapeflow
