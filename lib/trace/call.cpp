// The gradient of a Call is another Call, which runs the function again under a tape. Its stateful ops give what they
// logged the first time, so nothing random or stateful is recomputed. That one rule serves every order.
#include "lib/trace/call.hpp"

#include <set>

#include "lib/dispatch/value_check.hpp"
#include "lib/ops/op.hpp"
#include "tape/rule_call.hpp"
#include "tapeflow/tape.hpp"

namespace tapeflow {
namespace {

// It travels from a Call to its gradient inside an empty tensor, the op's last output.
struct History : Payload {
  explicit History(EffectLog effects) : log(std::move(effects)) {}
  EffectLog log;
};

Tensor history_tensor(EffectLog log) { return bare_tensor(uint8, {0}, std::make_unique<History>(std::move(log))); }

const EffectLog& log_of(const Tensor& history) {
  const auto* found = dynamic_cast<const History*>(storage_of(history).payload.get());
  if (found == nullptr) fail("the history of a Call cannot be fed");
  return found->log;
}

/// Takes a function's inputs, the gradients of its `seeded` outputs, whether each of those is connected, and its
/// history. Gives the gradients of its `wanted` inputs, and then whether each of those is connected.
class Pullback final : public Routine {
 public:
  Pullback(CallablePointer forward, std::vector<int> wanted, std::vector<int> seeded)
      : forward_(std::move(forward)),
        routine_(dynamic_cast<const Routine*>(forward_.get())),
        wanted_(std::move(wanted)),
        seeded_(std::move(seeded)) {}

  // The function's effects are repeated from the log, but its gradient rules may have their own.
  bool has_effects() const override { return true; }
  bool holds(size_t input) const override { return routine_ != nullptr && routine_->holds(input); }
  Tensors call(const Tensors& inputs) const override { return call_watched(inputs, {}); }

  Tensors call_watched(const Tensors& inputs, const std::vector<int>& watched) const override {
    const auto first_condition = inputs.end() - 1 - std::ssize(seeded_);
    const auto first_seed = first_condition - std::ssize(seeded_);
    Tensors arguments(inputs.begin(), first_seed);
    Tensors sources;
    for (const int input : wanted_) {
      // The same tensor may come in twice, and each use has its own gradient.
      if (impl(arguments[input]).role == Role::value && !holds(input)) arguments[input] = identity(arguments[input]);
      sources.push_back(arguments[input]);
    }
    GradientTape tape({.watch_accessed_variables = false});
    tape.watch(sources);
    const Tensors outputs = run_again(arguments, log_of(inputs.back()), watched);
    Tensors targets;
    Tensors seeds;
    for (int i = 0; i < std::ssize(seeded_); ++i) {
      if (!first_condition[i].item<bool>()) continue;
      targets.push_back(outputs[seeded_[i]]);
      seeds.push_back(first_seed[i]);
    }
    const Gradients gradients = tape.gradient(targets, sources, {seeds});

    Tensors results;
    Tensors conditions;
    std::set<uint64_t> seen;  // A variable that comes in twice has all its gradient at the first place.
    for (size_t i = 0; i < sources.size(); ++i) {
      const bool connected = seen.insert(impl(sources[i]).id).second && gradients[i].connected();
      results.push_back(connected ? gradients[i].dense() : zeros(sources[i].shape(), sources[i].dtype()));
      conditions.push_back(scalar(connected, boolean));
    }
    return joined(results, conditions);
  }

 private:
  Tensors run_again(const Tensors& arguments, const EffectLog& log, std::vector<int> watched) const {
    const EffectScope effects = EffectScope::repeating(log);
    watched.insert(watched.end(), wanted_.begin(), wanted_.end());
    return routine_ != nullptr ? routine_->call_watched(arguments, watched) : forward_->call(arguments);
  }

  CallablePointer forward_;
  const Routine* routine_;  // The same, unless it is a user's.
  std::vector<int> wanted_;
  std::vector<int> seeded_;
};

void evaluate_call(const Evaluation& e) {
  const auto function = e.call.attr<CallablePointer>("function");
  const auto* routine = dynamic_cast<const Routine*>(function.get());
  Tensors inputs;
  for (const Input& input : e.inputs) inputs.push_back(*input);

  const IsolatedScope isolated;
  EffectLog log;
  const auto run_logged = [&] {
    const EffectScope effects = EffectScope::logging(log);
    return function->call(inputs);
  };
  const bool needs_log = routine == nullptr || (routine->has_effects() && e.last_output_used);
  const Tensors results = needs_log || values_are_checked() ? run_logged() : routine->run(inputs);

  if (results.size() + 1 != e.outputs.size())
    fail("the function gave {} results, not {}", results.size(), e.outputs.size() - 1);
  for (int i = 0; i < std::ssize(results); ++i) {
    if (results[i].dtype() != e.call.output_dtype(i) ||
        !e.call.output_shape(i).is_compatible_with(results[i].shape())) {
      fail("result {} is {}, not {}", i, describe(results[i]),
           describe(e.call.output_dtype(i), e.call.output_shape(i)));
    }
    e.outputs[i] = results[i];
  }
  e.outputs.back() = history_tensor(std::move(log));
}

void call_gradients(Backward& b) {
  std::vector<int> wanted;
  std::vector<int> seeded;
  std::vector<TensorSpec> specs;
  Tensors inputs;
  for (int input = 0; input < b.num_inputs(); ++input) {
    inputs.push_back(b.input(input));
    if (!b.needs(input)) continue;
    wanted.push_back(input);
    specs.push_back({b.input_dtype(input), b.input_shape(input)});
  }
  specs.insert(specs.end(), wanted.size(), {boolean, {}});
  Tensors conditions;
  for (int output = 0; output < b.num_outputs(); ++output) {
    if (!b.has_upstream(output)) continue;
    seeded.push_back(output);
    inputs.push_back(b.upstream(output));
    const Tensor condition = static_cast<const RuleCall&>(b).upstream_condition(output);
    conditions.push_back(condition.defined() ? condition : scalar(true, boolean));
  }
  inputs = joined(inputs, conditions);
  inputs.push_back(b.output(b.num_outputs() - 1));
  const auto pullback = std::make_shared<Pullback>(b.attr<CallablePointer>("function"), wanted, seeded);
  const Tensors results = call_op(pullback, inputs, specs, "pullback");
  for (size_t i = 0; i < wanted.size(); ++i) b.set(wanted[i], connected_when(results[wanted.size() + i], results[i]));
}

constexpr OpDef kCall = evaluated_by(evaluate_call, OpDef("Call"))
                            .inputs("input", "Tin")
                            .outputs("output", "Tout")
                            .output("history", uint8)
                            .attr("Tin", AttrKind::type_list)
                            .attr("function", AttrKind::function)
                            .attr("Tout", AttrKind::type_list)
                            .attr("output_shapes", AttrKind::shape_list)
                            .shapes([](const OpCall& call) {
                              if (call.attr<CallablePointer>("function") == nullptr) fail("the function is null");
                              auto shapes = call.attr<Shapes>("output_shapes");
                              shapes.push_back({0});
                              return shapes;
                            })
                            .gradients(kInputs, call_gradients);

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
