#include "lib/trace/control/branch/recomputed_call.hpp"

#include <algorithm>

#include "lib/trace/control/branch/branch.hpp"
#include "lib/trace/control/loop/loop.hpp"
#include "lib/trace/control/rounding.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"

namespace tapeflow {
namespace {

constexpr std::string_view kRecomputeName = "recompute";

/// Whether saving the decisions of the function would save the iterations of a loop.
bool decides_inside_loop(const GraphFunction& function) {
  const auto has_loop = [](const FunctionPointer& inner) { return any_node(*inner, is_loop); };
  const auto is_of_loop = [&](Endpoint at) {
    const Node& node = function.graph().node(at.node);
    const Control* control = control_of(node.attrs);
    return is_loop(node) || (control != nullptr && std::ranges::any_of(control->functions(), has_loop));
  };
  return std::ranges::any_of(values_to_save(function.graph(), function.cut(), Saving::decisions_too), is_of_loop);
}

/// The constants that `body` uses stay inside the function.
FunctionPointer trace_without_captures(const std::vector<TensorSpec>& specs, const TensorFunction& body) {
  return trace(TraceGraph::Kind::derived, specs, {}, body).function;
}

/// A call of a pinned call of the function. Its first run drops what the pinned call saves, and its second run computes
/// exactly those values again.
///
/// It saves only a token, its last output, which the pinned call takes as an input. So the token is used if and only if
/// there is a second run, and a plan that takes no gradient can do without the pinning.
std::shared_ptr<const Branch> pinned_for_gradient(const FunctionPointer& function) {
  std::vector<TensorSpec> specs_and_token = function->input_specs();
  specs_and_token.push_back({boolean, Shape()});
  const FunctionPointer with_token_input = trace_without_captures(specs_and_token, [&](const Tensors& inputs) {
    return function->call(Tensors(inputs.begin(), inputs.end() - 1));
  });
  const auto pinned = Branch::calling(with_token_input, Saving::costly_too, Rounding::is_pinned);

  const FunctionPointer outer = trace_without_captures(function->input_specs(), [&](const Tensors& inputs) {
    const Tensors token{logical_not(constant(false))};  // A constant could not be saved.
    return joined(pinned->results(joined(inputs, token), kRecomputeName), token);
  });
  Arm arm = whole_arm(outer);
  arm.saved[outer->cut().fetches.back()] = arm.outputs.back();
  return std::make_shared<Branch>(std::vector{arm}, outer->result_specs(), Saving::effects_only);
}

std::shared_ptr<const Branch> recomputing(const FunctionPointer& function) {
  if (!path_depends_on_own_rounding(*function)) return Branch::calling(function, Saving::effects_only);
  // A predicate is cheap to save. And a pinned call with effects could not run twice, so all of it would be saved.
  if (function->has_effects() || !decides_inside_loop(*function)) {
    return Branch::calling(function, Saving::decisions_too);
  }
  return Branch::with_variant(function, pinned_for_gradient(function));
}

}  // namespace

Tensors call_to_recompute(const FunctionPointer& function, const Tensors& inputs) {
  return recomputing(function)->results(inputs, kRecomputeName);
}

Tensors call_to_recompute_on_any_path(const FunctionPointer& function, const Tensors& inputs) {
  return Branch::calling(function, Saving::effects_only, Rounding::is_tolerated)->results(inputs, kRecomputeName);
}

}  // namespace tapeflow
