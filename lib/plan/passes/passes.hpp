// The rewrites of a program. Each keeps its results, takes linear time, and may leave dead steps behind.
#pragma once

#include "lib/plan/program.hpp"

namespace tapeflow {

void simplify(Program& program);
void merge_equal_steps(Program& program);
void fold_transposes(Program& program);
void shrink_pooled_gradients(Program& program);
void fuse_epilogues(Program& program);
void pack_weights(Program& program);
void block_rows(Program& program);
void view_slices(Program& program);
void fuse_elementwise(Program& program);

/// Runs one pass, if it is switched on.
void run_pass(void (*run)(Program&), Program& program);

/// Runs those that are switched on.
void optimize(Program& program);

}  // namespace tapeflow
