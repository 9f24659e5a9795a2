// The passes that optimise a program.
//
// A pass is a function that rewrites a Program in place, in linear time. It must keep the results, up to the order of
// the terms of a sum, and the order of the steps that change state. It must be correct whichever other passes are
// switched off. It may leave steps whose outputs are not used, and may remove a step by setting its `op` to null: both
// are dropped after each pass. A step that it creates takes the `provenance` of the step that it replaces.
//
// To add a pass:
//  1. Define it in a file of its own name, and list that in meson.build. Most passes use a Rewriter (rewriter.hpp);
//     fold_transposes.cpp is the shortest example.
//  2. Declare it below, and give it a row in the table in passes.cpp.
//  3. Add a case to test/plan/passes/passes_test.cpp, and a row to the table in docs/internals/plans.md. The tests on
//     random programs find the pass by themselves, and run with it on and off.
#pragma once

#include <atomic>
#include <span>
#include <string_view>

#include "lib/plan/program.hpp"

namespace tapeflow {

void simplify(Program& program);
void narrow_products(Program& program);
void merge_equal_steps(Program& program);
void fold_transposes(Program& program);
void fold_batch_norm(Program& program);
void shrink_pooled_gradients(Program& program);
void block_rows(Program& program);
void fuse_lanes(Program& program);
void fuse_small_steps(Program& program);
void pack_filters(Program& program);
void fuse_epilogues(Program& program);
void pack_weights(Program& program);
void fuse_elementwise(Program& program);
void view_slices(Program& program);

using PassFunction = void (*)(Program& program);

struct Pass {
  std::string_view name;
  PassFunction function;
  std::atomic<bool> enabled = true;  // Users change it with `set_plan_pass_enabled`.
};

/// In the order in which they run.
std::span<Pass> all_passes();

bool is_enabled(PassFunction function);

/// Runs one of the passes, unless it is switched off.
void run_pass(PassFunction function, Program& program);

/// The program after the passes that only rewrite ops as other ops.
Program simplified(Program program);

/// The program after all the passes that are switched on.
Program optimized(Program program);

}  // namespace tapeflow
