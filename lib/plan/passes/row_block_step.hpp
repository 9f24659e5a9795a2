// Turning a run of steps into one step that computes all of them for one block of rows after another.
#pragma once

#include <vector>

#include "lib/plan/program.hpp"

namespace tapeflow {

/// Every member must have a RowForm, all with the same number of rows. The output of a member that sums rows may be
/// used by another member only as the addend of a later sum, and must then have no other use. `use_counts` covers the
/// whole program: the new step's outputs are the members' outputs that are also used elsewhere.
Step row_block_step(const Program& program, const std::vector<Step>& members, const std::vector<int>& use_counts);

}  // namespace tapeflow
