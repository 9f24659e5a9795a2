// Running a Branch: as a small program or one kernel if all its shapes are known, and otherwise on whole tensors.
#include <algorithm>
#include <cstring>
#include <optional>

#include "lib/plan/bound_plan.hpp"
#include "lib/plan/lower.hpp"
#include "lib/trace/control/branch/branch.hpp"
#include "lib/trace/control/branch/inline_branch.hpp"

namespace tapeflow {
namespace {

/// The used outputs of the op, from the results of the arm that ran, which are for the computed outputs.
Tensors outputs_from(std::span<const Tensor> results, const Arm& arm, const Flags& computed, const Flags& used_outputs,
                     const std::vector<TensorSpec>& specs) {
  Tensors outputs(specs.size());
  const std::vector<int> positions = used_outputs_of(arm, computed);
  for (size_t i = 0; i < positions.size(); ++i) outputs[positions[i]] = results[i];
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (used_outputs[i] && !outputs[i].defined()) outputs[i] = empty_or_zeros(specs[i]);
  }
  return selected(outputs, used_outputs);
}

/// An arm that runs on the buffers of the op's kernel.
class BoundArm {
 public:
  BoundArm(const Arm& arm, Program lowered, const Flags& used_outputs, const std::vector<TensorSpec>& specs)
      : plan_(std::move(lowered)), inputs_(arm.inputs) {
    // The kernel's buffers are only those of the used outputs.
    std::vector<int> buffer_of_output;
    int num_buffers = 0;
    for (size_t output = 0; output < specs.size(); ++output) {
      buffer_of_output.push_back(num_buffers);
      if (!used_outputs[output]) continue;
      const size_t bytes = specs[output].shape.num_elements() * size_of(specs[output].dtype);
      const bool is_given = std::ranges::count(arm.outputs, output) > 0;
      if (!is_given && bytes > 0) zeroed_.push_back({.buffer = num_buffers, .bytes = bytes});
      ++num_buffers;
    }
    results_ = picked(buffer_of_output, used_outputs_of(arm, used_outputs));
  }

  void run(Buffers buffers) const {
    BoundPlan::Runner runner(plan_);
    for (size_t i = 0; i < inputs_.size(); ++i) runner.bind_argument(i, buffers.in<void>(inputs_[i]));
    for (size_t i = 0; i < results_.size(); ++i) runner.bind_result(i, buffers.out<void>(results_[i]));
    runner.run();
    for (const Zeroed& output : zeroed_) std::memset(buffers.out<void>(output.buffer), 0, output.bytes);
  }

 private:
  struct Zeroed {
    int buffer;
    size_t bytes;
  };

