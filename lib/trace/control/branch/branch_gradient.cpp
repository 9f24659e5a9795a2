// The gradient of a Branch is another Branch, on the same predicate, whose arms are the backward passes.
#include <algorithm>

#include "lib/dispatch/value_check.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/trace/control/backward_pass.hpp"
#include "lib/trace/control/branch/branch.hpp"
#include "lib/trace/control/rows.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {

/// The backward pass of one arm, for the operands of an ArmGradient.
struct TracedBackward {
  FunctionPointer function;          // It gives the gradient of each of the arm's feeds, flattened.
  std::vector<CotangentForm> forms;  // Of those gradients.
  Tensors captures;                  // The variables that gradient rules use, which follow the operands.
  Flags is_fed;                      // For each operand and capture, whether the function takes it.
  std::shared_ptr<const Branch> call = {};

  Tensors inputs(const Tensors& operands) const { return selected(joined(operands, captures), is_fed); }

  /// False if a gradient rule took an axis from the values or the shape of an operand.
  bool serves_any_operands() const {
    return function->graph().specialized.empty() && function->graph().specialized_shapes.empty();
  }

  Cotangents gradients(const Tensors& results) const {
    Cotangents found;
    const Tensor* next = results.data();
    for (const CotangentForm& form : forms) found.push_back(Cotangent::take(next, form));
    return found;
  }
};

namespace {

/// What the backward pass of one arm works on, in one call of the op's gradient rule. Its operands are the arm's inputs
/// that are not variables, then its saved values, then the upstream gradients.
class ArmGradient {
 public:
  ArmGradient(const RuleCall& call, const Arm& arm) : arm_(arm) {
    const std::vector<TensorSpec> input_specs = arm.function->input_specs();
    for (size_t feed = 0; feed < arm.inputs.size(); ++feed) {
      const Tensor& input = call.input(arm.inputs[feed]);
      wanted_.push_back(want_of(call, arm.inputs[feed]));
      variables_.push_back(impl(input).role == Role::value ? Tensor() : input);
      if (!variables_.back().defined()) add_operand(input, input_specs[feed]);
    }

    const std::vector<TensorSpec> result_specs = arm.function->result_specs();
    for (const auto& [at, fetch] : arm.saved) add_operand(call.output(arm.outputs[fetch]), result_specs[fetch]);
    for (size_t fetch = 0; fetch < arm.outputs.size(); ++fetch) {
      add_upstream(upstream_of(call, arm.outputs[fetch]), result_specs[fetch].shape);
    }
  }

  const Tensors& operands() const { return operands_; }

  /// All that `trace` depends on, apart from the arm.
  CacheKey key() const {
    CacheKey key{values_are_checked() ? 1 : 0};
    for (const Want want : wanted_) key.push_back(static_cast<int64_t>(want));
    for (const Tensor& variable : variables_) key.push_back(variable.defined() ? impl(variable).id : 0);
    for (const CotangentForm& form : upstream_forms_) {
      key.push_back(form.exists ? 1 : 0);
      key.insert(key.end(), form.has_flag.begin(), form.has_flag.end());
    }
    return key;
  }

  /// Runs the backward pass as ordinary ops, on the operands or on tensors like them.
  Cotangents run(const Tensors& operands) const {
    const Tensor* next = operands.data();
    ForwardValues forward;
    for (const Tensor& variable : variables_) forward.feeds.push_back(variable.defined() ? variable : *next++);
    for (const auto& [at, fetch] : arm_.saved) forward.saved[at] = *next++;
    Cotangents upstream;
    for (const CotangentForm& form : upstream_forms_) upstream.push_back(Cotangent::take(next, form));
    return backward_pass(*arm_.function, forward, upstream, wanted_);
  }

  TracedBackward trace() const {
    TracedBackward traced;
    const TraceResult whole =
        tapeflow::trace(TraceGraph::Kind::derived, specs_, operands_, [&](const Tensors& operands) {
          Tensors results;
          for (const Cotangent& gradient : run(operands)) {
            traced.forms.push_back(gradient.form());
            gradient.append_to(results);
          }
          return results;
        });

    traced.captures = whole.captures;
    traced.is_fed = whole.function->used_feeds();
    GraphCut cut = whole.function->cut();
    cut.feeds = selected(cut.feeds, traced.is_fed);
    traced.function = whole.function->with_cut(std::move(cut));
    return traced;
  }

 private:
  void add_operand(const Tensor& tensor, const TensorSpec& spec) {
    operands_.push_back(tensor);
    specs_.push_back(spec);
  }

  // The upstream gradient has the shape that this arm gives, even where the other arm gives another.
  void add_upstream(const Cotangent& upstream, const Shape& shape) {
    upstream_forms_.push_back(upstream.form());
    if (!upstream.exists()) return;
    add_operand(upstream.values, {upstream.values.dtype(), shape});
    for (int flag = 0; flag < kNumFlags; ++flag) {
      if (upstream.flags[flag].defined()) {
        add_operand(upstream.flags[flag], {boolean, flag == kElements ? shape : Shape()});
      }
    }
  }

