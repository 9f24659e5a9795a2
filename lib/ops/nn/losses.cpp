// Losses that are made of simpler ops, and L2Loss.
#include "tapeflow/nn/losses.hpp"

#include <array>
#include <cmath>

#include "kernels/elementwise/elementwise.hpp"
#include "kernels/reduce/reduce.hpp"
#include "kernels/runtime/scratch.hpp"
#include "lib/core/loops.hpp"
#include "lib/ops/array/broadcast.hpp"
#include "lib/ops/nn/softmax.hpp"
#include "lib/ops/reduce/reduction_forms.hpp"
#include "lib/ops/support/folding.hpp"
#include "lib/ops/support/op.hpp"
#include "tapeflow/activation.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

Kernel l2_loss_kernel(const OpCall& call) {
  const int64_t count = call.shape(0).num_elements();
  const kernels::Loop square_all = loop_for(kernels::square(), call.dtype(0));
  constexpr uint32_t kFirstAxis = 1;  // A mask with a bit for each reduced axis.
  const kernels::Reduction plan = kernels::plan_reduction(std::array{count}, kFirstAxis);
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      const kernels::Scratch<T> squares(count);
      const kernels::LoopInput input = {.data = buffers.in<T>(0), .row_stride = 0, .repeated = false};
      if (count > 0) square_all(&input, squares.data(), /*out_stride=*/0, /*rows=*/1, count);
      kernels::reduce(kernels::Reducer::sum, plan, squares.data(), buffers.out<T>());
      *buffers.out<T>() /= 2;
    };
  });
}

void l2_loss_form(ScalarCall& call) {
  call.output().set({}, sum_of_terms(all_terms_of(call, 0).mapped(call.dtype(0), [](Scalar x) { return x * x; })) / 2);
}

Tensors batch_l2_loss(const BatchedCall& call) {
  const Tensor& batch = call.input(0);
  return {reduce_sum(square(merge_axes(batch, 1, batch.rank())), 1) / 2};
}

constexpr OpDef kL2Loss = OpDef("L2Loss")
                              .input("t", "T")
                              .output("output", "T")
                              .type("T", kFloating)
                              .shape([](const OpCall&) { return Shape(); })
                              .kernel(l2_loss_kernel)
                              .scalar_form(l2_loss_form)
                              .batching(batch_l2_loss)
                              .gradient(0, kInput0, [](const Backward& b) { return b.input(0) * b.upstream(); });

// Returns the labels, after checking that they have the shape and the dtype of the predictions. Broadcasting a column
// against a row would give a plausible loss that trains the wrong thing. An error names `loss`.
Tensor matched_labels(std::string_view loss, const Tensor& labels, const Tensor& predictions) {
  if (!labels.shape().is_compatible_with(predictions.shape())) {
    fail("{}: the labels have shape {} and the predictions {}; reshape one to match the other", loss, labels.shape(),
         predictions.shape());
  }
  if (!is_floating(predictions.dtype()) || labels.dtype() != predictions.dtype()) {
    fail("{}: the labels are {} and the predictions {}; cast both to one floating dtype", loss, labels.dtype(),
         predictions.dtype());
  }
  return require_shape_at_run_time(labels, dims_of(predictions));
}

}  // namespace

OpList losses_ops() {
  static constexpr const OpDef* kOps[] = {&kL2Loss};
  return kOps;
}

Tensor nn::mean_squared_error(const Tensor& labels, const Tensor& predictions) {
  return reduce_mean(square(predictions - matched_labels("mean_squared_error", labels, predictions)));
}

Tensor nn::mean_absolute_error(const Tensor& labels, const Tensor& predictions) {
  return reduce_mean(abs(predictions - matched_labels("mean_absolute_error", labels, predictions)));
}

Tensor nn::huber(const Tensor& labels, const Tensor& predictions, const HuberOptions& options) {
  const double delta = options.delta;
  if (!std::isfinite(delta) || delta <= 0) fail("huber: delta is {}, but must be positive and finite", delta);
  const Tensor error = predictions - matched_labels("huber", labels, predictions);
  const Tensor clipped = clip_by_value(error, -delta, delta);
  return reduce_mean(clipped * (error - clipped / 2));
}

// The usual form, max(z, 0) - z * y + log1p(exp(-|z|)), has kinks at zero that make its derivatives wrong there.
Tensor nn::detail::sigmoid_cross_entropy(const Tensor& labels, const Tensor& logits,
                                         const CrossEntropyOptions& options) {
  constexpr std::string_view kName = "sigmoid_cross_entropy_with_logits";
  check_cross_entropy_options(kName, options, /*has_class_labels=*/false);
  const double smoothing = options.label_smoothing;
  Tensor y = matched_labels(kName, labels, logits);
  if (smoothing != 0) y = (1 - smoothing) * y + smoothing / 2;
  return y * nn::softplus(-logits) + (1 - y) * nn::softplus(logits);
}

Tensor nn::l2_loss(const Tensor& x) { return execute(kL2Loss, {x}); }

}  // namespace tapeflow
