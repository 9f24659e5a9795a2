// Softmax, and the cross-entropies built on it. All work along the last axis.
#include "tapeflow/nn/softmax.hpp"

#include "kernels/nn/softmax.hpp"
#include "lib/ops/nn/softmax.hpp"
#include "lib/ops/reduce/reduction_forms.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/slicing.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

Tensor row_sums(const Tensor& x) { return reduce_sum(x, -1, {.keepdims = true}); }

Shape logits_shape(const OpCall& call) {
  if (call.shape(0).rank() == 0) fail("the logits must have an axis of classes, but are a scalar");
  return call.shape(0);
}

Kernel softmax_kernel(const OpCall& call) {
  const kernels::AroundAxis rows = around_axis(call.shape(0), -1);
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) { kernels::softmax(buffers.in<T>(0), rows.outer, rows.extent, buffers.out<T>()); };
  });
}

Kernel log_softmax_kernel(const OpCall& call) {
  const kernels::AroundAxis rows = around_axis(call.shape(0), -1);
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) { kernels::log_softmax(buffers.in<T>(0), rows.outer, rows.extent, buffers.out<T>()); };
  });
}

/// The softmax of one row of the first input, for the scalar forms.
struct SoftmaxRow {
  SoftmaxRow(ScalarCall& call, const Indices& row)
      : logits(row_of(call, call.input(0), row)),
        largest(largest_of_terms(logits)),
        total(sum_of_terms(logits.mapped(logits.dtype, [this](Scalar logit) { return exp(logit - largest); }))) {}

  Scalar probability(const Position& column) const { return exp(logits.at({column}) - largest) * (1 / total); }
  Scalar log_probability(const Position& column) const { return logits.at({column}) - largest - log(total); }

  Terms logits;
  Scalar largest;
  Scalar total;
};

template <Scalar (SoftmaxRow::*element)(const Position&) const>
void softmax_form(ScalarCall& call) {
  call.for_each(without_axis(call.shape(0), -1), [&](const Indices& row) {
    const SoftmaxRow softmax(call, row);
    call.repeat(call.shape(0)[-1],
                [&](const Position& column) { call.output().set(joined(row, {column}), (softmax.*element)(column)); });
  });
}

constexpr OpDef softmax_op(std::string_view name, std::string_view output) {
  return OpDef(name)
      .input("logits", "T")
      .output(output, "T")
      .type("T", kFloating)
      .shape(logits_shape)
      .trait(Trait::maps_leading_axes)
      .slicing(slice_before_last<1>);
}

Tensor softmax_gradient(const Backward& b) { return softmax_grad(b.output(), b.upstream()); }

constexpr OpDef kSoftmax = softmax_op("Softmax", "softmax")
                               .kernel(softmax_kernel)
                               .scalar_form(softmax_form<&SoftmaxRow::probability>)
                               .gradient(0, kOutputs, softmax_gradient);

Tensor log_softmax_gradient(const Backward& b) {
  return b.upstream() - nn::softmax(b.input(0)) * row_sums(b.upstream());
}

constexpr OpDef kLogSoftmax = softmax_op("LogSoftmax", "logsoftmax")
                                  .kernel(log_softmax_kernel)
                                  .scalar_form(softmax_form<&SoftmaxRow::log_probability>)
                                  .gradient(0, kInput0, log_softmax_gradient);

Shape softmax_grad_shape(const OpCall& call) { return merge_shapes(logits_shape(call), call.shape(1)); }

Kernel softmax_grad_kernel(const OpCall& call) {
  const kernels::AroundAxis rows = around_axis(call.shape(0), -1);
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      kernels::softmax_backward(buffers.in<T>(0), buffers.in<T>(1), rows.outer, rows.extent, buffers.out<T>());
    };
  });
}

void softmax_grad_form(ScalarCall& call) {
  call.for_each(without_axis(call.shape(0), -1), [&](const Indices& row) {
    const Terms softmax = row_of(call, call.input(0), row);
    const Terms dy = row_of(call, call.input(1), row);
    const Scalar expected =
        call.sum(dy.extents, dy.dtype, [&](const Indices& at) { return softmax.at(at) * dy.at(at); });
    call.repeat(dy.count(), [&](const Position& column) {
      call.output().set(joined(row, {column}), softmax.at({column}) * (dy.at({column}) - expected));
    });
  });
}

Tensor gradient_for_softmax(const Backward& b) { return softmax_grad_to_softmax(b.input(0), b.input(1), b.upstream()); }

