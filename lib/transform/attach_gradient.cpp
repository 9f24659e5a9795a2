// `closure_convert`, and the op AttachGradient, which hands on its last input and gives gradients to the others.
#include "tapeflow/extend/attach_gradient.hpp"

#include <algorithm>

#include "lib/dispatch/forwarding.hpp"
#include "lib/ops/state/random_state.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/trace/control/branch/branch.hpp"
#include "lib/trace/control/control.hpp"
#include "lib/trace/control/hoisted_reads.hpp"
#include "lib/trace/mode_of_inputs.hpp"
#include "lib/transform/batched_replay.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

/// Carries a rule in an attribute. Only the op's own gradient and batching rules use it.
class RuleAttribute final : public Callable {
 public:
  explicit RuleAttribute(GradientRule rule) : rule_(std::move(rule)) {}

  Tensors call(const Tensors& /*inputs*/) const override { fail("a gradient rule cannot be called as a function"); }
  const GradientRule& rule() const { return rule_; }

 private:
  GradientRule rule_;
};

const GradientRule& rule_of(const OpAttributes& call) {
  const auto* attribute = dynamic_cast<const RuleAttribute*>(call.attr<CallablePointer>("rule").get());
  if (attribute == nullptr) fail("the rule must come from tf::attach_gradient");
  return attribute->rule();
}

Tensors run_rule(const GradientRule& rule, const GradientRequest& request) {
  Tensors gradients = rule(request);
  if (gradients.size() != request.needed.size()) {
    fail("attach_gradient: the rule gave {} gradients for {} needed inputs", gradients.size(), request.needed.size());
  }
  return gradients;
}

Shape result_shape(const OpCall& call) {
  rule_of(call);
  return call.shape(call.num_inputs() - 1);
}

void attached_gradients(Backward& b) {
  GradientRequest request{.inputs = {}, .needed = {}, .result = b.output(), .upstream = b.upstream()};
  for (int input = 0; input < b.num_inputs() - 1; ++input) {
    request.inputs.push_back(b.input(input));
    if (b.needs(input)) request.needed.push_back(input);
  }
  if (request.needed.empty()) return;

  const Tensors gradients = run_rule(rule_of(b), request);
  for (size_t i = 0; i < gradients.size(); ++i) b.set(request.needed[i], gradients[i]);
}

/// `rule` for a batch of results. An input that is not batched gets the sum of the examples' gradients.
GradientRule mapped_rule(GradientRule rule, Flags input_is_batched) {
  return [rule = std::move(rule), is_batched = std::move(input_is_batched)](const GradientRequest& request) {
    const auto for_one_example = [&](Tensors tensors) {
      const Tensor upstream = tensors[is_batched.size() + 1];
      const Tensor result = tensors[is_batched.size()];
      tensors.resize(is_batched.size());
      return run_rule(rule, {.inputs = tensors, .needed = request.needed, .result = result, .upstream = upstream});
    };
    BatchedList values = with_flags(request.inputs, is_batched);
    values.push_back({.tensor = request.result, .is_batched = true});
    values.push_back({.tensor = request.upstream, .is_batched = true});

    Tensors gradients = map_over_batch(for_one_example, values, Batch(extent_of(request.result, 0)));
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (!is_batched[request.needed[i]]) gradients[i] = reduce_sum(gradients[i], 0);
    }
    return gradients;
  };
}

Tensors batch_attached(const BatchedCall& call) {
  const int result = call.num_inputs() - 1;
  Tensors inputs;
  Flags is_batched;
  for (int input = 0; input < result; ++input) {
    inputs.push_back(call.input(input));
    is_batched.push_back(call.is_batched(input));
  }
  return {attach_gradient(call.batched_input(result), inputs, mapped_rule(rule_of(call), is_batched))};
}

