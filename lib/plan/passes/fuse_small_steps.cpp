// Joins steps on scalars and on tensors of a few elements into small programs, in which every element is a register.
// While this pass is on, loops and branches that have only such steps become small programs too (inlined_body.hpp).
#include <algorithm>
#include <optional>

#include "lib/plan/passes/passes.hpp"
#include "lib/plan/scalar/runs.hpp"

namespace tapeflow {
namespace {

// What it costs the interpreter to start a small program, in the unit of `cost_as_kernel`.
constexpr int64_t kCostOfStart = 30;

bool is_worthwhile(const Program& program, std::span<const RunMember> members, const Step& joined) {
  if (members.size() < 2) return false;
  if (program.backend->compiles()) return true;

  int64_t time_saved = -kCostOfStart;
  for (const auto& [step, trial] : members) time_saved += cost_as_kernel(*step) - trial.computations;
  // Each element is loaded or stored once. A large input can only be one that a step selects a few elements from, so
  // its cost is capped.
  for (const ValueId input : joined.inputs) time_saved -= std::min(program.size(input), kCostOfStart);
  for (const ValueId output : joined.outputs) time_saved -= program.size(output);
  return time_saved > 0;
}

}  // namespace

void fuse_small_steps(Program& program) {
  // A step that can throw stays on its own, so that the error names it and not the joined step.
  const auto try_step = [&](const Step& step) {
    const std::optional<StepTrial> trial = try_unrolled(program, step);
    return trial && !trial->may_fail ? trial : std::nullopt;
  };
  const auto pays = [&](std::span<const RunMember> members, const Step& joined) {
    return is_worthwhile(program, members, joined);
  };
  join_runs(program, {.try_step = try_step, .is_worthwhile = pays});
}

}  // namespace tapeflow