  const Arm& arm_;
  std::vector<Want> wanted_;  // For each feed.
  Tensors variables_;         // For each feed, the variable that it is given, or an empty handle.
  std::vector<CotangentForm> upstream_forms_;
  Tensors operands_;
  std::vector<TensorSpec> specs_;  // Of the operands, as the arm was traced.
};

/// The gradient for each input of the op, from those for the feeds of an arm.
template <class T>
std::vector<T> by_input(const std::vector<T>& by_feed, const Arm& arm, int num_inputs) {
  std::vector<T> values(num_inputs);
  for (size_t feed = 0; feed < by_feed.size(); ++feed) values[arm.inputs[feed]] = by_feed[feed];
  return values;
}

/// The gradients of the op's inputs as one arm of the backward Branch gives them. Both arms give each dense gradient,
/// and the flags of each sparse one. The rows of a sparse one are the arm's own results.
Alternative in_common_forms(const RuleCall& call, const Arm& arm, const TracedBackward& backward, const Tensors& inputs,
                            const std::vector<CotangentForm>& forms) {
  Tensors own;
  const TraceResult traced = trace_body({}, [&](const Tensors&) {
    const Cotangents gradients = by_input(backward.gradients(backward.function->call(inputs)), arm, call.num_inputs());
    Tensors shared;
    for (int input = 0; input < call.num_inputs(); ++input) {
      const Cotangent& gradient = gradients[input];
      if (!forms[input].is_sparse) {
        in_dense_form(gradient, forms[input], call.input(input)).append_to(shared);
        continue;
      }
      Cotangent{.flags = flags_in_form(gradient, forms[input], call.input(input))}.append_to(shared);
      if (gradient.exists()) FlaggedRows::of(gradient).append_to(own);
    }
    return joined(shared, own);
  });
  return {.traced = traced, .num_own = own.size()};
}

FlaggedRows concatenated(const std::vector<FlaggedRows>& parts) {
  if (parts.size() == 1) return parts[0];
  return {.values = concat({parts[0].values, parts[1].values}, 0),
          .indices = concat({parts[0].indices, parts[1].indices}, 0),
          .is_present = concat({parts[0].is_present, parts[1].is_present}, 0)};
}

}  // namespace

void Branch::differentiate(RuleCall& call) const {
  if (has_variant()) {
    for_gradient_->differentiate(call);
  } else if (const std::optional<size_t> position = known_arm(call.input(0))) {
    differentiate_arm(call, *position);
  } else {
    differentiate_both_arms(call);
  }
}

void Branch::differentiate_arm(RuleCall& call, size_t position) const {
  const Arm& arm = arms_[position];
  const ArmGradient gradient(call, arm);
  const bool is_eager = current_graph() == nullptr;
  CacheKey key = gradient.key();
  key.push_back(static_cast<int64_t>(position));

  std::shared_ptr<const TracedBackward> backward;
  if (is_eager) backward = backward_passes_.find(key, [](const TracedBackward&) { return true; });
  if (backward == nullptr) {
    try {
      TracedBackward traced = gradient.trace();
      const Rounding rounding = rounding_ == Rounding::is_pinned ? Rounding::varies : rounding_;
      traced.call = Branch::calling(traced.function, saving_, rounding);
      backward = std::make_shared<TracedBackward>(std::move(traced));
      if (is_eager && backward->serves_any_operands()) backward_passes_.add(key, backward);
    } catch (const Error&) {
      // A user's gradient rule may read values, which eager ops can give it. Any other error comes again there.
      if (!is_eager) throw;
    }
  }

  Cotangents gradients;
  if (backward == nullptr) {
    gradients = gradient.run(gradient.operands());
  } else {
    const Tensors results = backward->call->results(backward->inputs(gradient.operands()), "pullback");
    gradients = backward->gradients(results);
  }
  for (size_t feed = 0; feed < gradients.size(); ++feed) set_gradient(call, arm.inputs[feed], gradients[feed]);
}

void Branch::differentiate_both_arms(RuleCall& call) const {
  std::vector<TracedBackward> backward;
  std::vector<Tensors> inputs;
  std::vector<std::vector<CotangentForm>> forms_of_arms;
  for (const Arm& arm : arms_) {
    const ArmGradient gradient(call, arm);
    backward.push_back(gradient.trace());
    inputs.push_back(backward.back().inputs(gradient.operands()));
    forms_of_arms.push_back(by_input(backward.back().forms, arm, call.num_inputs()));
  }

  std::vector<CotangentForm> forms;
  for (int input = 0; input < call.num_inputs(); ++input) {
    forms.push_back(either(forms_of_arms[0][input], forms_of_arms[1][input]));
    if (forms.back().is_sparse) forms.back().has_flag[kElements] = false;
  }
  const Alternative if_true = in_common_forms(call, arms_[0], backward[0], inputs[0], forms);
  const Alternative if_false = in_common_forms(call, arms_[1], backward[1], inputs[1], forms);
  const Tensors results = run_branch(call.input(0), if_true, if_false);

  const Tensor* next_shared = results.data();
  const Tensor* end = results.data() + results.size();
  const Tensor* next_own[] = {end - if_false.num_own - if_true.num_own, end - if_false.num_own};
  for (int input = 0; input < call.num_inputs(); ++input) {
    if (!forms[input].is_sparse) {
      set_gradient(call, input, Cotangent::take(next_shared, forms[input]));
      continue;
    }
    std::vector<FlaggedRows> parts;
    for (size_t arm = 0; arm < arms_.size(); ++arm) {
      if (forms_of_arms[arm][input].exists) parts.push_back(FlaggedRows::take(next_own[arm]));
    }
    Cotangent sparse = present_rows(concatenated(parts));
    sparse.flags = Cotangent::take(next_shared, {.has_flag = forms[input].has_flag}).flags;
    set_gradient(call, input, sparse);
  }
}

}  // namespace tapeflow