  BoundPlan plan_;
  std::vector<int> inputs_;
  std::vector<int> results_;
  std::vector<Zeroed> zeroed_;
};

/// Returns nothing if the arm is invalid for these inputs. That is an error only in a run that takes the arm.
std::optional<Program> try_lower(const Arm& arm, const Tensors& inputs, const Flags& used_outputs,
                                 const BackendPointer& backend) {
  try {
    return lower_with_constants(arm.function->graph(), used_part(arm, used_outputs), picked(inputs, arm.inputs),
                                backend);
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// The specs of all outputs, with the shapes that the lowered arms agree on.
std::vector<TensorSpec> refined_specs(std::vector<TensorSpec> specs, const std::vector<LoweredArm>& arms,
                                      const Flags& used_outputs) {
  std::vector<Shapes> candidates(specs.size());
  for (const auto& [arm, program] : arms) {
    const std::vector<int> outputs = used_outputs_of(*arm, used_outputs);
    for (size_t result = 0; result < outputs.size(); ++result) {
      candidates[outputs[result]].push_back(program.shape(program.results[result]));
    }
  }
  for (size_t output = 0; output < specs.size(); ++output) {
    const Shapes& shapes = candidates[output];
    if (!shapes.empty() && shapes.front() == shapes.back() && shapes.front().is_fully_defined()) {
      specs[output].shape = shapes.front();
    }
  }
  return specs;
}

Kernel branch_kernel(std::vector<LoweredArm> arms, const Flags& used_outputs, const std::vector<TensorSpec>& specs) {
  std::vector<std::shared_ptr<const BoundArm>> bound;
  for (auto& [arm, program] : arms) {
    bound.push_back(std::make_shared<BoundArm>(*arm, std::move(program), used_outputs, specs));
  }
  return [bound](Buffers buffers) {
    const bool takes_first = bound.size() == 1 || *buffers.in<bool>(0);
    bound[takes_first ? 0 : 1]->run(buffers);
  };
}

}  // namespace

std::vector<int> used_outputs_of(const Arm& arm, const Flags& used_outputs) {
  return selected(arm.outputs, picked(used_outputs, arm.outputs));
}

const Arm& Branch::arm_that_runs(const Tensors& inputs) const {
  return !has_predicate() || inputs[0].item<bool>() ? arms_.front() : arms_.back();
}

Tensors Branch::run(const Tensors& inputs, const Flags& used_outputs) const {
  return variant_for(used_outputs).run_as_plan(inputs, used_outputs, specs_);
}

Tensors Branch::run_as_plan(const Tensors& inputs, const Flags& used_outputs,
                            const std::vector<TensorSpec>& specs) const {
  const Arm& arm = arm_that_runs(inputs);
  const Tensors arguments = picked(inputs, arm.inputs);
  const Flags computed = computed_outputs(used_outputs);
  CacheKey key = plan_key(arguments, computed);
  key.push_back(&arm - arms_.data());
  const auto plan = plans_.find_or_add(
      key, [&] { return std::make_shared<GraphPlan>(arm.function->graph(), used_part(arm, computed), arguments); });
  return outputs_from(plan->run(arguments), arm, computed, used_outputs, specs);
}

Tensors Branch::run_op_by_op(const Tensors& inputs, const Flags& used_outputs) const {
  const Arm& arm = variant_for(used_outputs).arm_that_runs(inputs);
  const Tensors results = replay(arm.function->graph(), used_part(arm, used_outputs), picked(inputs, arm.inputs));
  if (rounding_ == Rounding::is_pinned) return run(inputs, used_outputs);  // The other run may not be checked.
  return outputs_from(results, arm, used_outputs, used_outputs, specs_);
}

PreparedControl Branch::prepare_for_shapes(const Tensors& inputs, const Flags& used_outputs,
                                           const BackendPointer& backend) const {
  if (const Branch& variant = variant_for(used_outputs); &variant != this) {
    return variant.prepare_for_shapes(inputs, used_outputs, backend);
  }

  std::vector<const Arm*> possible_arms{&arms_.front()};
  if (has_predicate()) possible_arms.push_back(&arms_.back());
  const bool predicate_is_valid = !has_predicate() || inputs[0].size() == 1;
  if (has_predicate() && predicate_is_valid && !inputs[0].is_symbolic()) possible_arms = {&arm_that_runs(inputs)};

  std::vector<LoweredArm> lowered;
  for (const Arm* arm : possible_arms) {
    std::optional<Program> program = try_lower(*arm, inputs, used_outputs, backend);
    if (program) lowered.push_back({.arm = arm, .program = std::move(*program)});
  }
  const bool all_are_valid = predicate_is_valid && lowered.size() == possible_arms.size();
  const std::vector<TensorSpec> specs = all_are_valid ? refined_specs(specs_, lowered, used_outputs) : specs_;

  PreparedControl prepared{.outputs = selected(specs, used_outputs)};
  const auto is_known = [](const TensorSpec& spec) { return spec.shape.is_fully_defined(); };
  // Exported code has no fused kernels whose rounding could differ, and cannot hold a plan.
  const bool needs_own_plan = rounding_ == Rounding::is_pinned && !backend->exports();
  if (!needs_own_plan && all_are_valid && std::ranges::all_of(prepared.outputs, is_known)) {
    prepared.code = inline_branch(lowered, used_outputs, specs);
    if (prepared.code != nullptr) return prepared;
    if (std::ranges::all_of(lowered, BoundPlan::can_bind, &LoweredArm::program)) {
      prepared.kernel = std::make_shared<Kernel>(branch_kernel(std::move(lowered), used_outputs, specs));
      return prepared;
    }
  }
  prepared.run = [this, owner = shared_from_this(), used_outputs, specs](const Tensors& actual_inputs) {
    return run_as_plan(actual_inputs, used_outputs, specs);
  };
  return prepared;
}

}  // namespace tapeflow
