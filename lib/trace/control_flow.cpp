// `cond` and `while_loop`. Eagerly they are plain C++. In a graph their functions are traced, and run by one Call node.
#include "tapeflow/graph/control_flow.hpp"

#include <algorithm>

#include "lib/graph/first_generation/ref_variable.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/trace/call.hpp"
#include "lib/trace/mode_of_inputs.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow {
namespace {

using FunctionPointer = std::shared_ptr<const GraphFunction>;

enum class RunMode { op_by_op, as_plan };

Tensors run_in(RunMode mode, const GraphFunction& function, const Tensors& inputs) {
  return mode == RunMode::as_plan ? function.run(inputs) : function.call(inputs);
}

void check_predicate(std::string_view caller, const Tensor& predicate) {
  const Shape shape = predicate.shape();
  if (predicate.dtype() != boolean || (shape.is_fully_defined() && shape.num_elements() != 1)) {
    fail("{}: the condition must be one bool, not {}", caller, describe(predicate));
  }
}

/// Runs `compute` eagerly, and copies each differentiable result that existed before or repeats an earlier result. In a
/// graph every result is a new tensor. Tapes tell tensors apart by id, so without the copies the two modes would give
/// different gradients.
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

/// Its inputs are the predicate, then the captures of the true branch, then those of the false branch.
class Conditional final : public Routine {
 public:
  Conditional(FunctionPointer if_true, FunctionPointer if_false)
      : if_true_(std::move(if_true)), if_false_(std::move(if_false)) {}

  Tensors call(const Tensors& inputs) const override { return run_branch(RunMode::op_by_op, inputs); }
  Tensors run(const Tensors& inputs) const override { return run_branch(RunMode::as_plan, inputs); }
  bool has_effects() const override { return if_true_->has_effects() || if_false_->has_effects(); }
  bool may_gather_rows(size_t input) const override {
    if (input < kFirstTrueInput) return false;
    if (input < first_false_input()) return if_true_->may_gather_rows(input - kFirstTrueInput);
    return if_false_->may_gather_rows(input - first_false_input());
  }

 private:
  static constexpr size_t kFirstTrueInput = 1;
  size_t first_false_input() const { return kFirstTrueInput + if_true_->num_inputs(); }

  Tensors run_branch(RunMode mode, const Tensors& inputs) const {
    const Tensor* true_inputs = inputs.data() + kFirstTrueInput;
    const Tensor* false_inputs = inputs.data() + first_false_input();
    const Tensor* end = inputs.data() + inputs.size();
    if (inputs[0].item<bool>()) return run_in(mode, *if_true_, Tensors(true_inputs, false_inputs));
    return run_in(mode, *if_false_, Tensors(false_inputs, end));
  }

  FunctionPointer if_true_;
  FunctionPointer if_false_;
};

/// The spec of a result of `cond`, which has an unknown extent wherever the two branches differ.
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

/// The dtypes and shapes that the loop variables must keep, and the limit on the number of iterations.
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
    for (int64_t iteration = 0; iteration < maximum_iterations; ++iteration) {
      if (!holds(variables)) break;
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

  Tensors call(const Tensors& inputs) const override { return iterate(RunMode::op_by_op, inputs); }
  Tensors run(const Tensors& inputs) const override { return iterate(RunMode::as_plan, inputs); }
  bool has_effects() const override { return condition_->has_effects() || body_->has_effects(); }
  uint64_t fingerprint() const override { return rules_.maximum_iterations; }
  bool may_gather_rows(size_t input) const override {
    if (input < num_variables()) return body_->may_gather_rows(input);
    if (input < first_body_capture()) return false;  // No gradient passes through the condition.
    const size_t capture = input - first_body_capture();
    return body_->may_gather_rows(num_variables() + capture);
  }

 private:
  size_t num_variables() const { return rules_.invariants.size(); }
  size_t first_body_capture() const { return condition_->num_inputs(); }

  Tensors iterate(RunMode mode, const Tensors& inputs) const {
    const std::span<const Tensor> all = inputs;
    const auto initial_values = all.first(num_variables());
    const auto condition_captures = all.subspan(num_variables(), first_body_capture() - num_variables());
    const auto body_captures = all.subspan(first_body_capture());

    const auto holds = [&](const Tensors& variables) {
      const Tensors results = run_in(mode, *condition_, joined(variables, condition_captures));
      return results[0].item<bool>();
    };
    const auto body = [&](const Tensors& variables) { return run_in(mode, *body_, joined(variables, body_captures)); };
    return rules_.iterate(holds, body, Tensors(initial_values.begin(), initial_values.end()));
  }

  FunctionPointer condition_;
  FunctionPointer body_;
  LoopRules rules_;
};

LoopRules rules_for(const Tensors& variables, const WhileOptions& options) {
  LoopRules rules{.invariants = specs_of(variables),
                  .maximum_iterations = options.maximum_iterations.value_or(INT64_MAX)};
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
  const ModeOfInputs mode({&predicate, 1});
  if (current_graph() == nullptr) return as_new_tensors(predicate.item<bool>() ? if_true : if_false);

  const TraceResult true_branch = trace_body({}, [&](const Tensors&) { return if_true(); });
  const TraceResult false_branch = trace_body({}, [&](const Tensors&) { return if_false(); });

  std::vector<TensorSpec> outputs = true_branch.function->result_specs();
  const std::vector<TensorSpec> false_outputs = false_branch.function->result_specs();
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = common_spec(i, outputs[i], false_outputs[i]);

  const Tensors captures = joined(true_branch.captures, false_branch.captures);
  const Tensors inputs = joined(read_references({predicate}), captures);
  return call_op(std::make_shared<Conditional>(true_branch.function, false_branch.function), inputs, outputs, "cond");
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

  const ModeOfInputs mode(variables);
  if (current_graph() == nullptr) {
    const auto holds = [&](const Tensors& now) { return checked_condition(now)[0].item<bool>(); };
    const auto run_body = [&](const Tensors& now) { return as_new_tensors([&] { return body(now); }); };
    return rules.iterate(holds, run_body, as_new_tensors([&] { return variables; }));
  }

  const Tensors initial_values = read_references(variables);
  const TraceResult traced_condition = trace_body(rules.invariants, checked_condition);
  const TraceResult traced_body = trace_body(rules.invariants, body);
  rules.check(traced_body.function->result_specs());

  const auto loop = std::make_shared<Loop>(traced_condition.function, traced_body.function, rules);
  const Tensors captures = joined(traced_condition.captures, traced_body.captures);
  return call_op(loop, joined(initial_values, captures), rules.invariants, "while");
}

}  // namespace tapeflow
