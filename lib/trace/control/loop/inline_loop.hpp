// The fastest way to run a Loop: as one small program, with its carries in registers where they are small enough.
#pragma once

#include <memory>
#include <optional>

#include "lib/plan/scalar/program_writer.hpp"
#include "lib/trace/control/loop/loop.hpp"

namespace tapeflow {

/// The code for a step that has all the op's inputs and its used outputs. It is null if the body or the condition does
/// not suit a small program. `body` gives the loop's needed fetches, and keeps the shapes of the carries. If the
/// sequences have a number of `slices`, the code checks the count against it.
///
/// The code refers to `loop` without owning it, so that the loop can cache its own code.
std::shared_ptr<const InlineCode> inline_loop(const Loop& loop, const Flags& used_outputs, Program body,
                                              std::optional<Program> condition, std::optional<int64_t> slices);

}  // namespace tapeflow
