#include "lib/plan/scalar/program_writer.hpp"

#include <algorithm>
#include <optional>
#include <string>

#include "lib/core/errors/fail.hpp"
#include "lib/dispatch/checked_call.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/plan/scalar/decomposed_step.hpp"
#include "lib/scalars/scalar_call.hpp"

namespace tapeflow {
namespace {

using scalars::Array;
using scalars::Buffer;

FormStyle style_of(const Program& program, const Step& step) {
  if (program.backend->exports()) return FormStyle::exported;
  return step.is_rolled ? FormStyle::rolled : FormStyle::unrolled;
}

/// Returns whether the op has a form that covers the call.
bool write_form(scalars::Builder& builder, const Program& program, const Step& step, Arrays inputs, Arrays outputs) {
  const ScalarForm form = step.is_plain_kernel() ? scalar_form_of(*step.op) : nullptr;
  if (form == nullptr) return false;
  const std::vector<Input> values = program.inputs_of(step);
  const CheckedCall checked(*step.op, values, step.attrs);
  if (checked.has_nothing_to_compute()) return true;

  ScalarCall call(checked.call, builder, inputs, outputs, step.provenance.origin, style_of(program, step));
  form(call);
  return !builder.take_declined();
}

void list_unexportable(const Program& program, const Step& step) {
  const auto is_unknown = [&](ValueId value) { return program.size(value) < 0; };
  const bool has_unknown_input = std::ranges::any_of(step.inputs, is_unknown);
  const bool is_usually_exportable = scalar_form_of(*step.op) != nullptr || step.op->has(Trait::aliases_input);
  // Only the earlier step that made the shape unknown is listed.
  if (has_unknown_input && (is_usually_exportable || step.run_on_tensors)) return;

  std::string description(step.op->name());
  if (step.kind == Step::Kind::tensors && (is_usually_exportable || std::ranges::any_of(step.outputs, is_unknown))) {
    description += " (its shape or position depends on data)";
  } else if (is_usually_exportable && !step.inputs.empty()) {
    description += fmt::format(" (in this use on {})", program.dtype(step.inputs[0]));
  } else if (step.op->has_decomposition()) {
    description += " (in this mode)";
  }
  program.backend->unexportable.insert(description);
}

}  // namespace

void write_step(scalars::Builder& builder, const Program& program, const Step& step, Arrays inputs, Arrays outputs) {
  if (step.inline_code != nullptr) {
    step.inline_code->write(builder, inputs, outputs);
  } else if (!write_form(builder, program, step, inputs, outputs)) {
    if (!program.backend->exports()) {
      builder.decline();
    } else if (const std::optional<Program> decomposed = decomposed_step(program, step)) {
      write_program(builder, *decomposed, inputs, outputs);
    } else {
      list_unexportable(program, step);
      for (Array* output : outputs) output->address();  // Later steps then have something to read.
    }
  }
  for (Array* output : outputs) output->complete();
}

ProgramWriter::ProgramWriter(scalars::Builder& builder, const Program& program)
    : builder_(builder), program_(program), arrays_(program.values.size()), owners_(find_alias_owners(program)) {}

void ProgramWriter::set_arguments(Arrays arrays, size_t first) {
  for (size_t i = 0; i < arrays.size(); ++i) arrays_[program_.arguments[first + i]] = arrays[i];
}

void ProgramWriter::suggest_home(size_t result, Array& home) {
  const ValueId owner = owners_[program_.results[result]];
  if (arrays_[owner] == nullptr && !program_.is_constant(owner)) arrays_[owner] = &home;
}

void ProgramWriter::deliver(size_t result, Array& home) { builder_.copy(this->result(result), home); }

Array& ProgramWriter::array_of(ValueId value) {
  const ValueId owner = owners_[value];
  if (program_.is_constant(owner)) return builder_.constant_array(program_.values[owner]);
  if (arrays_[owner] == nullptr) {
    arrays_[owner] = &builder_.new_array(program_.dtype(owner), std::max<int64_t>(program_.size(owner), 0));
  }
  return *arrays_[owner];
}

void ProgramWriter::write_steps() {
  std::vector<Array*> inputs;
  std::vector<Array*> outputs;
  for (size_t position = 0; position < program_.steps.size(); ++position) {
    const Step& step = program_.steps[position];
    if (step.kind == Step::Kind::alias) continue;
    if (step.op == &kReadVariable) {
      write_variable_read(position);
      continue;
    }
    inputs.clear();
    outputs.clear();
    for (const ValueId input : step.inputs) inputs.push_back(&array_of(input));
    for (const ValueId output : step.outputs) outputs.push_back(&array_of(output));
    write_step(builder_, program_, step, inputs, outputs);
  }
}

void ProgramWriter::write_variable_read(size_t position) {
  const Step& read = program_.steps[position];
  Array& variable = array_of(read.inputs[0]);
  Array& unchanging = builder_.array_at(variable.address(), variable.size(), Array::Status::complete);
  const bool is_constant = builder_.code().buffers[*variable.buffer()].kind == Buffer::Kind::constant;
  if (arrays_[read.outputs[0]] == nullptr && (is_constant || !is_assigned_while_in_use(position))) {
    arrays_[read.outputs[0]] = &unchanging;
  } else {
    builder_.copy(unchanging, array_of(read.outputs[0]));
  }
}

/// Whether the variable that a step reads may change before the last use of what was read.
bool ProgramWriter::is_assigned_while_in_use(size_t position) {
  if (last_uses_.empty()) {
    last_uses_ = ValueUses(program_).last_user;
    for (size_t value = 0; value < owners_.size(); ++value) {
      last_uses_[owners_[value]] = std::max(last_uses_[owners_[value]], last_uses_[value]);
    }
  }
  const Step& read = program_.steps[position];
  const int last_use = last_uses_[read.outputs[0]];
  if (last_use == std::ssize(program_.steps)) return true;  // It is a result, which outlives this program.

  const auto is_the_variable = [&](ValueId input) {
    return impl(program_.values[input]).role != Role::value && &array_of(input) == &array_of(read.inputs[0]);
  };
  for (auto later = static_cast<int>(position) + 1; later <= last_use; ++later) {
    const Step& step = program_.steps[later];
    if (step.changes_state() && std::ranges::any_of(step.inputs, is_the_variable)) return true;
  }
  return false;
}

void write_program(scalars::Builder& builder, const Program& program, Arrays inputs, Arrays outputs) {
  ProgramWriter writer(builder, program);
  writer.set_arguments(inputs);
  for (size_t i = 0; i < outputs.size(); ++i) writer.suggest_home(i, *outputs[i]);
  writer.write_steps();
  for (size_t i = 0; i < outputs.size(); ++i) writer.deliver(i, *outputs[i]);
}

KernelArrays::KernelArrays(scalars::Builder& builder, const Program& program, const Step& step) {
  const auto array_for = [&](Buffer::Kind kind, ValueId value, size_t position) {
    if (program.is_constant(value)) return &builder.constant_array(program.values[value]);
    return &builder.array_in({.kind = kind,
                              .dtype = program.dtype(value),
                              .size = program.size(value),
                              .position = static_cast<int>(position)});
  };
  for (const ValueId value : step.inputs) inputs.push_back(array_for(Buffer::Kind::input, value, inputs.size()));
  for (const ValueId value : step.outputs) outputs.push_back(array_for(Buffer::Kind::output, value, outputs.size()));
}

Kernel inline_kernel(const Program& program, const Step& step) {
  scalars::Builder builder;
  const KernelArrays arrays(builder, program, step);
  const InlineCode& code = *step.inline_code;
  if (code.write_part) {
    const auto [begin, end] = builder.part_of_work();
    code.write_part(builder, arrays.inputs, arrays.outputs, begin, end);
  } else {
    code.write(builder, arrays.inputs, arrays.outputs);
  }
  for (Array* output : arrays.outputs) output->address();
  if (builder.has_declined()) {
    fail("{}: its small program could not be written, which is a bug in tapeflow", step.name());
  }
  return program.backend->kernel_for(builder.finish(), code.work);
}

}  // namespace tapeflow
