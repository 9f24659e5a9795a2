// Turning elementwise steps with outputs of one shape into one step, whose kernel is a kernels::Chain.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "lib/plan/program.hpp"

namespace tapeflow {

/// The most steps in one chain.
inline constexpr size_t kMostLinks = 32;

/// Whether the step is elementwise, has something to compute, and may run inside a fused kernel.
bool is_fusable_elementwise(const Program& program, const Step& step);

/// A chain sees its shape as a matrix, with the first k axes as rows and the others as columns. Each input must be
/// either full or broadcast along all the row axes, and likewise along all the column axes. This is the set of the k
/// for which that holds, with one bit for each. Steps can share a chain if their sets intersect.
using SplitSet = uint32_t;
SplitSet possible_splits(const Program& program, const Step& step);

/// One step that computes the `members`, in order. `use_counts` covers the whole program: the new step's outputs are
/// the members' outputs that are also used elsewhere.
Step chain_step(const Program& program, std::span<const Step* const> members, const std::vector<int>& use_counts);

}  // namespace tapeflow
