#include "tapeflow/graph/plan_passes.hpp"

#include <atomic>

#include "lib/core/errors/fail.hpp"
#include "lib/ops/state/host_state.hpp"
#include "lib/plan/passes/passes.hpp"

namespace tapeflow {
namespace {

struct Pass {
  std::string_view name;
  void (*run)(Program&);
  std::atomic<bool> enabled = true;
};

constinit Pass passes[] = {
    {"simplify", simplify},
    {"merge_equal_steps", merge_equal_steps},
    {"fold_transposes", fold_transposes},
    {"shrink_pooled_gradients", shrink_pooled_gradients},
    {"fuse_epilogues", fuse_epilogues},
    {"pack_weights", pack_weights},
    {"block_rows", block_rows},
    {"fuse_elementwise", fuse_elementwise},
    {"view_slices", view_slices},
};

}  // namespace

void run_pass(void (*run)(Program&), Program& program) {
  for (const Pass& pass : passes) {
    if (pass.run != run || !pass.enabled) continue;
    pass.run(program);
    program.remove_dead_steps();
  }
}

void optimize(Program& program) {
  for (const Pass& pass : passes) run_pass(pass.run, program);
}

std::vector<std::string> plan_passes() {
  std::vector<std::string> names;
  for (const Pass& pass : passes) names.emplace_back(pass.name);
  return names;
}

void set_plan_pass_enabled(std::string_view name, bool enabled) {
  refuse_while_tracing("set_plan_pass_enabled");
  for (Pass& pass : passes) {
    if (pass.name != name) continue;
    pass.enabled = enabled;
    return;
  }
  fail("set_plan_pass_enabled: there is no pass named {}; tf::plan_passes() gives the names", name);
}

}  // namespace tapeflow
