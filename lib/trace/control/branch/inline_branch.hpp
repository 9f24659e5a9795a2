// A Branch as a part of a small program.
#pragma once

#include <memory>
#include <vector>

#include "lib/plan/scalar/program_writer.hpp"
#include "lib/trace/control/branch/branch.hpp"

namespace tapeflow {

/// An arm, and the program that gives its used outputs.
struct LoweredArm {
  const Arm* arm;
  Program program;
};

/// The code for a step that has all the op's inputs and its used outputs. It is null if an arm does not suit a small
/// program. `arms` are those that may run, and `specs` are for all outputs.
std::shared_ptr<const InlineCode> inline_branch(const std::vector<LoweredArm>& arms, const Flags& used_outputs,
                                                const std::vector<TensorSpec>& specs);

}  // namespace tapeflow