// The Jacobian of a softmax is symmetric, so the op is its own gradient for dy.
Tensor gradient_for_dy(const Backward& b) { return softmax_grad(b.input(0), b.upstream()); }

/// softmax * (dy - sum(softmax * dy)) in each row.
constexpr OpDef kSoftmaxGrad = OpDef("SoftmaxGrad")
                                   .input("softmax", "T")
                                   .input("dy", "T")
                                   .output("dx", "T")
                                   .type("T", kFloating)
                                   .shape(softmax_grad_shape)
                                   .kernel(softmax_grad_kernel)
                                   .scalar_form(softmax_grad_form)
                                   .trait(Trait::maps_leading_axes)
                                   .slicing(slice_before_last<1>)
                                   .gradient(0, kInputs, gradient_for_softmax)
                                   .gradient(1, kInput0, gradient_for_dy);

// The inputs and the outputs of both cross-entropies. `backprop` is the derivative of the loss for the logits:
// softmax(logits) * sum(labels) - labels.
enum : uint8_t { kLogits, kLabels };
enum : uint8_t { kLoss, kBackprop };

// Unlike TensorFlow's, these ops take any number of leading axes.
constexpr OpDef cross_entropy_op(std::string_view name, std::string_view label_type) {
  return OpDef(name)
      .input("features", "T")
      .input("labels", label_type)
      .output("loss", "T")
      .output("backprop", "T")
      .type("T", kFloating)
      .trait(Trait::maps_leading_axes)
      .slicing(slice_before_last<1>);
}

enum class Labels : uint8_t { dense, sparse };

template <Labels kKind>
Tensor logits_gradient(const Backward& b) {
  Tensor through_loss = expand_dims(b.upstream(kLoss), -1) * b.output(kBackprop);
  if (!b.has_upstream(kBackprop)) return through_loss;  // Only second derivatives send a gradient to `backprop`.

  const Tensor through_softmax = softmax_grad(nn::softmax(b.input(kLogits)), b.upstream(kBackprop));
  if (kKind == Labels::sparse) return through_loss + through_softmax;  // A one-hot row sums to 1.
  return through_loss + through_softmax * row_sums(b.input(kLabels));
}

Tensor labels_gradient(const Backward& b) {
  const Tensor& logits = b.input(kLogits);
  Tensor gradient = row_sums(b.upstream(kBackprop) * nn::softmax(logits)) - b.upstream(kBackprop);
  // Without an upstream gradient the loss's term is left out, since a masked logit would make it zero times infinity.
  if (b.has_upstream(kLoss)) gradient -= expand_dims(b.upstream(kLoss), -1) * nn::log_softmax(logits);
  return gradient;
}

Shapes dense_shapes(const OpCall& call) {
  const Shape logits = merge_shapes(call.shape(kLabels), logits_shape(call), "the shapes of the labels and the logits");
  return {without_axis(logits, -1), logits};
}

Kernel dense_kernel(const OpCall& call) {
  const kernels::AroundAxis rows = around_axis(call.shape(kLogits), -1);
  return visit_floating(call.dtype(kLogits), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      kernels::cross_entropy(buffers.in<T>(kLogits), buffers.in<T>(kLabels), rows.outer, rows.extent,
                             buffers.out<T>(kLoss), buffers.out<T>(kBackprop));
    };
  });
}

void dense_form(ScalarCall& call) {
  call.for_each(call.output_shape(kLoss), [&](const Indices& row) {
    const SoftmaxRow softmax(call, row);
    const Terms labels = row_of(call, call.input(kLabels), row);
    // A label of zero adds nothing, even if its logit is minus infinity.
    const auto loss_of_class = [&](const Indices& at) {
      const Scalar label = labels.at(at);
      return where(label == 0, label.like(0), label * -softmax.log_probability(at[0]));
    };
    call.output(kLoss).set(row, call.sum(labels.extents, labels.dtype, loss_of_class));

    const Scalar label_sum = sum_of_terms(labels);
    call.repeat(labels.count(), [&](const Position& column) {
      call.output(kBackprop).set(joined(row, {column}), softmax.probability(column) * label_sum - labels.at({column}));
    });
  });
}

constexpr OpDef kCrossEntropy = cross_entropy_op("SoftmaxCrossEntropyWithLogits", "T")
                                    .shapes(dense_shapes)
                                    .kernel(dense_kernel)
                                    .scalar_form(dense_form)
                                    .gradient(kLogits, kInputs | kOutputs, logits_gradient<Labels::dense>)
                                    .gradient(kLabels, kInput0, labels_gradient);

