// Softmax, and the cross-entropies built on it. All work along the last axis.
#include "tapeflow/nn/softmax.hpp"

#include "kernels/nn/softmax.hpp"
#include "lib/ops/nn/softmax.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/op.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

Tensor row_sums(const Tensor& x) { return reduce_sum(x, -1, {.keepdims = true}); }

Shape logits_shape(const OpCall& call) {
  if (call.shape(0).rank() == 0) fail("the logits must have an axis of classes, but are a scalar");
  return call.shape(0);
}

template <bool kLogarithm>
Kernel softmax_kernel(const OpCall& call) {
  return visit_floating(call.dtype(0), [rows = around_axis(call.shape(0), -1)]<class T>() -> Kernel {
    const auto run = kLogarithm ? kernels::log_softmax<T> : kernels::softmax<T>;
    return [=](Buffers buffers) { run(buffers.in<T>(0), rows.outer, rows.extent, buffers.out<T>()); };
  });
}

constexpr OpDef softmax_op(std::string_view name, std::string_view output) {
  return OpDef(name).input("logits", "T").output(output, "T").type("T", kFloating).shape(logits_shape);
}

constexpr OpDef kSoftmax =
    softmax_op("Softmax", "softmax").kernel(softmax_kernel<false>).gradient(0, kOutputs, [](const Backward& b) {
      return softmax_grad(b.output(), b.upstream());
    });

constexpr OpDef kLogSoftmax =
    softmax_op("LogSoftmax", "logsoftmax").kernel(softmax_kernel<true>).gradient(0, kInput0, [](const Backward& b) {
      return b.upstream() - nn::softmax(b.input(0)) * row_sums(b.upstream());
    });

Kernel softmax_grad_kernel(const OpCall& call) {
  return visit_floating(call.dtype(0), [rows = around_axis(call.shape(0), -1)]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      kernels::softmax_backward(buffers.in<T>(0), buffers.in<T>(1), rows.outer, rows.extent, buffers.out<T>());
    };
  });
}

constexpr OpDef kSoftmaxGrad =
    OpDef("SoftmaxGrad")
        .input("softmax", "T")
        .input("dy", "T")
        .output("dx", "T")
        .type("T", kFloating)
        .shape([](const OpCall& call) { return merge_shapes(logits_shape(call), call.shape(1)); })
        .kernel(softmax_grad_kernel)
        .gradient(0, kInputs,
                  [](const Backward& b) { return softmax_grad_to_softmax(b.input(0), b.input(1), b.upstream()); })
        .gradient(1, kInput0, [](const Backward& b) { return softmax_grad(b.input(0), b.upstream()); });

// Both cross-entropies give the loss and its gradient. Unlike TensorFlow's, they take any leading axes.
constexpr OpDef cross_entropy_op(std::string_view name, std::string_view label_type) {
  return OpDef(name)
      .input("features", "T")
      .input("labels", label_type)
      .output("loss", "T")
      .output("backprop", "T")
      .type("T", kFloating);
}

// Only a second derivative reaches the second output, which is the softmax times the labels' sum, less the labels.
template <bool kSparse>
Tensor logits_gradient(const Backward& b) {
  Tensor through_loss = expand_dims(b.upstream(0), -1) * b.output(1);
  if (!b.has_upstream(1)) return through_loss;
  const Tensor through_softmax = softmax_grad(nn::softmax(b.input(0)), b.upstream(1));
  return through_loss + (kSparse ? through_softmax : through_softmax * row_sums(b.input(1)));
}

Tensor labels_gradient(const Backward& b) {
  Tensor gradient = row_sums(b.upstream(1) * nn::softmax(b.input(0))) - b.upstream(1);
  // Left out when it is not needed, since a masked logit would make it zero times infinity.
  if (b.has_upstream(0)) gradient -= expand_dims(b.upstream(0), -1) * nn::log_softmax(b.input(0));
  return gradient;
}

Shapes dense_shapes(const OpCall& call) {
  const Shape logits = merge_shapes(call.shape(1), logits_shape(call), "the shapes of the labels and the logits");
  return {without_axis(logits, -1), logits};
}

