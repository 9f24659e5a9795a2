// Joins elementwise steps into chains, which run piece by piece through the same loops as eager ops.
//
// Going backwards, a step joins the chain of whichever of its users runs first. A chain runs where its last step stood,
// so a step only ever moves later, and never past a use of its result. A small step that cannot join its user may join
// the chain of the step after it, since for few elements starting a chain costs as much as running a link.
//
// A chain also reads the pieces of a split in place, and may end in a concatenation (column_windows.hpp).
#include <algorithm>

#include "lib/plan/passes/chain_step.hpp"
#include "lib/plan/passes/passes.hpp"

namespace tapeflow {
namespace {

constexpr int64_t kMostElementsOfSmallStep = 128;

/// The steps that will run together at one position of the program.
struct ChainGroup {
  std::vector<int> members = {};  // Their present positions, last first. Empty unless a chain ends here.
  SplitSet splits = 0;            // Those that all members allow.
  const Shape* shape = nullptr;   // Of each link's result.
  size_t links = 0;               // At most.
};

bool can_join(const Program& program, const ChainGroup& group, const Step& step, SplitSet splits) {
  if ((group.splits & splits) == 0 || group.links >= kMostLinks) return false;
  return *group.shape == program.shape(step.outputs[0]);
}

/// Returns a group for each position.
std::vector<ChainGroup> find_groups(const Program& program, const ReadWindows& windows) {
  const auto num_steps = static_cast<int>(program.steps.size());
  std::vector<ChainGroup> groups(num_steps);
  std::vector<int> first_use(program.values.size(), num_steps);
  // No step moves past a change of state. It might keep a snapshot of a variable alive across an assignment, which
  // would then have to copy the variable.
  int next_state_change = num_steps;
  int next_runs_at = num_steps;  // Where the step after the present one runs.

  for (int position = num_steps - 1; position >= 0; --position) {
    const Step& step = program.steps[position];
    if (step.changes_state()) next_state_change = position;

    int runs_at = position;
    const SplitSet splits = is_fusable_elementwise(program, step) ? possible_splits(program, step, windows) : 0;
    if (const std::optional<Partition> concatenation = writable_concatenation(program, step)) {
      groups[position] = {.members = {position},
                          .splits = SplitSet{1} << concatenation->axis,
                          .shape = &program.shape(step.inputs[0]),
                          .links = concatenation->pieces.size()};
    } else if (splits != 0) {
      const int user = first_use[step.outputs[0]];
      const auto can_run_at = [&](int later) {
        return later <= user && later < next_state_change && can_join(program, groups[later], step, splits);
      };
      const bool is_small = program.size(step.outputs[0]) <= kMostElementsOfSmallStep;
      if (can_run_at(user)) {
        runs_at = user;
      } else if (is_small && can_run_at(next_runs_at)) {
        runs_at = next_runs_at;
      }
      ChainGroup& group = groups[runs_at];
      group.splits = runs_at == position ? splits : group.splits & splits;
      group.shape = &program.shape(step.outputs[0]);
      group.members.push_back(position);
      ++group.links;
    }
    for (const ValueId input : step.inputs) first_use[input] = std::min(first_use[input], runs_at);
    next_runs_at = runs_at;
  }
  return groups;
}

}  // namespace

void fuse_elementwise(Program& program) {
  const std::vector<int> use_counts = ValueUses(program).count;
  const ReadWindows windows = find_read_windows(program);
  const auto reads_window = [&](int position) {
    return std::ranges::any_of(program.steps[position].inputs, [&](ValueId input) { return windows.contains(input); });
  };
  for (const ChainGroup& group : find_groups(program, windows)) {
    if (group.members.size() < 2 && std::ranges::none_of(group.members, reads_window)) continue;
    std::vector<const Step*> members;
    for (const int position : group.members) members.push_back(&program.steps[position]);
    std::ranges::reverse(members);

    Step chain = chain_step(program, members, group.splits, windows, use_counts);
    for (const int position : group.members) program.steps[position].op = nullptr;
    program.steps[group.members.front()] = std::move(chain);
  }
}

}  // namespace tapeflow
