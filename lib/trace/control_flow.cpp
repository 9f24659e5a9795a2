// `cond` and `while_loop`. Eagerly they are plain C++. In a graph their functions are traced, and run by one node.
#include "tapeflow/graph/control_flow.hpp"

#include <algorithm>

#include "lib/graph/first_generation/ref_variable.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/trace/control/branch/branch.hpp"
#include "lib/trace/control/hoisted_reads.hpp"
#include "lib/trace/control/loop/loop.hpp"
#include "lib/trace/control/loop/loop_builder.hpp"
#include "lib/trace/mode_of_inputs.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow {
namespace {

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

/// The dtypes and shapes that the loop variables must keep.
std::vector<TensorSpec> invariants_of(const Tensors& variables, const Shapes& shapes) {
  if (!shapes.empty() && shapes.size() != variables.size()) {
    fail("while_loop: {} loop variables cannot have {} shape_invariants", variables.size(), shapes.size());
  }
  std::vector<TensorSpec> invariants = specs_of(variables);
  for (size_t i = 0; i < shapes.size(); ++i) invariants[i].shape = shapes[i];
  check_carries("while_loop", invariants, specs_of(variables));
  return invariants;
}

}  // namespace

Tensors detail::cond(const Tensor& predicate, const std::function<Tensors()>& if_true,
                     const std::function<Tensors()>& if_false) {
  check_predicate("cond", predicate);
  const ModeOfInputs mode({&predicate, 1});
  if (current_graph() == nullptr) return as_new_tensors(predicate.item<bool>() ? if_true : if_false);

  const TraceResult true_branch = trace_body({}, [&](const Tensors&) { return if_true(); });
  const TraceResult false_branch = trace_body({}, [&](const Tensors&) { return if_false(); });
  // Both share one read of a variable. With two, the sum of a sparse gradient and an absent dense one would be dense.
  const HoistedReads reads({true_branch, false_branch});
  const Alternative first{.traced = reads.retrace(true_branch, {})};
  const Alternative second{.traced = reads.retrace(false_branch, {})};
  return run_branch(read_references({predicate})[0], first, second);
}

Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition,
                   const std::function<Tensors(const Tensors&)>& body, const Tensors& variables,
                   const WhileOptions& options) {
  if (!condition || !body) fail("while_loop: the condition or the body is an empty function");
  const int64_t most_iterations = options.maximum_iterations.value_or(INT64_MAX);
  if (most_iterations < 0) fail("while_loop: maximum_iterations is {}", most_iterations);
  const std::vector<TensorSpec> invariants = invariants_of(variables, options.shape_invariants);
  const auto checked_condition = [&](const Tensors& now) {
    const Tensor holds = condition(now);
    check_predicate("while_loop", holds);
    return Tensors{holds};
  };
  const auto checked_body = [&](const Tensors& now) {
    Tensors next = body(now);
    check_carries("while_loop", invariants, specs_of(next));
    return next;
  };

  const ModeOfInputs mode(variables);
  if (current_graph() != nullptr) {
    const LoopCall loop{.caller = "while_loop",
                        .count = scalar(most_iterations, int64),
                        .carries = read_references(variables),
                        .body = checked_body,
                        .condition = checked_condition,
                        .shape_invariants = options.shape_invariants};
    return run_loop(loop).carries;
  }

  Tensors now = as_new_tensors([&] { return variables; });
  for (int64_t iteration = 0; iteration < most_iterations && checked_condition(now)[0].item<bool>(); ++iteration) {
    now = as_new_tensors([&] { return checked_body(now); });
  }
  return now;
}

}  // namespace tapeflow
