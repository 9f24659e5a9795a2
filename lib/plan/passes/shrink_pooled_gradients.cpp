// The gradient of max pooling is mostly zeros. What only masks it or sums it can work on the pooled gradient instead,
// which is a window's size smaller.
#include "lib/ops/support/patterns.hpp"
#include "lib/plan/passes/passes.hpp"
#include "lib/plan/passes/rewriter.hpp"

namespace tapeflow {
namespace {

// The inputs of MaxPoolGrad.
constexpr int kImages = 0;
constexpr int kPooled = 1;
constexpr int kPooledGradient = 2;

/// Whether a ReluGrad masks by the very images that were pooled, so that each maximum's sign is its element's.
bool masks_by_pooled_images(const Rewriter& rewriter, const Step& mask, const Step& spread) {
  const Step* pool = rewriter.producer(spread.inputs[kPooled]);
  return mask.inputs[1] == spread.inputs[kImages] && pool != nullptr && pool->is(patterns::max_pool) &&
         pool->inputs[0] == spread.inputs[kImages] && pool->attrs == spread.attrs;
}

bool sums_each_channel(const Program& program, const Step& sum) {
  return program.shape(sum.outputs[0]) == Shape{program.shape(sum.inputs[0])[-1]};
}

}  // namespace

void shrink_pooled_gradients(Program& program) {
  const std::vector<int> uses = DataFlow(program).uses;
  Rewriter rewriter(program);
  rewriter.run([&](Step& step) {
    const Step* producer = step.inputs.empty() ? nullptr : rewriter.producer(step.inputs[0]);
    if (producer == nullptr || !producer->is(patterns::max_pool_grad)) return rewriter.emit(std::move(step));
    Step spread = *producer;
    if (step.is(patterns::sum_to_shape) && sums_each_channel(program, step)) {
      step.inputs[0] = spread.inputs[kPooledGradient];
      if (program.size(step.inputs[0]) == program.size(step.outputs[0])) step.kind = Step::Kind::alias;
    } else if (step.is(patterns::relu_grad) && uses[step.inputs[0]] == 1 &&
               masks_by_pooled_images(rewriter, step, spread)) {
      const ValueId pooled = spread.inputs[kPooled];
      const ValueId masked = program.add_value(program.dtype(pooled), program.shape(pooled));
      rewriter.emit(
          {.op = step.op, .inputs = {spread.inputs[kPooledGradient], pooled}, .outputs = {masked}, .node = step.node});
      spread.inputs[kPooledGradient] = masked;
      spread.outputs = step.outputs;
      return rewriter.emit(std::move(spread));
    }
    rewriter.emit(std::move(step));
  });
}

}  // namespace tapeflow
