// A product can read a matrix as if it were transposed, so a transpose before a product need not run.
#include <numeric>

#include "lib/ops/support/patterns.hpp"
#include "lib/plan/passes/passes.hpp"
#include "lib/plan/passes/rewriter.hpp"

namespace tapeflow {
namespace {

bool swaps_last_two_axes(const Program& program, const Step* step) {
  if (step == nullptr || !step->is(patterns::transpose)) return false;
  const int rank = program.shape(step->inputs[0]).rank();
  std::vector<int64_t> swapped(rank);
  std::iota(swapped.begin(), swapped.end(), 0);
  std::swap(swapped[rank - 2], swapped[rank - 1]);

  // The permutation is a constant, since the step could not have been prepared as a kernel otherwise.
  const Tensor& permutation = program.values[step->inputs[1]];
  return permutation.to_vector<int64_t>() == swapped;
}

/// The attribute that says whether an operand is transposed has the same position as the operand.
void fold_into(Step& product, int operand, const Program& program, const Rewriter& rewriter) {
  while (swaps_last_two_axes(program, rewriter.producer(product.inputs[operand]))) {
    const Step& transpose = *rewriter.producer(product.inputs[operand]);
    product.inputs[operand] = transpose.inputs[0];
    product.attrs[operand] = !product.attrs[operand].get<bool>();
  }
}

}  // namespace

void fold_transposes(Program& program) {
  if (!has_step(program, patterns::transpose)) return;
  Rewriter rewriter(program);
  rewriter.run([&](Step& step) {
    if (step.is(patterns::matmul) || step.is(patterns::batch_matmul)) {
      for (const int operand : {0, 1}) fold_into(step, operand, program, rewriter);
    }
    rewriter.emit(std::move(step));
  });
}

}  // namespace tapeflow
