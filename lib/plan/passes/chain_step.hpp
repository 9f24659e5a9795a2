// Turning elementwise steps of one shape into one step.
#pragma once

#include <cstdint>
#include <span>

#include "lib/plan/program.hpp"

namespace tapeflow {

inline constexpr size_t kMostLinks = 32;

/// Bit k says that with the first k axes as rows and the rest as columns, each input of an elementwise step is either
/// whole or broadcast in each of the two. Steps can form a chain if they have a bit in common.
uint32_t row_splits(const Program& program, const Step& step);

/// One step that does what `members` do. Its outputs are those of theirs that have `uses` beyond them.
Step chain_step(const Program& program, std::span<const Step* const> members, const std::vector<int>& uses);

}  // namespace tapeflow
