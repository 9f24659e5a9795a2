// A program whose steps can all run on one slice of a batch.
//
// Each value is cut along one axis, is a sum over the slices, or is whole (lib/ops/support/slicing.hpp). The cut axes
// may have different extents, as [sequences, ...] and [sequences * tokens, ...] have, so a batch is counted in "units".
// Their number divides every one of those extents, and a slice is a range of units.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "lib/ops/support/slicing.hpp"
#include "lib/plan/program.hpp"

namespace tapeflow {

struct SlicedProgram;

/// One way to divide a step.
struct StepSlicing {
  Slicing way = {};  // Without outputs for a step that does not depend on the batch, as one in a loop's body may not.
  double multiply_adds = 0;
  int64_t most_units = 0;                               // The greatest common divisor of the extents that it cuts.
  std::shared_ptr<const SlicedProgram> loop_body = {};  // Only for a loop.

  /// Whether the step is a product, a convolution or the like, or a loop around one.
  bool is_heavy() const { return multiply_adds > 0; }
};

struct SlicedProgram {
  Program program;             // For the whole batch.
  std::vector<int> axes = {};  // For each value: the axis that is cut, Slicing::kWhole or Slicing::kSummed.
  std::vector<StepSlicing> steps = {};
};

constexpr bool is_cut(int axis) { return axis >= 0; }

/// How many separate runs of elements make up a slice of a value.
int64_t runs_in_slice(const Shape& shape, int axis);

/// All the ways to divide a step into at least two units.
std::vector<StepSlicing> slicings_of(const Program& program, const Step& step);

/// How to slice a step that opens a region. Only a heavy step can open one, since the other steps do not show which
/// axis is the batch.
std::optional<StepSlicing> leading_slicing(const Program& program, const Step& step, std::span<const StepSlicing> ways);

}  // namespace tapeflow
