#include "tapeflow/train/metrics.hpp"

#include <cmath>

#include "lib/core/errors/fail.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/ops/array/broadcast.hpp"
#include "lib/ops/state/host_state.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/train/replicas.hpp"
#include "lib/report/checked_hits.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/ensure.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/order.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::train {
namespace {

Tensor in_float64(const Operand& operand) {
  return operand.is_literal() ? operand.tensor(float64) : cast(operand.tensor(), float64);
}

bool can_hold_classes(DType dtype) { return is_integer(dtype) || dtype == boolean; }

// The predicted class for each label, as int64. Floating predictions are scores, of which the highest wins.
Tensor predicted_classes(const Tensor& labels, const Tensor& predictions) {
  const bool are_scores = is_floating(predictions.dtype());
  if (are_scores && predictions.rank() > 0 && predictions.shape().dim(-1) == 1) {
    fail("Accuracy: {} has one score for each example, which always wins; give the classes, as in `logits > 0`",
         describe(predictions));
  }
  const Tensor classes = are_scores && predictions.rank() > 0 ? argmax(predictions, -1) : predictions;
  const bool dtypes_fit = can_hold_classes(labels.dtype()) && can_hold_classes(classes.dtype());
  if (!dtypes_fit || !classes.shape().is_compatible_with(labels.shape())) {
    fail(
        "Accuracy: the labels are {} and the predictions {}; give integer labels [...], and scores [..., classes] or "
        "integer classes [...]",
        describe(labels), describe(predictions));
  }
  return require_shape_at_run_time(cast(classes, int64), dims_of(labels));
}

}  // namespace

Tensor is_correct(const Tensor& labels, const Tensor& predictions) {
  return equal(predicted_classes(labels, predictions), cast(labels, int64));
}

Tensor checked_hits(const Tensor& labels, const Tensor& predictions, const AccuracyOptions& options) {
  Tensor hits = is_correct(labels, predictions);
  if (!is_floating(predictions.dtype())) return hits;

  const Tensor classes = cast(labels, int64);
  const Tensor num_classes = dims_of(predictions)(-1);
  Tensor is_stray = (classes < 0) | (classes >= num_classes);
  if (options.ignore_label) is_stray = is_stray & (classes != *options.ignore_label);
  const Tensor num_strays = reduce_sum(cast(is_stray, int64));
  return ensure(hits, num_strays == 0,
                "Accuracy: the labels must be in [0, {}), the number of classes, and this fails for {} of them; if "
                "they mark padding, set the accuracy's option ignore_label",
                {num_classes, num_strays});
}

Mean::Mean() {
  // Inside a trace, creating the variable must be traced too. Otherwise every call of the traced function would add to
  // the same sums, whereas eager code starts a new Mean each time.
  const ScopeGuard at_once = eager_unless_tracing();
  state_ = Variable(zeros({2}, float64), {.name = "mean", .trainable = false});
  exempt_from_list_parts(state_);
}

Tensor Mean::add(const Operand& values, const Operand& weight) const {
  const HiddenScope unrecorded;
  const Tensor terms = in_float64(values);
  Tensor weights = in_float64(weight);
  if (weights.rank() > 0 && !weights.shape().is_compatible_with(terms.shape())) {
    fail("Mean: the weights are {} and the values {}; give one weight, or one for each value", weights.shape(),
         terms.shape());
  }
  if (weights.rank() > 0) weights = require_shape_at_run_time(weights, dims_of(terms));

  const Tensor total_weight = weights.rank() > 0 ? reduce_sum(weights) : weights * cast(size(terms, int64), float64);
  const Tensor added = stack({reduce_sum(terms * weights), total_weight});
  if (!has_replicas()) return state_.assign_add(added);

  // A replica whose shard of the batch is empty has the weight 0 and a mean of NaN, which must stay out of the sum.
  const Tensor from_empty_shard = (total_weight == 0) & is_nan(added);
  return state_.assign_add(sum_over_replicas(where(from_empty_shard, 0, added)));
}

double Mean::result() const {
  refuse_while_tracing("a metric's result", "read it outside, or compute with the sum and the weight in its state()");
  const std::vector<double> sums = state_.to_vector<double>();
  const double weighted_sum = sums[0];
  const double total_weight = sums[1];
  return total_weight == 0 ? NAN : weighted_sum / total_weight;
}

Tensor Mean::reset() const { return state_.assign(zeros({2}, float64)); }

Tensor Accuracy::add(const Tensor& labels, const Tensor& predictions) const {
  const HiddenScope unrecorded;
  const Tensor hits = checked_hits(labels, predictions, options_);
  if (!options_.ignore_label) return Mean::add(hits);
  return Mean::add(hits, /*weight=*/cast(labels, int64) != *options_.ignore_label);
}

}  // namespace tapeflow::train
