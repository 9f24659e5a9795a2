// A chain of elementwise steps as a small program, for the compiler.
#pragma once

#include <functional>
#include <span>

#include "lib/plan/scalar/program_writer.hpp"

namespace tapeflow {

/// Sets the inline code of `chain`, the step that computes the `members`, and returns true. Returns false if the
/// chain's own kernel serves better. The step's inputs and outputs are seen as matrices: `matrix_of` gives the rows and
/// columns of each, which are 1 where it is broadcast. `cost` is the work for one element.
bool compile_chain(const Program& program, std::span<const Step* const> members,
                   const std::function<Shape(ValueId)>& matrix_of, int64_t cost, Step& chain);

}  // namespace tapeflow