Shapes sparse_shapes(const OpCall& call) {
  const Shape logits = logits_shape(call);
  const Shape& labels = call.shape(kLabels);
  const Shape examples = without_axis(logits, -1);
  if (!labels.is_compatible_with(examples)) {
    fail("logits of shape {} need one class for each example, of shape {}, but the labels have shape {}", logits,
         examples, labels);
  }
  return {merge_shapes(examples, labels), logits};
}

[[noreturn]] void refuse_label(int64_t example, int64_t label, int64_t classes) {
  const std::string_view advice = label < 0 ? "; if it marks padding, set the option ignore_label" : "";
  fail("the label of example {} is {}, but must be in [0, {}), the number of classes{}", example, label, classes,
       advice);
}

template <class Label>
void require_valid_labels(const Label* labels, int64_t examples, int64_t classes) {
  for (int64_t i = 0; i < examples; ++i) {
    if (labels[i] < 0 || labels[i] >= classes) refuse_label(i, labels[i], classes);
  }
}

template <class T, class Label>
Kernel sparse_kernel_for(const kernels::AroundAxis& rows) {
  return [=](Buffers buffers) {
    const auto* labels = buffers.in<Label>(kLabels);
    require_valid_labels(labels, rows.outer, rows.extent);
    kernels::sparse_cross_entropy(buffers.in<T>(kLogits), labels, rows.outer, rows.extent, buffers.out<T>(kLoss),
                                  buffers.out<T>(kBackprop));
  };
}

Kernel sparse_kernel(const OpCall& call) {
  const kernels::AroundAxis rows = around_axis(call.shape(kLogits), -1);
  return visit_floating(call.dtype(kLogits), [&]<class T>() {
    // The signature allows only int32 and int64 labels.
    return call.dtype(kLabels) == int32 ? sparse_kernel_for<T, int32_t>(rows) : sparse_kernel_for<T, int64_t>(rows);
  });
}

void sparse_form(ScalarCall& call) {
  const Shape& examples = call.output_shape(kLoss);
  const int64_t classes = call.shape(kLogits)[-1];
  call.for_each(examples, [&](const Indices& row) {
    const Scalar label = cast(call.input(kLabels)(row), int64);
    Position example;
    for (int axis = 0; axis < examples.rank(); ++axis) example = example * examples[axis] + row[axis];
    const auto refuse = [classes](int64_t number, int64_t bad) { refuse_label(number, bad, classes); };
    call.require((label >= 0) & (label < static_cast<double>(classes)), example, call.to_position(label), refuse);

    const SoftmaxRow softmax(call, row);
    const Scalar loss = call.fold(classes, softmax.total.like(0), [&](Scalar so_far, const Position& column) {
      const Scalar is_label = label == call.to_scalar(column);
      call.output(kBackprop).set(joined(row, {column}), softmax.probability(column) - cast(is_label, so_far.dtype()));
      return where(is_label, 0 - softmax.log_probability(column), so_far);
    });
    call.output(kLoss).set(row, loss);
  });
}

constexpr OpDef kSparseCrossEntropy = cross_entropy_op("SparseSoftmaxCrossEntropyWithLogits", "Tlabels")
                                          .type("Tlabels", kIndex, int64)
                                          .shapes(sparse_shapes)
                                          .kernel(sparse_kernel)
                                          .scalar_form(sparse_form)
                                          .gradient(kLogits, kInput0 | kOutputs, logits_gradient<Labels::sparse>);

// Runs an op that works along the last axis along any other.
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

Tensor softmax_grad_to_softmax(const Tensor& softmax, const Tensor& upstream, const Tensor& grad_result) {
  return grad_result * (upstream - row_sums(softmax * upstream)) - upstream * row_sums(grad_result * softmax);
}

Tensor nn::softmax(const Tensor& logits, int64_t axis) { return along_axis(kSoftmax, logits, axis); }

Tensor nn::log_softmax(const Tensor& logits, int64_t axis) { return along_axis(kLogSoftmax, logits, axis); }

Tensor plain_dense_cross_entropy(const Tensor& labels, const Tensor& logits) {
  return execute_all(kCrossEntropy, {logits, labels})[kLoss];
}

Tensor plain_sparse_cross_entropy(const Tensor& labels, const Tensor& logits) {
  return execute_all(kSparseCrossEntropy, {logits, labels})[kLoss];
}

}  // namespace tapeflow
