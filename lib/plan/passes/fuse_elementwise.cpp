// Joins elementwise steps into chains, which run block by block through the same loops as eager ops.
//
// Going backwards, a step joins the chain of whichever of its users runs first. A chain runs where its last step stood,
// so a step only ever moves later, and never past a use of its result.
#include <algorithm>

#include "lib/dispatch/op_access.hpp"
#include "lib/plan/passes/chain_step.hpp"
#include "lib/plan/passes/passes.hpp"

namespace tapeflow {
namespace {

struct Group {
  std::vector<const Step*> members = {};  // Last first. Empty unless a chain ends at this position.
  uint32_t splits = 0;
};

uint32_t splits_if_fusable(const Program& program, const Step& step) {
  if (!step.is_plain_kernel() || !is_elementwise(*step.op) || program.size(step.outputs[0]) == 0) return 0;
  // Integer loops can throw, and the error must name their op.
  return is_integer(program.dtype(step.inputs.back())) ? 0 : row_splits(program, step);
}

}  // namespace

void fuse_elementwise(Program& program) {
  const auto count = static_cast<int>(program.steps.size());
  std::vector<Group> groups(count);
  std::vector<int> first_use(program.values.size(), count);
  int next_change = count;  // A snapshot that lived past an assignment would make it copy the variable.
  for (int position = count - 1; position >= 0; --position) {
    const Step& step = program.steps[position];
    if (step.changes_state()) next_change = position;
    int runs_at = position;
    if (const uint32_t splits = splits_if_fusable(program, step); splits != 0) {
      const int user = first_use[step.outputs[0]];
      const bool joins = user < next_change && (groups[user].splits & splits) != 0 &&
                         groups[user].members.size() < kMostLinks &&
                         program.shape(program.steps[user].outputs[0]) == program.shape(step.outputs[0]);
      if (joins) runs_at = user;
      groups[runs_at].splits = joins ? groups[user].splits & splits : splits;
      groups[runs_at].members.push_back(&step);
    }
    for (const ValueId input : step.inputs) first_use[input] = std::min(first_use[input], runs_at);
  }

  const std::vector<int> uses = DataFlow(program).uses;
  for (int position = 0; position < count; ++position) {
    std::vector<const Step*>& members = groups[position].members;
    if (members.size() < 2) continue;
    std::reverse(members.begin(), members.end());
    Step chain = chain_step(program, members, uses);
    for (const Step* member : members) program.steps[member - program.steps.data()].op = nullptr;
    program.steps[position] = std::move(chain);
  }
}

}  // namespace tapeflow
