#include "lib/trace/control/branch/branch.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "lib/core/errors/fail.hpp"
#include "lib/graph/liveness.hpp"

namespace tapeflow {
namespace {

std::vector<int> first_positions(size_t count) {
  std::vector<int> positions(count);
  std::iota(positions.begin(), positions.end(), 0);
  return positions;
}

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

}  // namespace

Branch::Branch(std::vector<Arm> arms, std::vector<TensorSpec> specs, Saving saving, Rounding rounding)
    : Control(Kind::branch),
      arms_(std::move(arms)),
      specs_(std::move(specs)),
      num_results_(specs_.size()),
      saving_(saving),
      rounding_(rounding) {
  for (Arm& arm : arms_) add_saved_outputs(arm);
}

std::shared_ptr<const Branch> Branch::calling(const FunctionPointer& function, Saving saving, Rounding rounding) {
  return std::make_shared<Branch>(std::vector{whole_arm(function)}, function->result_specs(), saving, rounding);
}

std::shared_ptr<const Branch> Branch::with_variant(const FunctionPointer& function,
                                                   std::shared_ptr<const Branch> for_gradient) {
  auto branch =
      std::make_shared<Branch>(std::vector{whole_arm(function)}, function->result_specs(), Saving::effects_only);
  branch->specs_ = for_gradient->specs_;
  branch->for_gradient_ = std::move(for_gradient);
  return branch;
}

const Branch& Branch::variant_for(const Flags& used_outputs) const {
  return has_variant() && used_outputs.back() ? *for_gradient_ : *this;
}

void Branch::add_saved_outputs(Arm& arm) {
  const GraphImpl& graph = arm.function->graph();
  GraphCut cut = arm.function->cut();
  // A value that is a result too is saved as that result, unless another arm may give that result in another shape.
  std::map<Endpoint, int> results;
  for (int i = 0; i < std::ssize(cut.fetches) && !has_predicate(); ++i) results.emplace(cut.fetches[i], i);

  for (const Endpoint at : values_to_save(graph, cut, saving_)) {
    if (results.contains(at)) {
      arm.saved[at] = results.at(at);
      continue;
    }
    arm.saved[at] = static_cast<int>(cut.fetches.size());
    cut.fetches.push_back(at);
    arm.outputs.push_back(static_cast<int>(specs_.size()));
    specs_.push_back(graph.output(at).spec);
  }
  arm.function = arm.function->with_cut(std::move(cut));
}

std::optional<size_t> Branch::known_arm(const Tensor& predicate) const {
  if (!has_predicate()) return 0;
  if (predicate.is_symbolic()) return std::nullopt;
  return predicate.item<bool>() ? 0 : 1;
}

std::vector<FunctionPointer> Branch::functions() const {
  std::vector<FunctionPointer> functions;
  for (const Arm& arm : arms_) functions.push_back(arm.function);
  return functions;
}

Flags Branch::computed_outputs(const Flags& used_outputs) const {
  return rounding_ == Rounding::is_pinned ? Flags(used_outputs.size(), true) : used_outputs;
}

Flags Branch::find_needed_inputs(const Flags& used_outputs) const {
  if (const Branch& variant = variant_for(used_outputs); &variant != this) return variant.needed_inputs(used_outputs);

  Flags needed(has_predicate() ? 1 : 0, true);
  for (const Arm& arm : arms_) {
    const GraphCut cut = used_part(arm, used_outputs);
    const Liveness liveness(arm.function->graph(), cut);
    for (size_t feed = 0; feed < arm.inputs.size(); ++feed) {
      const size_t input = arm.inputs[feed];
      needed.resize(std::max(needed.size(), input + 1));
      if (rounding_ == Rounding::is_pinned || liveness.is_used(cut.feeds[feed])) needed[input] = true;
    }
  }
  return needed;
}

Arm whole_arm(const FunctionPointer& function) {
  return {.function = function,
          .inputs = first_positions(function->num_inputs()),
          .outputs = first_positions(function->cut().fetches.size())};
}

GraphCut used_part(const Arm& arm, const Flags& used_outputs) {
  GraphCut cut = arm.function->cut();
  cut.fetches = selected(cut.fetches, picked(used_outputs, arm.outputs));
  return cut;
}

Tensors run_branch(const Tensor& predicate, const Alternative& if_true, const Alternative& if_false) {
  const std::vector<TensorSpec> true_specs = if_true.traced.function->result_specs();
  const std::vector<TensorSpec> false_specs = if_false.traced.function->result_specs();
  const size_t num_shared = true_specs.size() - if_true.num_own;
  std::vector<TensorSpec> specs;
  for (size_t i = 0; i < num_shared; ++i) specs.push_back(common_spec(i, true_specs[i], false_specs[i]));

  // A tensor that both branches capture is one input, so its gradient is connected if it is so in both.
  Tensors inputs{predicate};
  std::unordered_map<uint64_t, int> input_by_id;
  std::vector<Arm> arms;
  for (const Alternative* alternative : {&if_true, &if_false}) {
    Arm arm{.function = alternative->traced.function, .inputs = {}, .outputs = first_positions(num_shared)};
    for (const Tensor& capture : alternative->traced.captures) {
      const auto [entry, is_new] = input_by_id.emplace(impl(capture).id, inputs.size());
      if (is_new) inputs.push_back(capture);
      arm.inputs.push_back(entry->second);
    }
    const std::vector<TensorSpec> results = arm.function->result_specs();
    for (size_t i = num_shared; i < results.size(); ++i) {
      arm.outputs.push_back(static_cast<int>(specs.size()));
      specs.push_back(results[i]);
    }
    arms.push_back(std::move(arm));
  }
  // Each further saved value would have to be zero-filled whenever the other branch runs.
  return std::make_shared<Branch>(std::move(arms), std::move(specs), Saving::decisions_too)->results(inputs, "cond");
}

}  // namespace tapeflow
