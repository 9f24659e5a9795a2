// Joins steps on a batch of small tensors, such as `vmap` makes, into a small program with a lane for each example.
//
// A kernel vectorises along the last axis, which in such a batch has only a few elements. Here the SIMD lanes run along
// the batch instead, and slices, stacks and transposes only rename registers. Runs of steps that are all elementwise
// are left to `fuse_elementwise`.
#include <algorithm>
#include <map>

#include "lib/plan/passes/passes.hpp"
#include "lib/plan/scalar/runs.hpp"

namespace tapeflow {
namespace {

// Rough times in nanoseconds, for choosing between the interpreter and kernels.
constexpr double kTimeOfCall = 8;
constexpr double kTimeOfContiguousElement = 0.15;
constexpr double kTimeOfStridedElement = 0.5;
constexpr double kTimeOfShortRow = 2;

// Compiled code keeps its values in the CPU's registers, and needs no calls.
constexpr double kSpeedupFromCompiling = 3;

bool is_plain_elementwise(const RunMember& member) { return member.step->op->has(Trait::elementwise); }

double time_as_kernel(const Program& program, const RunMember& member) {
  const Step& step = *member.step;
  const int64_t size = program.size(step.outputs[0]);
  const auto is_whole_or_scalar = [&](ValueId input) {
    return program.size(input) == size || program.size(input) == 1;
  };
  const auto is_strided = [](int64_t stride) { return stride > 1; };
  const bool is_one_row = is_plain_elementwise(member) && std::ranges::all_of(step.inputs, is_whole_or_scalar);
  const bool has_short_rows = !is_one_row && (std::ranges::any_of(member.trial.input_strides, is_strided) ||
                                              std::ranges::any_of(member.trial.output_strides, is_strided));

  const auto lanes = static_cast<double>(member.trial.lanes);
  double time = 2 * kTimeOfCall + kTimeOfContiguousElement * static_cast<double>(size);
  if (has_short_rows) time += kTimeOfShortRow * lanes;
  return time;
}

double time_in_lanes(const Program& program, std::span<const RunMember> members, const Step& joined) {
  const auto lanes = static_cast<double>(members[0].trial.lanes);
  std::map<ValueId, int64_t> strides;
  double time = 0;
  for (const auto& [step, trial] : members) {
    time += static_cast<double>(trial.computations) * (kTimeOfCall + kTimeOfContiguousElement * lanes);
    for (size_t i = 0; i < step->inputs.size(); ++i) strides[step->inputs[i]] = trial.input_strides[i];
    for (size_t i = 0; i < step->outputs.size(); ++i) strides[step->outputs[i]] = trial.output_strides[i];
  }
  if (program.backend->compiles()) time /= kSpeedupFromCompiling;

  for (const std::vector<ValueId>& values : {joined.inputs, joined.outputs}) {
    for (const ValueId value : values) {
      if (strides[value] > 1) {
        time += static_cast<double>(program.size(value)) * (kTimeOfStridedElement + kTimeOfCall / lanes);
      }
    }
  }
  return time;
}

bool are_lanes_worthwhile(const Program& program, std::span<const RunMember> members, const Step& joined) {
  if (members.size() < 2 || std::ranges::all_of(members, is_plain_elementwise)) return false;
  double time_as_kernels = 0;
  for (const RunMember& member : members) time_as_kernels += time_as_kernel(program, member);
  return time_in_lanes(program, members, joined) < time_as_kernels;
}

}  // namespace

void fuse_lanes(Program& program) {
  const auto pays = [&](std::span<const RunMember> members, const Step& joined) {
    return are_lanes_worthwhile(program, members, joined);
  };
  join_runs(program,
            {.try_step = [&](const Step& step) { return try_in_lanes(program, step); }, .is_worthwhile = pays});
}

}  // namespace tapeflow