constexpr OpDef kAttachGradient = evaluated_by(forward_last_inputs, OpDef("AttachGradient"))
                                      .inputs("inputs", "Tin")
                                      .input("result", "T")
                                      .output("output", "T")
                                      .attr("Tin", AttrKind::type_list)
                                      .type("T", kFloating)
                                      .attr("rule", AttrKind::function)
                                      .shape(result_shape)
                                      .batching(batch_attached)
                                      .gradients(kInputs | kOutputs, attached_gradients);

void require_repeatable(std::string_view caller, const GraphFunction& function) {
  if (any_node(function, [](const Node& node) { return hands_out_random_keys(*node.op); })) {
    fail("{}: the function draws random numbers, so no two calls agree; draw them outside, and turn dropout off",
         caller);
  }
  // All other reads have been hoisted.
  if (any_node(function, [](const Node& node) { return node.op == &kReadVariable; })) {
    fail("{}: the function assigns to a variable that it reads, so no two calls need agree", caller);
  }
}

}  // namespace

OpList attach_gradient_ops() {
  static constexpr const OpDef* kOps[] = {&kAttachGradient};
  return kOps;
}

Closure closure_convert(std::string_view caller, const std::function<Tensor(const Tensors&)>& f,
                        const Tensors& examples) {
  if (!f) fail("{}: the function is empty", caller);
  const ModeOfInputs mode(examples);
  // For a debugger. With no tape open, nothing needs the captures.
  if (functions_run_eagerly() && current_graph() == nullptr && this_context.recorders == nullptr) {
    return {.function = [f](const Tensors& arguments, const Tensors&) { return f(arguments); },
            .captures = {},
            .uses_argument = Flags(examples.size(), true)};
  }

  const auto body = [&](const Tensors& arguments) { return Tensors{f(arguments)}; };
  const TraceResult as_written = trace_repeated_body(caller, specs_of(examples), body);
  const TraceResult traced = HoistedReads({as_written}).retrace(as_written, examples);
  require_repeatable(caller, *traced.function);

  // A variable that is only written, such as a count of the calls, stays in the function.
  Closure closure;
  closure.uses_argument = traced.function->used_feeds();
  closure.uses_argument.resize(examples.size());
  Tensors variables;  // For each capture of the trace, a variable's concrete handle or an empty one.
  const auto feeds = std::span(traced.function->cut().feeds).last(traced.captures.size());
  for (size_t i = 0; i < feeds.size(); ++i) {
    const NodeOutput& feed = traced.function->graph().output(feeds[i]);
    variables.push_back(feed.role == Role::value ? Tensor() : feed.known);
    if (feed.role == Role::value) closure.captures.push_back(traced.captures[i]);
  }

  closure.function = [function = traced.function, variables, num_arguments = examples.size(),
                      num_captures = closure.captures.size()](Tensors inputs, const Tensors& captures) {
    if (inputs.size() != num_arguments || captures.size() != num_captures) {
      fail("closure_convert: the function takes {} arguments and {} captures, not {} and {}", num_arguments,
           num_captures, inputs.size(), captures.size());
    }
    auto next_capture = captures.begin();
    for (const Tensor& variable : variables) inputs.push_back(variable.defined() ? variable : *next_capture++);
    return function->call(inputs)[0];
  };
  return closure;
}

Tensors GradientRequest::needed_inputs() const { return picked(inputs, needed); }

Tensors GradientRequest::inputs_with(const Tensors& values) const {
  if (values.size() != needed.size()) fail("inputs_with: {} values for {} needed inputs", values.size(), needed.size());
  Tensors all = inputs;
  for (size_t i = 0; i < needed.size(); ++i) all[needed[i]] = values[i];
  return all;
}

Tensor attach_gradient(const Tensor& result, const Tensors& inputs, GradientRule rule) {
  if (!rule) fail("attach_gradient: the rule is an empty function");
  const Tensor constant_result = stop_gradient(result);
  if (inputs.empty()) return constant_result;
  const CallablePointer attribute = std::make_shared<RuleAttribute>(std::move(rule));
  return execute(kAttachGradient, inputs_of(inputs, {constant_result}), {attribute});
}

}  // namespace tapeflow
