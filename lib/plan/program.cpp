#include "lib/plan/program.hpp"

#include <algorithm>

#include "lib/dispatch/checked_call.hpp"

namespace tapeflow {

ValueId Program::add_constant(Tensor tensor) {
  values.push_back(std::move(tensor));
  return static_cast<ValueId>(values.size() - 1);
}

ValueId Program::add_value(DType dtype, const Shape& shape, Role role) {
  Tensor stand_in = bare_tensor(dtype, shape);
  impl(stand_in).symbolic = true;
  impl(stand_in).role = role;
  return add_constant(std::move(stand_in));
}

std::vector<Input> Program::inputs_of(const Step& step) const {
  std::vector<Input> inputs;
  inputs.reserve(step.inputs.size());
  for (const ValueId input : step.inputs) inputs.emplace_back(values[input]);
  return inputs;
}

Kernel Program::kernel_of(const Step& step) const {
  if (step.fused != nullptr) return *step.fused;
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
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    if (step->op == nullptr) continue;
    if (step->changes_state() ||
        std::any_of(step->outputs.begin(), step->outputs.end(), [&](ValueId v) { return used[v] != 0; })) {
      for (const ValueId input : step->inputs) used[input] = 1;
    } else {
      step->op = nullptr;
    }
  }
  std::erase_if(steps, [](const Step& step) { return step.op == nullptr; });
}

DataFlow::DataFlow(const Program& program)
    : producer(program.values.size(), -1), uses(program.values.size()), last_user(program.values.size(), -1) {
  const auto note_use = [&](ValueId value, int position) {
    ++uses[value];
    last_user[value] = position;
  };
  int position = 0;
  for (const Step& step : program.steps) {
    for (const ValueId input : step.inputs) note_use(input, position);
    for (const ValueId output : step.outputs) producer[output] = position;
    ++position;
  }
  for (const ValueId result : program.results) note_use(result, position);
}

}  // namespace tapeflow
