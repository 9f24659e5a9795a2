#include "lib/plan/program.hpp"

#include <algorithm>

#include "lib/dispatch/checked_call.hpp"

namespace tapeflow {

Tensor program_value(DType dtype, const Shape& shape, Role role) {
  Tensor tensor = bare_tensor(dtype, shape);
  impl(tensor).symbolic = true;
  impl(tensor).role = role;
  return tensor;
}

ValueId Program::add_constant(Tensor tensor) {
  values.push_back(std::move(tensor));
  return static_cast<ValueId>(values.size() - 1);
}

ValueId Program::add_value(DType dtype, const Shape& shape, Role role) {
  values.push_back(program_value(dtype, shape, role));
  return static_cast<ValueId>(values.size() - 1);
}

void Program::set_shape(ValueId value, const Shape& shape) {
  // Copies of the program share the old tensor, so it is replaced rather than changed.
  values[value] = program_value(dtype(value), shape, impl(values[value]).role);
}

std::vector<Input> Program::inputs_of(const Step& step) const {
  std::vector<Input> inputs;
  inputs.reserve(step.inputs.size());
  for (const ValueId input : step.inputs) inputs.emplace_back(values[input]);
  return inputs;
}

std::vector<bool> Program::find_invariant_values() const {
  std::vector<bool> is_invariant;
  for (const Tensor& value : values) is_invariant.push_back(value.defined() && !impl(value).symbolic);
  for (const ValueId argument : invariant_arguments) is_invariant[argument] = true;
  for (const Step& step : steps) {
    const bool inputs_are_invariant =
        std::ranges::all_of(step.inputs, [&](ValueId input) { return is_invariant[input]; });
    for (const ValueId output : step.outputs) is_invariant[output] = inputs_are_invariant && !step.has_effects;
  }
  return is_invariant;
}

Kernel Program::kernel_of(const Step& step) const {
  if (step.fused_kernel != nullptr) return *step.fused_kernel;

  const std::vector<Input> inputs = inputs_of(step);
  const CheckedCall checked(*step.op, inputs, step.attrs);
  try {
    return checked.has_nothing_to_compute() ? Kernel([](Buffers) {}) : checked.prepare();
  } catch (...) {
    rethrow_from(step.op->name());
  }
}

void Program::remove_dead_steps() {
  std::vector<char> used(values.size());
  for (const ValueId result : results) used[result] = 1;

  const auto is_used = [&](ValueId value) { return used[value] != 0; };
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    if (step->op == nullptr) continue;
    if (step->changes_state() || std::ranges::any_of(step->outputs, is_used)) {
      for (const ValueId input : step->inputs) used[input] = 1;
    } else {
      step->op = nullptr;
    }
  }
  std::erase_if(steps, [](const Step& step) { return step.op == nullptr; });
}

ValueUses::ValueUses(const Program& program) : count(program.values.size()), last_user(program.values.size(), kNoStep) {
  const auto note_use = [&](ValueId value, int position) {
    ++count[value];
    last_user[value] = position;
  };
  const auto num_steps = static_cast<int>(program.steps.size());
  for (int position = 0; position < num_steps; ++position) {
    for (const ValueId input : program.steps[position].inputs) note_use(input, position);
  }
  for (const ValueId result : program.results) note_use(result, num_steps);
}

}  // namespace tapeflow
