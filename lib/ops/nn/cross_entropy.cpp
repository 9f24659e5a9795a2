// The options of the softmax cross-entropies, built around the ops of softmax.cpp.
#include "tapeflow/nn/cross_entropy.hpp"

#include "lib/ops/array/broadcast.hpp"
#include "lib/ops/nn/softmax.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/extents.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/nn/softmax.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

// The loss is linear in the labels, so smoothing mixes it with the loss for equal labels. That needs no one-hot rows.
Tensor smoothed_sparse_loss(const Tensor& labels, const Tensor& logits, double smoothing) {
  Tensor loss = plain_sparse_cross_entropy(labels, logits);
  if (smoothing == 0) return loss;
  return (1 - smoothing) * loss - smoothing * reduce_mean(nn::log_softmax(logits), -1);
}

}  // namespace

void check_cross_entropy_options(std::string_view loss, const nn::CrossEntropyOptions& options, bool has_class_labels) {
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1)) {
    fail("{}: label_smoothing is {}, but must be from 0 to 1", loss, options.label_smoothing);
  }
  if (options.ignore_label && !has_class_labels) {
    fail(
        "{}: ignore_label is {}, but these labels are probabilities, not classes; use "
        "sparse_softmax_cross_entropy_with_logits, or select the losses with `where`",
        loss, *options.ignore_label);
  }
}

Tensor nn::detail::dense_cross_entropy(const Tensor& labels, const Tensor& logits, const CrossEntropyOptions& options) {
  check_cross_entropy_options("softmax_cross_entropy_with_logits", options, /*has_class_labels=*/false);
  const double smoothing = options.label_smoothing;
  // The op refuses labels that cannot be smoothed.
  if (smoothing == 0 || labels.rank() == 0 || !is_floating(labels.dtype())) {
    return plain_dense_cross_entropy(labels, logits);
  }
  const Tensor classes = cast(extent_of(labels, labels.rank() - 1), labels.dtype());
  return plain_dense_cross_entropy((1 - smoothing) * labels + smoothing / classes, logits);
}

Tensor nn::detail::sparse_cross_entropy(const Tensor& labels, const Tensor& logits,
                                        const CrossEntropyOptions& options) {
  constexpr std::string_view kName = "sparse_softmax_cross_entropy_with_logits";
  check_cross_entropy_options(kName, options, /*has_class_labels=*/true);
  if (is_floating(labels.dtype()) && !is_floating(logits.dtype())) {
    fail("{}: the labels are {} and the logits {}; the labels come first", kName, describe(labels), describe(logits));
  }
  if (!options.ignore_label) {
    const Tensor indices = labels.dtype() == uint8 ? cast(labels, int32) : labels;
    return smoothed_sparse_loss(indices, logits, options.label_smoothing);
  }

  // The op would check the shapes too late, after `where` has broadcast the logits to the labels.
  if (!is_integer(labels.dtype()) || logits.rank() == 0 ||
      !labels.shape().is_compatible_with(without_axis(logits.shape(), -1))) {
    fail("{}: the labels are {} and the logits {}; give integer labels [...] and logits [..., classes]", kName,
         describe(labels), describe(logits));
  }
  const Tensor indices = require_shape_at_run_time(cast(labels, int64), dims_between(logits, 0, labels.rank()));
  const Tensor counts = indices != *options.ignore_label;

  // The logits are replaced as well as the loss, since a gradient of 0 times a softmax of NaN would be NaN.
  const Tensor safe_logits = where(expand_dims(counts, -1), logits, 0);
  return where(counts, smoothed_sparse_loss(where(counts, indices, 0), safe_logits, options.label_smoothing), 0);
}

}  // namespace tapeflow
