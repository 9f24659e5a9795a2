// Finding out whether a step suits a small program. The step is translated alone, and the instructions are counted.
#pragma once

#include <optional>
#include <vector>

#include "lib/plan/program.hpp"

namespace tapeflow {

/// For a larger tensor, the cost of calling a kernel is negligible, and the kernel may use several threads.
inline constexpr int64_t kMostElementsInBody = 2048;

/// With fewer lanes, moving values between lanes and single registers costs more than the lanes save.
inline constexpr int64_t kLeastLanes = 16;

struct StepTrial {
  int64_t lanes = 0;         // 0 if the step is unrolled.
  int64_t computations = 0;  // For each lane, if it has lanes.
  int64_t costly_calls = 0;  // Among the computations.
  bool may_fail = false;
  // In lanes, the Array::lane_stride of each input and output.
  std::vector<int64_t> input_strides = {};
  std::vector<int64_t> output_strides = {};
};

/// The step with every element in a register of its own, if it has few enough.
std::optional<StepTrial> try_unrolled(const Program& program, const Step& step);

/// The step as loops over arrays in memory, if the plan is compiled and those loops are no slower than the kernel.
std::optional<StepTrial> try_rolled(const Program& program, const Step& step);

/// The step with the longest axis of its output as the lanes, if that leaves each lane few enough elements. In compiled
/// code, an elementwise step may instead have a lane for each element.
std::optional<StepTrial> try_in_lanes(const Program& program, const Step& step, int64_t least_lanes = kLeastLanes);

/// Whether a loop's carry or a branch's result of that shape is kept in registers, rather than in memory.
bool stays_in_registers(const Backend& backend, const Shape& shape, int64_t least_lanes = kLeastLanes);

/// About how many computations the interpreter does in the time that a plan takes for a small step.
int64_t cost_as_kernel(const Step& step);

}  // namespace tapeflow
