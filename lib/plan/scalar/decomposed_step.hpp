// The decomposition of a fused op, as a Program.
#pragma once

#include <optional>

#include "lib/plan/program.hpp"

namespace tapeflow {

/// A program that takes the step's inputs and gives its outputs, if its op has a decomposition that applies. Its steps
/// have no origins.
std::optional<Program> decomposed_step(const Program& program, const Step& step);

}  // namespace tapeflow
