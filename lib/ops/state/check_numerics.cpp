// Finding NaNs and infinities: in one tensor with the op CheckNumerics, or in every op's results with a recorder.
#include "tapeflow/autodiff/check_numerics.hpp"

#include <algorithm>
#include <cmath>

#include "lib/core/scope_exit.hpp"
#include "lib/dispatch/forward_origin.hpp"
#include "lib/dispatch/value_check.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/op.hpp"

namespace tapeflow {
namespace {

struct Faults {
  int64_t nans = 0;
  int64_t infinities = 0;

  bool any() const { return nans + infinities > 0; }
};

bool can_have_faults(const Tensor& tensor) {
  const TensorImpl& head = impl(tensor);
  return head.role == Role::value && !is_integer(head.dtype) && head.dtype != boolean;
}

Faults faults_in(const Tensor& tensor) {
  Faults faults;
  if (!can_have_faults(tensor)) return faults;
  const TensorImpl& head = impl(tensor);
  visit_floating(head.dtype, [&]<class T>() {
    for (const T value : std::span(static_cast<const T*>(head.data), head.size)) {
      faults.nans += std::isnan(value) ? 1 : 0;
      faults.infinities += std::isinf(value) ? 1 : 0;
    }
  });
  return faults;
}

bool has_infinity(const Input& input) { return faults_in(*input).infinities > 0; }

/// As in "float32[3] with NaN in 1 element".
std::string describe_faults(const Tensor& tensor) {
  const Faults faults = faults_in(tensor);
  std::string text = describe(tensor);
  const auto add = [&](const char* joint, const char* what, int64_t count) {
    if (count > 0) text += fmt::format(" {} {} in {} element{}", joint, what, count, count == 1 ? "" : "s");
  };
  add("with", "NaN", faults.nans);
  add(faults.nans > 0 ? "and" : "with", "infinity", faults.infinities);
  return text;
}

/// Throws if an output has a NaN, or has an infinity although no input does. An op may pass an infinity on, because
/// masked logits are infinite on purpose. `culprit` is the subject of the message.
void check_results(std::string_view culprit, ListOf<Input> inputs, ListOf<Input> outputs) {
  for (const Input& output : outputs) {
    const Faults made = faults_in(*output);
    if (!made.any()) continue;
    if (made.nans == 0 && std::any_of(inputs.begin(), inputs.end(), has_infinity)) continue;

    std::string from;
    for (const Input& input : inputs) from += (from.empty() ? ", from " : " and ") + describe_faults(*input);
    fail("{} gave {}{}", culprit, describe_faults(*output), from);
  }
}

Shapes check_num_inputs(const OpCall& call) {
  const auto count = call.attr<int64_t>("num_inputs");
  if (count > call.num_inputs()) fail("num_inputs is {}, but there are {} tensors", count, call.num_inputs());
  return {};
}

void evaluate_check_results(const Evaluation& e) {
  const auto count = static_cast<size_t>(e.call.attr<int64_t>("num_inputs"));
  check_results(e.call.attr<std::string>("op"), e.inputs.first(count), e.inputs.subspan(count));
}

}  // namespace

constexpr OpDef kCheckResults = evaluated_by(evaluate_check_results, OpDef("CheckResults"))
                                    .inputs("inputs_and_results", "T")
                                    .attr("T", AttrKind::type_list)
                                    .attr("op", AttrKind::string)
                                    .attr("num_inputs", 0)
                                    .at_least(0)
                                    .trait(Trait::stateful)
                                    .trait(Trait::no_derivative)
                                    .shapes(check_num_inputs)
                                    .batching(batch_unchanged);

namespace {

void pass_through_if_finite(const Evaluation& e) {
  const Tensor& x = *e.inputs[0];
  if (faults_in(x).any()) fail("{}: found {}", e.call.attr<std::string>("message"), describe_faults(x));
  e.outputs[0] = x;
}

// Stateful, so that a traced function checks even if it makes no use of the result.
constexpr OpDef kCheckNumerics =
    evaluated_by(pass_through_if_finite, OpDef("CheckNumerics"))
        .input("tensor", "T")
        .output("output", "T")
        .type("T", kFloating)
        .attr("message", AttrKind::string)
        .trait(Trait::stateful)
        .trait(Trait::maps_leading_axes)
        .shape(like_first_input)
        .gradient(0, kNothing, [](const Backward& b) {
          return check_numerics(b.upstream(), "the gradient at " + b.attr<std::string>("message"));
        });

size_t num_saved_outputs(const OpAttributes& call) {
  const auto is_count = [](const AttrDef& attr) { return attr.name == kNumSavedAttr; };
  const bool runs_function = !call.attrs().empty() && call.attrs()[0].kind() == AttrKind::function;
  return runs_function && std::ranges::any_of(call.op().signature().attrs, is_count) ? call.attr<int64_t>(kNumSavedAttr)
                                                                                     : 0;
}

/// Checks an eager op at once, and adds a CheckResults node after a symbolic one.
class NumericsCheck final : public Recorder {
 public:
  NumericsCheck() { ++open_numerics_checks; }
  ~NumericsCheck() override { --open_numerics_checks; }

  bool tracks(const Tensor& /*tensor*/) const override { return false; }
  bool checks_values() const override { return true; }

  void record(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs, std::span<const Tensor> outputs) override {
    if (inputs.empty()) return;  // A constant may be infinite on purpose.

    std::vector<Input> tensors;  // The inputs, then the outputs.
    for (const Input& input : inputs) {
      if (can_have_faults(*input)) tensors.emplace_back(*input);
    }
    const size_t num_inputs = tensors.size();
    for (const Tensor& output : outputs.first(outputs.size() - num_saved_outputs({op, attrs}))) {
      if (can_have_faults(output)) tensors.emplace_back(output);
    }
    if (tensors.size() == num_inputs) return;

    std::string culprit(op.name());
    if (const OpDef* forward = this_context.differentiated_op) {
      culprit += fmt::format(", in the gradient of {},", forward->name());
    }
    if (outputs[0].is_symbolic()) {
      execute_all(kCheckResults, tensors, {culprit, num_inputs});
    } else {
      const std::span<const Input> all = tensors;
      check_results("check_numerics: " + culprit, all.first(num_inputs), all.subspan(num_inputs));
    }
  }
};

}  // namespace

OpList check_numerics_ops() {
  static constexpr const OpDef* kOps[] = {&kCheckNumerics, &kCheckResults};
  return kOps;
}

ScopeGuard check_numerics() {
  const auto check = std::make_shared<NumericsCheck>();
  check->start();
  check->never_hide();
  return guard_that_calls([check] { check->stop(); });
}

Tensor check_numerics(const Tensor& x, const std::string& message) { return execute(kCheckNumerics, {x}, {message}); }

}  // namespace tapeflow
