// A region: steps that have been taken out of a program, to run together on one slice of a batch after another.
#pragma once

#include <vector>

#include "lib/plan/slices/sliced_program.hpp"

namespace tapeflow {

struct Region {
  /// Its arguments are the inputs of the step that stands for the region, and its results are that step's outputs.
  ///
  /// An argument that is Slicing::kSummed is added to a sum over the slices, so only the first slice gets its value,
  /// and the others get zeros. A result that is Slicing::kWhole comes from a loop, and is the same for every slice.
  SlicedProgram body;
  int64_t units = 0;
  /// The argument that is no input of the step, but holds the number of a slice's first unit. It is the last one.
  ValueId first_unit = kNoValue;
};

/// A step of a program, and the way in which a region divides it.
struct RegionMember {
  Step* step;
  StepSlicing slicing;
};

/// The step that computes the `members`, or nothing if slices would gain nothing with any number of threads.
/// `use_counts` covers the whole program: the step's outputs are the members' outputs that are also used elsewhere.
std::optional<Step> region_step(const Program& program, std::span<const RegionMember> members, int64_t units,
                                const std::vector<int>& use_counts);

}  // namespace tapeflow
