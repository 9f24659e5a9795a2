#include "tapeflow/graph/control_flow.hpp"

#include <algorithm>

#include "lib/ops/support/op.hpp"
#include "lib/trace/call.hpp"
#include "lib/trace/call_mode.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow {
namespace {

using FunctionPointer = std::shared_ptr<const GraphFunction>;
using RunMode = Tensors (GraphFunction::*)(const Tensors&) const;

void check_predicate(std::string_view caller, const Tensor& predicate) {
  const Shape shape = predicate.shape();
  if (predicate.dtype() != boolean || (shape.is_fully_defined() && shape.num_elements() != 1)) {
    fail("{}: the condition must be one bool, not {}", caller, describe(predicate));
  }
}

/// Runs `compute` eagerly, and gives its results as tensors of their own, which they are in a graph. Tapes go by
/// identity, and would take a result that is a capture or another result for that very tensor.
template <class Compute>
Tensors as_new_tensors(const Compute& compute) {
  const uint64_t first_new_id = fresh_tensor_id();
  Tensors results = compute();
  for (auto result = results.begin(); result != results.end(); ++result) {
    const TensorImpl& head = impl(*result);
    if (!is_differentiable(head.dtype)) continue;
    const auto is_same = [&](const Tensor& other) { return impl(other).id == head.id; };
    if (head.id < first_new_id || std::any_of(results.begin(), result, is_same)) *result = identity(*result);
  }
  return results;
}

/// Its inputs are the predicate, then the captures of each branch.
class Conditional final : public Routine {
 public:
  Conditional(FunctionPointer if_true, FunctionPointer if_false)
      : if_true_(std::move(if_true)), if_false_(std::move(if_false)) {}

  Tensors call(const Tensors& inputs) const override { return choose(&GraphFunction::call, inputs); }
  Tensors run(const Tensors& inputs) const override { return choose(&GraphFunction::run, inputs); }
  bool has_effects() const override { return if_true_->has_effects() || if_false_->has_effects(); }
  bool may_gather_rows(size_t input) const override {
    if (input == 0) return false;
    const size_t middle = 1 + if_true_->num_inputs();
    return input < middle ? if_true_->may_gather_rows(input - 1) : if_false_->may_gather_rows(input - middle);
  }

 private:
  Tensors choose(RunMode mode, const Tensors& inputs) const {
    const Tensor* middle = inputs.data() + 1 + if_true_->num_inputs();
    if (inputs[0].item<bool>()) return (*if_true_.*mode)({inputs.data() + 1, middle});
    return (*if_false_.*mode)({middle, inputs.data() + inputs.size()});
  }

  FunctionPointer if_true_;
  FunctionPointer if_false_;
};

TensorSpec common_spec(size_t index, const TensorSpec& a, const TensorSpec& b) {
  if (a.dtype != b.dtype || a.shape.rank() != b.shape.rank()) {
    fail("cond: result {} is {} in one branch and {} in the other", index, describe(a.dtype, a.shape),
         describe(b.dtype, b.shape));
  }
  TensorSpec common = a;
  for (int axis = 0; axis < a.shape.rank(); ++axis) {
    if (a.shape.dim(axis) != b.shape.dim(axis)) common.shape.set(axis, Shape::kUnknown);
  }
  return common;
}

/// What every turn of a loop must keep to.
struct LoopRules {
  std::vector<TensorSpec> invariants;
  int64_t maximum_iterations;

  void check(const std::vector<TensorSpec>& variables) const {
    if (variables.size() != invariants.size()) {
      fail("while_loop: the body gave {} loop variables, not {}", variables.size(), invariants.size());
    }
    for (size_t i = 0; i < variables.size(); ++i) {
      const auto& [dtype, shape] = invariants[i];
      if (variables[i].dtype == dtype && variables[i].shape.is_compatible_with(shape)) continue;
      fail("while_loop: loop variable {} must stay {}, but is {}; an extent may change where shape_invariants has -1",
           i, describe(dtype, shape), describe(variables[i].dtype, variables[i].shape));
    }
  }

  template <class Condition, class Body>
  Tensors iterate(const Condition& holds, const Body& body, Tensors variables) const {
    for (int64_t turn = 0; turn < maximum_iterations && holds(variables); ++turn) {
      variables = body(variables);
      check(specs_of(variables));
    }
    return variables;
  }
};

/// Its inputs are the loop variables, then the captures of the condition, then those of the body.
class Loop final : public Routine {
 public:
  Loop(FunctionPointer condition, FunctionPointer body, LoopRules rules)
      : condition_(std::move(condition)), body_(std::move(body)), rules_(std::move(rules)) {}

