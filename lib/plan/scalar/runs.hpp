// Finding runs, which are sequences of steps that can be one small program, and replacing each with a single step.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "lib/plan/scalar/step_trial.hpp"

namespace tapeflow {

/// A step of a run, other than an alias.
struct RunMember {
  const Step* step;
  StepTrial trial;
};

struct RunRules {
  /// Returns nothing for a step that cannot be in a run.
  std::function<std::optional<StepTrial>(const Step&)> try_step;
  /// `joined` is the step that would replace the members.
  std::function<bool(std::span<const RunMember> members, const Step& joined)> is_worthwhile;
};

/// The members of a run are all unrolled, or else all have the same lanes, and no value crosses between lanes.
void join_runs(Program& program, const RunRules& rules);

}  // namespace tapeflow
