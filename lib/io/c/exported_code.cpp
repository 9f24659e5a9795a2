#include "lib/io/c/exported_code.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "lib/core/errors/fail.hpp"
#include "lib/core/scope_exit.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/plan/lower.hpp"
#include "lib/plan/passes/passes.hpp"
#include "lib/plan/scalar/code/rewrites.hpp"
#include "lib/plan/scalar/program_writer.hpp"
#include "lib/trace/graph_function.hpp"

namespace tapeflow::io {
namespace {

using scalars::Array;
using scalars::Buffer;

Program traced_program(const TensorFunction& function, const std::vector<InputSpec>& inputs) {
  std::vector<TensorSpec> specs;
  Tensors fed;
  for (const InputSpec& input : inputs) {
    if (!input.shape.is_fully_defined()) {
      fail("the input {} has the shape {}, but C arrays need every extent", specs.size(), input.shape);
    }
    specs.push_back({input.dtype, input.shape});
    fed.push_back(program_value(input.dtype, input.shape));
  }

  const IsolatedScope isolated;
  const bool was_exporting = std::exchange(this_context.is_exporting_c, true);
  const ScopeExit restore([&] { this_context.is_exporting_c = was_exporting; });
  const TraceResult traced = trace_repeated_body("export_c", specs, function);
  const GraphFunction& graph = *traced.function;
  const auto backend = std::make_shared<Backend>(Backend::Kind::exporter);
  Program program = simplified(lower_with_constants(graph.graph(), graph.cut(), joined(fed, traced.captures), backend));
  program.shared.push_back(traced.function);  // The steps point to the origins of its nodes.
  return program;
}

/// An exported check only returns 1, so the numbers for its message need not be computed.
void drop_details_of_checks(scalars::Block& block) {
  for (scalars::Instruction& instruction : block) {
    if (instruction.kind == scalars::Instruction::Kind::check) {
      instruction.operands = {instruction.operands[0], scalars::kNoRegister, scalars::kNoRegister};
    }
    drop_details_of_checks(instruction.body);
    drop_details_of_checks(instruction.otherwise);
  }
}

class CodeWriter {
 public:
  explicit CodeWriter(const Program& program) : program_(program), writer_(builder_, program) {}

  ExportedCode run(const std::vector<InputSpec>& inputs) {
    add_variables();
    std::vector<Array*> arguments;
    for (const InputSpec& input : inputs) {
      const Buffer buffer{
          .kind = Buffer::Kind::input, .dtype = input.dtype, .size = input.shape.num_elements(), .name = input.name};
      arguments.push_back(&add_parameter(exported_.inputs, buffer, input.shape));
    }
    writer_.set_arguments(arguments);
    writer_.write_steps();

    const std::set<std::string>& unexportable = program_.backend->unexportable;
    if (!unexportable.empty()) {
      const bool may_be_training = std::ranges::any_of(unexportable, [](const std::string& description) {
        return description.starts_with("Dropout") || description.starts_with("BatchNorm");
      });
      fail("these ops cannot be written as C: {}{}", fmt::to_string(fmt::join(unexportable, ", ")),
           may_be_training
               ? "; if a model has dropout or batch norm, take it out of training mode with set_training(false)"
               : "");
    }
    write_outputs();
    exported_.code = builder_.finish();
    drop_details_of_checks(exported_.code.body);
    scalars::remove_dead_code(exported_.code);
    return std::move(exported_);
  }

 private:
  Array& add_parameter(std::vector<ExportedCode::Parameter>& parameters, const Buffer& buffer, const Shape& shape) {
    Array& array = builder_.array_in(buffer);
    parameters.push_back({.buffer = *array.buffer(), .shape = shape});
    return array;
  }

  bool is_variable(ValueId value) const {
    return program_.values[value].defined() && program_.is_constant(value) &&
           impl(program_.values[value]).role != Role::value;
  }

  void add_variables() {
    std::set<const VariableState*> assigned;
    std::vector<Tensor> handles;
    for (const Step& step : program_.steps) {
      for (const ValueId input : step.inputs) {
        if (!is_variable(input)) continue;
        handles.push_back(program_.values[input]);
        if (step.changes_state()) assigned.insert(&state_of(handles.back()));
      }
    }

    std::set<const VariableState*> added;
    for (const Tensor& handle : handles) {
      const VariableState& state = state_of(handle);
      if (!added.insert(&state).second) continue;
      const Tensor value = state.snapshot();
      const bool is_state = assigned.contains(&state);
      const Buffer buffer{.kind = is_state ? Buffer::Kind::state : Buffer::Kind::constant,
                          .dtype = value.dtype(),
                          .size = value.size(),
                          .tensor = value,
                          .name = state.name};
      Array& array = is_state ? add_parameter(exported_.state, buffer, value.shape()) : builder_.array_in(buffer);
      builder_.bind_constant(handle, array);
    }
  }

  // The caller may pass one array as both an input and an output, so all inputs are read before any output is written.
  void write_outputs() {
    std::vector<Array*> results;
    for (size_t i = 0; i < program_.results.size(); ++i) {
      Array* result = &writer_.result(i);
      const std::optional<int> buffer = result->buffer();
      if (buffer && builder_.code().buffers[*buffer].kind == Buffer::Kind::input) {
        Array& copy = builder_.new_array(result->dtype(), result->size());
        builder_.copy(*result, copy);
        result = &copy;
      }
      results.push_back(result);
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const Buffer buffer{.kind = Buffer::Kind::output, .dtype = results[i]->dtype(), .size = results[i]->size()};
      Array& output = add_parameter(exported_.outputs, buffer, program_.shape(program_.results[i]));
      builder_.copy(*results[i], output);
      output.address();
    }
  }

  const Program& program_;
  scalars::Builder builder_;
  ProgramWriter writer_;
  ExportedCode exported_;
};

}  // namespace

ExportedCode exported_code(const TensorFunction& function, const std::vector<InputSpec>& inputs) {
  const Program program = traced_program(function, inputs);
  return CodeWriter(program).run(inputs);
}

}  // namespace tapeflow::io
