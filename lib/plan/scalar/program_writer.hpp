// Translating the steps of a Program into the instructions of a small program, by calling each op's scalar form.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "lib/plan/program.hpp"
#include "lib/scalars/builder.hpp"

namespace tapeflow {

using Arrays = std::span<scalars::Array* const>;

/// The code of a step that stands for several: a loop, a branch, or steps that a pass has joined.
struct InlineCode {
  /// Writes every element of each output.
  std::function<void(scalars::Builder&, Arrays inputs, Arrays outputs)> write;
  /// Whether it may throw or never end, and so must not run unless the program would run it.
  bool may_fail = false;
  /// If it is one loop over independent lanes, a way to write only a range of them. Threads can then share it.
  std::function<void(scalars::Builder&, Arrays inputs, Arrays outputs, scalars::Scalar begin, scalars::Scalar end)>
      write_part = {};
  Backend::SharedWork work = {};
};

class ProgramWriter {
 public:
  /// The program must outlive the writer.
  ProgramWriter(scalars::Builder& builder, const Program& program);

  /// Sets the arrays of the arguments, from `first` on. One that the program does not read may be null.
  void set_arguments(Arrays arrays, size_t first = 0);
  /// Asks for a result to be computed in `home` itself. That is not always possible, so `deliver` must follow.
  void suggest_home(size_t result, scalars::Array& home);
  void write_steps();

  scalars::Array& result(size_t position) { return array_of(program_.results[position]); }
  /// Copies a result to `home`, unless it was computed there.
  void deliver(size_t result, scalars::Array& home);

 private:
  scalars::Array& array_of(ValueId value);
  void write_variable_read(size_t position);
  bool is_assigned_while_in_use(size_t position);

  scalars::Builder& builder_;
  const Program& program_;
  std::vector<scalars::Array*> arrays_;  // For each value, once it has one.
  std::vector<ValueId> owners_;          // For an alias, the value whose elements it has. For any other value, itself.
  std::vector<int> last_uses_;           // Of each owner. It is empty until a variable is read.
};

/// Writes all of a program, with its results in `outputs`.
void write_program(scalars::Builder& builder, const Program& program, Arrays inputs, Arrays outputs);

/// Writes one step that is not an alias. If it cannot, the builder has declined, or the exporter lists the op.
void write_step(scalars::Builder& builder, const Program& program, const Step& step, Arrays inputs, Arrays outputs);

/// The arrays for the buffers of a step's kernel. Constant inputs are taken from the program instead.
struct KernelArrays {
  KernelArrays(scalars::Builder& builder, const Program& program, const Step& step);

  std::vector<scalars::Array*> inputs;
  std::vector<scalars::Array*> outputs;
};

/// The kernel of a step that has inline code.
Kernel inline_kernel(const Program& program, const Step& step);

}  // namespace tapeflow
