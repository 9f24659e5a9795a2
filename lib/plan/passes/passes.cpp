#include "lib/plan/passes/passes.hpp"

#include <algorithm>

namespace tapeflow {
namespace {

// The passes run once each, in this order. passes.hpp says how to add one.
constinit Pass passes[] = {
    // These rewrite ops as other ops. They come first because they cannot see into a fused kernel.
    {"simplify", simplify},
    {"narrow_products", narrow_products},
    {"merge_equal_steps", merge_equal_steps},
    {"fold_transposes", fold_transposes},
    {"fold_batch_norm", fold_batch_norm},
    {"shrink_pooled_gradients", shrink_pooled_gradients},
    // This moves steps into programs of their own, which go through all the passes in turn.
    {"block_rows", block_rows},
    // These make small programs.
    {"fuse_lanes", fuse_lanes},
    {"fuse_small_steps", fuse_small_steps},
    // These make other fused kernels. Products come first, and chains take the elementwise steps that remain.
    {"pack_filters", pack_filters},
    {"fuse_epilogues", fuse_epilogues},
    {"pack_weights", pack_weights},
    {"fuse_elementwise", fuse_elementwise},
    // This comes last because the other passes assume that an alias covers all of its input.
    {"view_slices", view_slices},
};

void run_if_enabled(const Pass& pass, Program& program) {
  if (!pass.enabled) return;
  pass.function(program);
  program.remove_dead_steps();
}

}  // namespace

std::span<Pass> all_passes() { return passes; }

bool is_enabled(PassFunction function) { return std::ranges::find(passes, function, &Pass::function)->enabled; }

void run_pass(PassFunction function, Program& program) {
  for (const Pass& pass : passes) {
    if (pass.function == function) run_if_enabled(pass, program);
  }
}

Program simplified(Program program) {
  for (const Pass& pass : passes) {
    if (pass.function == block_rows) break;
    run_if_enabled(pass, program);
  }
  return program;
}

Program optimized(Program program) {
  for (const Pass& pass : passes) run_if_enabled(pass, program);
  return program;
}

}  // namespace tapeflow
