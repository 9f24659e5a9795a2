// A product reads a transposed matrix where it lies, so a transpose before one need not run.
#include <numeric>

#include "lib/ops/support/patterns.hpp"
#include "lib/plan/passes/passes.hpp"
#include "lib/plan/passes/rewriter.hpp"

namespace tapeflow {
namespace {

bool swaps_last_two_axes(const Program& program, const Step* step) {
  if (step == nullptr || !step->is(patterns::transpose)) return false;
  std::vector<int64_t> swapped(program.shape(step->inputs[0]).rank());
  std::iota(swapped.begin(), swapped.end(), 0);
  std::swap(swapped.back(), swapped[swapped.size() - 2]);
  return program.values[step->inputs[1]].to_vector<int64_t>() == swapped;
}

}  // namespace

void fold_transposes(Program& program) {
  Rewriter rewriter(program);
  rewriter.run([&](Step& step) {
    for (int side = 0; side < 2 && (step.is(patterns::matmul) || step.is(patterns::batch_matmul)); ++side) {
      while (swaps_last_two_axes(program, rewriter.producer(step.inputs[side]))) {
        step.inputs[side] = rewriter.producer(step.inputs[side])->inputs[0];
        step.attrs[side] = !step.attrs[side].get<bool>();
      }
    }
    rewriter.emit(std::move(step));
  });
}

}  // namespace tapeflow
