#include "lib/plan/scalar/inlined_body.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "lib/graph/control_function.hpp"
#include "lib/plan/passes/passes.hpp"
#include "lib/plan/scalar/runs.hpp"
#include "lib/scalars/scalar_call.hpp"

namespace tapeflow {
namespace {

// What a bound plan costs for each run, in the unit of `cost_as_kernel`.
constexpr int64_t kCostOfBoundRun = 60;

// The stacked outputs of an inner loop live in the program's frame, which the interpreter addresses with 32 bits.
constexpr int64_t kMostElementsInStack = 1 << 20;

/// A quick test that rejects most large bodies before any pass runs on them.
bool may_suit(const Program& program) {
  const auto is_small = [&](ValueId value) {
    return program.size(value) >= 0 && program.size(value) <= kMostElementsInBody;
  };
  const auto fits_in_frame = [&](ValueId value) { return program.size(value) <= kMostElementsInStack; };
  const auto may_be_written = [&](const Step& step) {
    if (step.kind == Step::Kind::alias) return true;
    if (step.inline_code != nullptr) return std::ranges::all_of(step.outputs, fits_in_frame);
    return step.is_plain_kernel() && !step.has_effects && scalar_form_of(*step.op) != nullptr &&
           std::ranges::all_of(step.outputs, is_small);
  };
  return std::ranges::all_of(program.steps, may_be_written) && std::ranges::all_of(program.results, is_small);
}

/// If every step that varies has lanes, nothing moves between lanes and single registers, and fewer lanes will do.
int64_t least_lanes_for(const Program& program) {
  constexpr int64_t kLeastIfAllHaveLanes = 8;
  if (program.backend->compiles()) return kLeastLanes;  // Compiled code has short vectors in registers.
  const std::vector<bool> is_invariant = program.find_invariant_values();
  const auto has_lanes = [&](const Step& step) {
    const bool is_hoisted = std::ranges::all_of(step.outputs, [&](ValueId output) { return is_invariant[output]; });
    return step.kind == Step::Kind::alias || is_hoisted || try_in_lanes(program, step, kLeastIfAllHaveLanes);
  };
  return std::ranges::all_of(program.steps, has_lanes) ? kLeastIfAllHaveLanes : kLeastLanes;
}

/// Chooses between unrolling a step that cannot run in lanes and keeping its loops. Returns nothing if the step needs
/// its kernel.
std::optional<StepTrial> choose_style(const Program& program, Step& step) {
  if (step.inline_code != nullptr) return StepTrial{.may_fail = step.inline_code->may_fail};
  if (std::optional<StepTrial> unrolled = try_unrolled(program, step)) return unrolled;
  std::optional<StepTrial> rolled = try_rolled(program, step);
  step.is_rolled = rolled.has_value();
  return rolled;
}

void join_all_lanes(Program& program, int64_t least_lanes) {
  join_runs(program, {.try_step = [&](const Step& step) { return try_in_lanes(program, step, least_lanes); },
                      .is_worthwhile = [](std::span<const RunMember>, const Step&) { return true; }});
}

}  // namespace

std::optional<InlinedBody> InlinedBody::of(Program lowered) {
  const Backend& backend = *lowered.backend;
  const auto is_known = [&](ValueId result) { return lowered.size(result) >= 0; };
  const bool suits = backend.exports() ? std::ranges::all_of(lowered.results, is_known)
                                       : is_enabled(fuse_small_steps) && may_suit(lowered);
  if (!suits) return std::nullopt;

  InlinedBody body;
  body.program_ = simplified(std::move(lowered));
  body.hoisted_.backend = body.program_.backend;
  if (backend.exports()) return body;

  body.least_lanes_ = least_lanes_for(body.program_);
  std::set<ValueId> outputs_that_may_fail;
  int64_t time_saved = kCostOfBoundRun;
  for (Step& step : body.program_.steps) {
    if (step.kind == Step::Kind::alias || try_in_lanes(body.program_, step, body.least_lanes_)) continue;
    const std::optional<StepTrial> trial = choose_style(body.program_, step);
    if (!trial) return std::nullopt;
    if (trial->may_fail) {
      body.may_fail_ = true;
      outputs_that_may_fail.insert(step.outputs.begin(), step.outputs.end());
    }
    time_saved += cost_as_kernel(step) - trial->computations;
  }
  if (backend.interprets() && time_saved < 0) return std::nullopt;

  if (!body.program_.invariant_arguments.empty()) {
    // A step that can fail stays in the loop, which may run no iteration.
    const auto cannot_fail = [&](const Step& step) {
      return step.outputs.empty() || !outputs_that_may_fail.contains(step.outputs[0]);
    };
    body.hoisted_ = body.program_.hoist_invariant_steps(cannot_fail);
    join_all_lanes(body.hoisted_, body.least_lanes_);
  }
  join_all_lanes(body.program_, body.least_lanes_);
  return body;
}

bool InlinedBody::hoists_control_flow() const {
  return std::ranges::any_of(hoisted_.steps,
                             [](const Step& step) { return control_function_of(step.attrs) != nullptr; });
}

bool InlinedBody::suits_registers(ValueId argument) const {
  return stays_in_registers(*program_.backend, program_.shape(argument), least_lanes_);
}

std::vector<scalars::Array*> InlinedBody::write_hoisted(scalars::Builder& builder, Arrays arguments) const {
  if (hoisted_.results.empty()) return {};
  ProgramWriter writer(builder, hoisted_);
  writer.set_arguments(arguments);
  writer.write_steps();
  std::vector<scalars::Array*> results;
  for (size_t i = 0; i < hoisted_.results.size(); ++i) results.push_back(&writer.result(i));
  return results;
}

}  // namespace tapeflow
