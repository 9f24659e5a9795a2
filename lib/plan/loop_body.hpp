// What the passes may know about a step that is a loop, so that they can make the same loop for smaller shapes.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "lib/plan/program.hpp"

namespace tapeflow {

struct LoopBody {
  /// How an argument or a result of the body is connected to the step.
  struct Port {
    std::optional<int> position = {};    // Among the step's inputs or outputs. A carry's last value may be unused.
    bool is_stacked = false;             // Whether the step's value has one more axis in front, for the iterations.
    std::optional<int> carried_to = {};  // For a result: the argument that it is in the next iteration.
  };

  Program program;  // As it was lowered.
  std::vector<Port> arguments = {};
  std::vector<Port> results = {};
  int64_t iterations = 0;

  /// The step's kernel, for another program with the same arguments and results.
  std::function<Kernel(Program)> kernel_for = {};
};

}  // namespace tapeflow
