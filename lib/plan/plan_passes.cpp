// Listing the passes, and switching them on and off by name.
#include "tapeflow/graph/plan_passes.hpp"

#include <algorithm>

#include "lib/core/errors/fail.hpp"
#include "lib/ops/state/host_state.hpp"
#include "lib/plan/passes/passes.hpp"

namespace tapeflow {

std::vector<std::string> plan_passes() {
  std::vector<std::string> names;
  for (const Pass& pass : all_passes()) names.emplace_back(pass.name);
  return names;
}

void set_plan_pass_enabled(std::string_view name, bool enabled) {
  refuse_while_tracing("set_plan_pass_enabled");
  const std::span<Pass> passes = all_passes();
  const auto pass = std::ranges::find(passes, name, &Pass::name);
  if (pass == passes.end()) {
    fail("set_plan_pass_enabled: there is no pass named {}; tf::plan_passes() gives the names", name);
  }
  pass->enabled = enabled;
}

}  // namespace tapeflow
