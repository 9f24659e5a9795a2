// Switching off optimisation passes, to measure one or to rule it out as the cause of a fault.
//
// A traced function or a Session optimises its graph in several passes. The result is called a plan.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace tapeflow {

/// The names of the passes, in the order in which they run. docs/internals/plans.md describes them.
std::vector<std::string> plan_passes();

/// Turns a pass on or off for the plans that the process makes from now on. Throws if there is none of that name.
void set_plan_pass_enabled(std::string_view name, bool enabled);

}  // namespace tapeflow
#pragma GCC visibility pop