Kernel dense_kernel(const OpCall& call) {
  return visit_floating(call.dtype(0), [rows = around_axis(call.shape(0), -1)]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      kernels::cross_entropy(buffers.in<T>(0), buffers.in<T>(1), rows.outer, rows.extent, buffers.out<T>(0),
                             buffers.out<T>(1));
    };
  });
}

constexpr OpDef kCrossEntropy = cross_entropy_op("SoftmaxCrossEntropyWithLogits", "T")
                                    .shapes(dense_shapes)
                                    .kernel(dense_kernel)
                                    .gradient(0, kInputs | kOutputs, logits_gradient<false>)
                                    .gradient(1, kInput0, labels_gradient);

Shapes sparse_shapes(const OpCall& call) {
  const Shape logits = logits_shape(call);
  const Shape examples = without_axis(logits, -1);
  if (!call.shape(1).is_compatible_with(examples)) {
    fail("logits of shape {} need one class for each example, of shape {}, but the labels have shape {}", logits,
         examples, call.shape(1));
  }
  return {merge_shapes(examples, call.shape(1)), logits};
}

template <class T, class Label>
Kernel sparse_kernel_for(const kernels::AroundAxis& rows) {
  return [=](Buffers buffers) {
    const auto* labels = buffers.in<Label>(1);
    for (int64_t i = 0; i < rows.outer; ++i) {
      if (labels[i] >= 0 && labels[i] < rows.extent) continue;
      fail("the label of example {} is {}, but must be in [0, {}), the number of classes", i, labels[i], rows.extent);
    }
    kernels::sparse_cross_entropy(buffers.in<T>(0), labels, rows.outer, rows.extent, buffers.out<T>(0),
                                  buffers.out<T>(1));
  };
}

Kernel sparse_kernel(const OpCall& call) {
  const kernels::AroundAxis rows = around_axis(call.shape(0), -1);
  return visit_floating(call.dtype(0), [&]<class T>() {
    return call.dtype(1) == int32 ? sparse_kernel_for<T, int32_t>(rows) : sparse_kernel_for<T, int64_t>(rows);
  });
}

constexpr OpDef kSparseCrossEntropy = cross_entropy_op("SparseSoftmaxCrossEntropyWithLogits", "Tlabels")
                                          .type("Tlabels", kIndex, int64)
                                          .shapes(sparse_shapes)
                                          .kernel(sparse_kernel)
                                          .gradient(0, kInput0 | kOutputs, logits_gradient<true>);

Tensor along_axis(const OpDef& op, const Tensor& logits, int64_t axis) {
  return swap_with_last(op, execute(op, {swap_with_last(op, logits, axis)}), axis);
}

}  // namespace

OpList softmax_ops() {
  static constexpr const OpDef* kOps[] = {&kSoftmax, &kLogSoftmax, &kSoftmaxGrad, &kCrossEntropy, &kSparseCrossEntropy};
  return kOps;
}

Tensor softmax_grad(const Tensor& softmax, const Tensor& upstream) {
  return execute(kSoftmaxGrad, {softmax, upstream});
}

Tensor softmax_grad_to_softmax(const Tensor& softmax, const Tensor& upstream, const Tensor& of_result) {
  return of_result * (upstream - row_sums(softmax * upstream)) - upstream * row_sums(of_result * softmax);
}

Tensor nn::softmax(const Tensor& logits, int64_t axis) { return along_axis(kSoftmax, logits, axis); }

Tensor nn::log_softmax(const Tensor& logits, int64_t axis) { return along_axis(kLogSoftmax, logits, axis); }

Tensor nn::softmax_cross_entropy_with_logits(const Tensor& labels, const Tensor& logits) {
  return execute_all(kCrossEntropy, {logits, labels}).front();
}

Tensor nn::sparse_softmax_cross_entropy_with_logits(const Tensor& labels, const Tensor& logits) {
  if (is_floating(labels.dtype()) && !is_floating(logits.dtype())) {
    fail("{}: the labels are {} and the logits {}; the labels come first", kSparseCrossEntropy.name(), describe(labels),
         describe(logits));
  }
  return execute_all(kSparseCrossEntropy, {logits, labels.dtype() == uint8 ? cast(labels, int32) : labels}).front();
}

}  // namespace tapeflow
