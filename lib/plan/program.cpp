#include "lib/plan/program.hpp"

#include <algorithm>
#include <iterator>
#include <map>
#include <numeric>

#include "lib/dispatch/checked_call.hpp"
#include "lib/plan/scalar/program_writer.hpp"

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

Program Program::excerpt(std::span<const Step* const> chosen, std::span<const ValueId> inputs,
                         std::span<const ValueId> outputs) const {
  Program part{.backend = backend};
  std::map<ValueId, ValueId> own_values;
  for (const ValueId input : inputs) {
    part.arguments.push_back(part.add_value(dtype(input), shape(input)));
    own_values[input] = part.arguments.back();
  }
  const auto own = [&](ValueId value) {
    if (!own_values.contains(value)) own_values[value] = part.add_constant(values[value]);
    return own_values.at(value);
  };

  for (const Step* original : chosen) {
    Step& step = part.steps.emplace_back(*original);
    std::ranges::transform(step.inputs, step.inputs.begin(), own);
    std::ranges::transform(step.outputs, step.outputs.begin(), own);
  }
  std::ranges::transform(outputs, std::back_inserter(part.results), own);
  return part;
}

void Program::mark_invariant_from(size_t first) {
  invariant_arguments.assign(arguments.begin() + static_cast<int>(first), arguments.end());
}

std::vector<bool> Program::find_invariant_values(const StepTest& may_hoist) const {
  std::vector<bool> is_invariant;
  for (const Tensor& value : values) is_invariant.push_back(value.defined() && !impl(value).symbolic);
  for (const ValueId argument : invariant_arguments) is_invariant[argument] = true;
  for (const Step& step : steps) {
    const bool inputs_are_invariant =
        std::ranges::all_of(step.inputs, [&](ValueId input) { return is_invariant[input]; });
    for (const ValueId output : step.outputs) {
      is_invariant[output] = inputs_are_invariant && !step.has_effects && (!may_hoist || may_hoist(step));
    }
  }
  return is_invariant;
}

Program Program::hoist_invariant_steps(const StepTest& may_hoist) {
  const std::vector<bool> is_invariant = find_invariant_values(may_hoist);
  Program hoisted{.values = values, .arguments = arguments, .shared = shared, .backend = backend};
  std::vector<ValueId> moved_values;
  for (Step& step : steps) {
    if (step.outputs.empty() || !is_invariant[step.outputs[0]]) continue;
    hoisted.steps.push_back(step);
    if (step.kind == Step::Kind::alias) continue;  // It costs nothing, so both programs keep it.
    moved_values.insert(moved_values.end(), step.outputs.begin(), step.outputs.end());
    step.op = nullptr;
  }
  remove_dead_steps();

  const ValueUses uses(*this);
  for (const ValueId value : moved_values) {
    if (uses.count[value] == 0) continue;
    hoisted.results.push_back(value);
    arguments.push_back(value);
    invariant_arguments.push_back(value);
  }
  hoisted.remove_dead_steps();
  return hoisted;
}

Kernel Program::kernel_of(const Step& step) const {
  if (step.fused_kernel != nullptr) return *step.fused_kernel;
  if (step.inline_code != nullptr) return inline_kernel(*this, step);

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

std::vector<ValueId> find_alias_owners(const Program& program) {
  std::vector<ValueId> owners(program.values.size());
  std::iota(owners.begin(), owners.end(), 0);
  for (const Step& step : program.steps) {
    if (step.kind == Step::Kind::alias) owners[step.outputs[0]] = owners[step.inputs[0]];
  }
  return owners;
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
