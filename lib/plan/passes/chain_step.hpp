// Turning elementwise steps with outputs of one shape into one step, whose kernel is a kernels::Chain.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "lib/plan/passes/column_windows.hpp"
#include "lib/plan/program.hpp"

namespace tapeflow {

/// The most steps in one chain. Each is a "link": one call of an elementwise loop.
inline constexpr size_t kMostLinks = 32;

/// Whether the step is elementwise, has something to compute, and may run inside a fused kernel.
bool is_fusable_elementwise(const Program& program, const Step& step);

/// A chain treats its shape as a matrix, with the first k axes as rows and the others as columns. Each input must be
/// either full or broadcast along all the row axes, and likewise along all the column axes. This is the set of the k
/// for which that holds, with one bit for each. An input that is read as a window (column_windows.hpp) allows only the
/// k at which it was split. Steps can share a chain if their sets intersect.
using SplitSet = uint32_t;
SplitSet possible_splits(const Program& program, const Step& step, const ReadWindows& windows);

/// One step that computes the `members`, in order. `use_counts` covers the whole program: the new step's outputs are
/// the members' outputs that are also used elsewhere. The last member may be a `writable_concatenation`. `splits` is
/// what all the members allow.
Step chain_step(const Program& program, std::span<const Step* const> members, SplitSet splits,
                const ReadWindows& windows, const std::vector<int>& use_counts);

}  // namespace tapeflow
