// The gradient of max pooling spreads the upstream gradient over a larger tensor that is mostly zeros. If a ReluGrad or
// a per-channel sum follows, it can work on the upstream gradient instead, which has one element for each window.
#include "lib/ops/support/patterns.hpp"
#include "lib/plan/passes/passes.hpp"
#include "lib/plan/passes/rewriter.hpp"

namespace tapeflow {
namespace {

// The inputs of MaxPoolGrad.
constexpr int kImages = 0;
constexpr int kPooled = 1;
constexpr int kPooledGradient = 2;

// The input of ReluGrad whose signs give the mask.
constexpr int kMaskSource = 1;

/// Whether a ReluGrad takes its mask from the images that were pooled. The mask for an element that was its window's
/// maximum can then be read from the pooled value.
bool masks_by_pooled_images(const Rewriter& rewriter, const Step& relu_grad, const Step& pool_grad) {
  const ValueId images = pool_grad.inputs[kImages];
  if (relu_grad.inputs[kMaskSource] != images) return false;
  const Step* pool = rewriter.producer(pool_grad.inputs[kPooled]);
  return pool != nullptr && pool->is(patterns::max_pool) && pool->inputs[0] == images && pool->attrs == pool_grad.attrs;
}

bool sums_each_channel(const Program& program, const Step& sum) {
  const int64_t channels = program.shape(sum.inputs[0])[-1];
  return program.shape(sum.outputs[0]) == Shape{channels};
}

void emit_sum_of_pooled_gradient(const Program& program, Rewriter& rewriter, Step sum, const Step& pool_grad) {
  sum.inputs[0] = pool_grad.inputs[kPooledGradient];
  const bool has_nothing_to_add = program.size(sum.inputs[0]) == program.size(sum.outputs[0]);
  if (has_nothing_to_add) sum.kind = Step::Kind::alias;
  rewriter.emit(std::move(sum));
}

void emit_mask_before_spreading(Program& program, Rewriter& rewriter, const Step& relu_grad, Step pool_grad) {
  const ValueId pooled = pool_grad.inputs[kPooled];
  const ValueId masked = program.add_value(program.dtype(pooled), program.shape(pooled));
  rewriter.emit({.op = relu_grad.op,
                 .inputs = {pool_grad.inputs[kPooledGradient], pooled},
                 .outputs = {masked},
                 .provenance = relu_grad.provenance});

  pool_grad.inputs[kPooledGradient] = masked;
  pool_grad.outputs = relu_grad.outputs;
  rewriter.emit(std::move(pool_grad));
}

}  // namespace

void shrink_pooled_gradients(Program& program) {
  if (!has_step(program, patterns::max_pool_grad)) return;
  const std::vector<int> use_counts = ValueUses(program).count;
  Rewriter rewriter(program);
  rewriter.run([&](Step& step) {
    const Step* producer = step.inputs.empty() ? nullptr : rewriter.producer(step.inputs[0]);
    const bool follows_pool_grad = producer != nullptr && producer->is(patterns::max_pool_grad);

    if (follows_pool_grad && step.is(patterns::sum_to_shape) && sums_each_channel(program, step)) {
      emit_sum_of_pooled_gradient(program, rewriter, std::move(step), *producer);
    } else if (follows_pool_grad && step.is(patterns::relu_grad) && use_counts[step.inputs[0]] == 1 &&
               masks_by_pooled_images(rewriter, step, *producer)) {
      emit_mask_before_spreading(program, rewriter, step, *producer);
    } else {
      rewriter.emit(std::move(step));
    }
  });
}

}  // namespace tapeflow
