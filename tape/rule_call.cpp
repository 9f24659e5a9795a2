#include "tape/rule_call.hpp"

#include "lib/dispatch/tracer.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/op.hpp"

namespace tapeflow {

void RuleCall::fail_no_such(std::string_view kind, int position) const {
  fail("the gradient rule of {} asks for {} {}", op().name(), kind, position);
}

const RecordedTensor& RuleCall::output_at(int output) const {
  if (output < 0 || output >= num_outputs()) fail_no_such("output", output);
  return record_.outputs()[output];
}

bool RuleCall::has_upstream(int output) const {
  return output >= 0 && output < num_outputs() && upstream_[output].connected();
}

Tensor RuleCall::upstream_condition(int output) const {
  return masks_ == nullptr ? Tensor() : upstream_support(output).connected.true_inside();
}

const Tensor& RuleCall::upstream(int output) const {
  if (has_upstream(output)) {
    if (upstream_[output].is_sparse()) upstream_[output] = upstream_[output].dense();
    return GradientAccess::dense(upstream_[output]);
  }
  const RecordedTensor& recorded = output_at(output);
  zeros_.resize(record_.num_outputs);
  if (!zeros_[output].defined()) zeros_[output] = zeros(dims_of(recorded), recorded.dtype);
  return zeros_[output];
}

Tensor RuleCall::take_upstream() const {
  Tensor& dense = GradientAccess::dense(upstream_[0]);
  if (!dense.defined()) return upstream(0);
  if (is_last_rule_) return std::move(dense);
  return dense;
}

const Tensor& RuleCall::input(int input) const {
  const Tensor& kept = input_at(input).kept;
  if (!kept.defined()) fail("the gradient rule of {} reads input {} but does not declare it", op().name(), input);
  return kept;
}

const Tensor& RuleCall::output(int output) const {
  const Tensor& kept = output_at(output).kept;
  if (!kept.defined()) fail("the gradient rule of {} reads an output but does not declare kOutputs", op().name());
  return kept;
}

Tensor RuleCall::input_dims(int input) const { return dims_of(input_at(input)); }

std::vector<int64_t> RuleCall::ints(int input) const { return fixed_ints(this->input(input)); }

inline bool RuleCall::is_wanted(const RecordedTensor& input) const {
  return input.slot != SlotTable::kUntracked && wanted_[input.slot] != 0;
}

bool RuleCall::needs(int input) const { return is_wanted(input_at(input)); }

/// Gives a rule's result the shape of its input, or throws. A result that fits already costs only the comparison.
inline void RuleCall::fit_to_input(int input, Tensor& gradient) const {
  const RecordedTensor& recorded = record_.inputs()[input];
  const Shape& shape = *recorded.shape;
  if (masks_ != nullptr && op().has(Trait::elementwise)) masks_->prepare_for_sum(input, gradient);
  const TensorImpl& head = impl(gradient);
  const bool is_known_to_fit = head.size >= 0 && head.shape == shape && head.dtype == recorded.dtype;
  if (!is_known_to_fit) reduce_to_input(input, gradient);
}

/// Sums over the axes along which the input was broadcast, and checks the dtype and shape that remain.
void RuleCall::reduce_to_input(int input, Tensor& gradient) const {
  const RecordedTensor& recorded = record_.inputs()[input];
  const Shape& shape = *recorded.shape;
  if (op().has(Trait::broadcasts) && record_.num_inputs > 1) gradient = sum_to_shape(gradient, input_dims(input));
  if (gradient.dtype() != recorded.dtype || !gradient.shape().is_compatible_with(shape)) {
    fail("the gradient rule of {} gave {} for input {}, which is {}", op().name(), describe(gradient), input,
         describe(recorded.dtype, shape));
  }
  if (gradient.is_symbolic()) gradient = symbol_of(gradient)->graph->narrow(gradient, shape);
}

void RuleCall::set(int input, Gradient gradient) {
  if (!needs(input) || !gradient.connected()) return;
  if (!gradient.is_sparse()) {
    fit_to_input(input, GradientAccess::dense(gradient));
    results_[input] = std::move(gradient);
    return;
  }
  const IndexedSlices slices = gradient.slices();
  if (slices.dense_shape != input_shape(input) || slices.values.dtype() != input_dtype(input)) {
    fail("the gradient rule of {} gave rows of {} for input {}, which is {}", op().name(),
         describe(slices.values.dtype(), slices.dense_shape), input, describe(input_dtype(input), input_shape(input)));
  }
  results_[input] = std::move(gradient);
}

void RuleCall::set(int input, Gradient gradient, Support support) {
  set(input, std::move(gradient));
  masks_->set_support(input, std::move(support));
}

void RuleCall::run_input_rules() {
  const auto& rules = behaviour(op()).rules;
  const auto runs = [&](int input) { return rules[input].rule != nullptr && is_wanted(record_.tensors[input]); };
  int last = std::min<int>(num_inputs(), std::size(rules)) - 1;
  while (last >= 0 && !runs(last)) --last;
  if (last < 0 && !op().has_gradient()) {
    fail("{} has no gradient rule; give it one, or declare Trait::no_derivative", op().name());
  }

  for (int input = 0; input <= last; ++input) {
    is_last_rule_ = input == last;
    if (!runs(input)) continue;
    Tensor& gradient = GradientAccess::dense(results_[input]);
    gradient = rules[input].rule(*this);
    fit_to_input(input, gradient);
  }
}

void RuleCall::run() {
  if (op().has(Trait::passes_gradient)) {
    if (needs(0)) results_[0] = std::move(upstream_[0]);
  } else if (behaviour(op()).joint_rule != nullptr) {
    behaviour(op()).joint_rule(*this);
  } else {
    run_input_rules();
  }
}

}  // namespace tapeflow