  Tensors call(const Tensors& inputs) const override { return iterate(&GraphFunction::call, inputs); }
  Tensors run(const Tensors& inputs) const override { return iterate(&GraphFunction::run, inputs); }
  bool has_effects() const override { return condition_->has_effects() || body_->has_effects(); }
  uint64_t fingerprint() const override { return rules_.maximum_iterations; }
  bool may_gather_rows(size_t input) const override {
    const size_t count = rules_.invariants.size();
    if (input < count) return body_->may_gather_rows(input);
    return input >= condition_->num_inputs() && body_->may_gather_rows(input - condition_->num_inputs() + count);
  }

 private:
  Tensors iterate(RunMode mode, const Tensors& inputs) const {
    const size_t count = rules_.invariants.size();
    const auto condition_captures = std::span(inputs).subspan(count, condition_->num_inputs() - count);
    const auto body_captures = std::span(inputs).subspan(condition_->num_inputs());
    return rules_.iterate(
        [&](const Tensors& now) { return (*condition_.*mode)(joined(now, condition_captures))[0].item<bool>(); },
        [&](const Tensors& now) { return (*body_.*mode)(joined(now, body_captures)); },
        {inputs.data(), inputs.data() + count});
  }

  FunctionPointer condition_;
  FunctionPointer body_;
  LoopRules rules_;
};

LoopRules rules_for(const Tensors& variables, const WhileOptions& options) {
  LoopRules rules{specs_of(variables), options.maximum_iterations.value_or(INT64_MAX)};
  if (rules.maximum_iterations < 0) fail("while_loop: maximum_iterations is {}", rules.maximum_iterations);
  const Shapes& shapes = options.shape_invariants;
  if (!shapes.empty() && shapes.size() != variables.size()) {
    fail("while_loop: {} loop variables cannot have {} shape_invariants", variables.size(), shapes.size());
  }
  for (size_t i = 0; i < shapes.size(); ++i) rules.invariants[i].shape = shapes[i];
  rules.check(specs_of(variables));
  return rules;
}

}  // namespace

Tensors detail::cond(const Tensor& predicate, const std::function<Tensors()>& if_true,
                     const std::function<Tensors()>& if_false) {
  check_predicate("cond", predicate);
  const CallMode mode({&predicate, 1});
  if (current_graph() == nullptr) return as_new_tensors(predicate.item<bool>() ? if_true : if_false);

  const Traced yes = trace(TraceGraph::Kind::body, {}, {}, [&](const Tensors&) { return if_true(); });
  const Traced no = trace(TraceGraph::Kind::body, {}, {}, [&](const Tensors&) { return if_false(); });
  std::vector<TensorSpec> outputs = yes.function->result_specs();
  const std::vector<TensorSpec> others = no.function->result_specs();
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = common_spec(i, outputs[i], others[i]);
  return call_op(std::make_shared<Conditional>(yes.function, no.function),
                 joined(joined(as_values({predicate}), yes.captures), no.captures), outputs, "cond");
}

Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition,
                   const std::function<Tensors(const Tensors&)>& body, const Tensors& variables,
                   const WhileOptions& options) {
  if (!condition || !body) fail("while_loop: the condition or the body is an empty function");
  const LoopRules rules = rules_for(variables, options);
  const auto checked_condition = [&](const Tensors& now) {
    const Tensor holds = condition(now);
    check_predicate("while_loop", holds);
    return Tensors{holds};
  };
  const CallMode mode(variables);
  if (current_graph() == nullptr) {
    const auto holds = [&](const Tensors& now) { return checked_condition(now)[0].item<bool>(); };
    const auto take_turn = [&](const Tensors& now) { return as_new_tensors([&] { return body(now); }); };
    return rules.iterate(holds, take_turn, as_new_tensors([&] { return variables; }));
  }

  const Tensors inputs = as_values(variables);
  const Traced test = trace(TraceGraph::Kind::body, rules.invariants, {}, checked_condition);
  const Traced turn = trace(TraceGraph::Kind::body, rules.invariants, {}, body);
  rules.check(turn.function->result_specs());
  return call_op(std::make_shared<Loop>(test.function, turn.function, rules),
                 joined(joined(inputs, test.captures), turn.captures), rules.invariants, "while");
}

}  // namespace tapeflow
