#include "tapeflow/train/metrics.hpp"

#include <cmath>

#include "lib/core/errors/fail.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/ops/state/host_state.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/train/replicas.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/order.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::train {
namespace {

Tensor in_float64(const Operand& operand) {
  return operand.is_literal() ? operand.tensor(float64) : cast(operand.tensor(), float64);
}

// What the predictions say for each label.
Tensor predicted_classes(const Tensor& labels, const Tensor& predictions) {
  const bool are_scores = is_floating(predictions.dtype());
  if (are_scores && predictions.rank() > 0 && predictions.shape().dim(-1) == 1) {
    fail("Accuracy: {} has one score for each example, which always wins; give the classes, as in `logits > 0`",
         describe(predictions));
  }
  const Tensor classes = are_scores && predictions.rank() > 0 ? argmax(predictions, -1) : predictions;
  if (is_floating(labels.dtype()) || is_floating(classes.dtype()) ||
      !classes.shape().is_compatible_with(labels.shape())) {
    fail(
        "Accuracy: the labels are {} and the predictions {}; give integer labels [...], and scores [..., classes] or "
        "integer classes [...]",
        describe(labels), describe(predictions));
  }
  return cast(classes, int64);
}

}  // namespace

Mean::Mean() {
  // A trace must see the variable being made, or all its calls would add to what eager code starts afresh.
  const ScopeGuard at_once = eager_unless_tracing();
  state_ = Variable(zeros({2}, float64), {.name = "mean", .trainable = false});
  exempt_from_list_parts(state_);
}

Tensor Mean::add(const Operand& values, const Operand& weight) const {
  const HiddenScope unrecorded;
  const Tensor terms = in_float64(values);
  const Tensor weights = in_float64(weight);
  if (weights.rank() > 0 && !weights.shape().is_compatible_with(terms.shape())) {
    fail("Mean: the weights are {} and the values {}; give one weight, or one for each value", weights.shape(),
         terms.shape());
  }
  const Tensor total_weight = weights.rank() > 0 ? reduce_sum(weights) : weights * cast(size(terms, int64), float64);
  const Tensor added = stack({reduce_sum(terms * weights), total_weight});
  // An empty shard has the weight 0, and a mean that is NaN.
  return state_.assign_add(has_replicas() ? sum_over_replicas(where((total_weight == 0) & is_nan(added), 0, added))
                                          : added);
}

double Mean::result() const {
  refuse_while_tracing("a metric's result", "read it outside, or compute with the sum and the weight in its state()");
  const std::vector<double> sums = state_.to_vector<double>();
  return sums[1] == 0 ? NAN : sums[0] / sums[1];
}

Tensor Mean::reset() const { return state_.assign(zeros({2}, float64)); }

Tensor Accuracy::add(const Tensor& labels, const Tensor& predictions) const {
  const HiddenScope unrecorded;
  return Mean::add(equal(predicted_classes(labels, predictions), cast(labels, int64)));
}

}  // namespace tapeflow::train
