#include "lib/ops/train/update.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "kernels/nn/schedule.hpp"
#include "kernels/nn/update.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/support/op.hpp"

namespace tapeflow {
namespace {

using kernels::UpdateRule;
using kernels::UpdateSettings;

constexpr int kMostUpdateInputs = kernels::kMaxSlots + 4;

void require_shape(const OpCall& call, int input, const Shape& shape) {
  if (call.shape(input).is_compatible_with(shape)) return;
  fail("the input {} must have the shape {}, not {}", call.op().signature().inputs[input].name, shape,
       call.shape(input));
}

template <class Body>
void visit_indices(DType dtype, Buffers buffers, int input, const Body& body) {
  if (dtype == int32) return body(buffers.in<int32_t>(input));
  body(buffers.in<int64_t>(input));
}

void require_rows(const auto* indices, int64_t count, int64_t rows, std::string_view owner) {
  for (int64_t i = 0; i < count; ++i) {
    if (indices[i] < 0 || indices[i] >= rows)
      fail("the index {} is outside the {} rows of {}", indices[i], rows, owner);
  }
}

/// Where an update op has its inputs: first the variable and its slots, then the factors of the rate.
struct UpdateInputs {
  explicit UpdateInputs(const OpDef& op) {
    const auto& inputs = op.signature().inputs;
    while (inputs[variables].role == ArgRole::variable) ++variables;
    gradient = variables;
    while (inputs[gradient].type_index < 0) ++gradient;
    sparse = gradient + 1 < inputs.size();
  }

  int variables = 0;
  int gradient;
  bool sparse;
};

Shapes check_update(const OpCall& call) {
  const UpdateInputs inputs(call.op());
  for (int slot = 1; slot < inputs.variables; ++slot) require_shape(call, slot, call.shape(0));
  for (int factor = inputs.variables; factor < inputs.gradient; ++factor) require_shape(call, factor, Shape());
  Shape gradient = call.shape(0);
  if (inputs.sparse) {
    if (gradient.rank() == 0) fail("a scalar variable has no rows");
    require_rank(call, inputs.gradient + 1, 1, "the indices");
    gradient.set(0, call.shape(inputs.gradient + 1).dim(0));
  }
  require_shape(call, inputs.gradient, gradient);
  return {};
}

/// Holds the locks of a variable and its slots.
template <class T>
class LockedTargets : public kernels::UpdateTargets<T> {
 public:
  LockedTargets(Buffers buffers, int count) {
    for (int input = 0; input < count; ++input) {
      for (int earlier = 0; earlier < input; ++earlier) {
        if (buffers.in<void>(input) == buffers.in<void>(earlier)) fail("one variable is given twice");
      }
      (input == 0 ? this->variable : this->slots[input - 1]) =
          writes_[input].emplace(buffers, input).template data<T>();
    }
  }

 private:
  std::optional<VariableWrite> writes_[1 + kernels::kMaxSlots];
};

// Attributes are read by position, which is faster than by name. `shrink` is still a multiple of the learning rate.
UpdateSettings settings_of(UpdateRule rule, ListOf<Attr> attrs) {
  if (attrs.empty()) return {.rule = rule};
  const auto number = [&](size_t position) { return position < attrs.size() ? attrs[position].get<double>() : 0; };
  if (rule == UpdateRule::momentum)
    return {.rule = attrs[1].get<bool>() ? UpdateRule::nesterov : rule, .momentum = number(0)};
  return {.rule = rule, .momentum = number(0), .decay = number(1), .epsilon = number(2), .shrink = number(3)};
}

UpdateSettings with_rate(UpdateSettings settings, Buffers buffers, UpdateInputs inputs) {
  settings.rate = *buffers.in<double>(inputs.variables);
  settings.shrink *= settings.rate;
  if (settings.rule == UpdateRule::adam) settings.rate *= *buffers.in<double>(inputs.variables + 1);
  return settings;
}

template <class T>
void run_dense(const UpdateSettings& settings, UpdateInputs inputs, int64_t size, Buffers buffers) {
  kernels::update_dense<T>(with_rate(settings, buffers, inputs), LockedTargets<T>(buffers, inputs.variables),
                           buffers.in<T>(inputs.gradient), size);
}

Kernel update_kernel(const OpCall& call, UpdateRule rule) {
  const UpdateSettings settings = settings_of(rule, call.attrs());
  const UpdateInputs inputs(call.op());
  const int64_t size = call.shape(inputs.gradient).num_elements();
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    if (!inputs.sparse) return [=](Buffers buffers) { run_dense<T>(settings, inputs, size, buffers); };
    const int64_t count = call.shape(inputs.gradient)[0];
    return [=, rows = call.shape(0)[0], index_type = call.dtype(inputs.gradient + 1)](Buffers buffers) {
      if (count == 0) return;
      visit_indices(index_type, buffers, inputs.gradient + 1, [&](const auto* indices) {
        require_rows(indices, count, rows, "the variable");
        kernels::update_rows<T>(with_rate(settings, buffers, inputs), LockedTargets<T>(buffers, inputs.variables),
                                buffers.in<T>(inputs.gradient), indices, count, size / count);
      });
    };
  });
}

template <UpdateRule kRule>
constexpr OpDef updating(std::string_view name, std::initializer_list<std::string_view> slots) {
  OpDef op = OpDef(name).type("T", kFloating).input("var", "T", ArgRole::variable);
  for (const std::string_view slot : slots) op = op.input(slot, "T", ArgRole::variable);
  return op.input("lr", float64)
      .trait(Trait::stateful)
      .trait(Trait::no_derivative)
      .shapes(check_update)
      .kernel([](const OpCall& call) { return update_kernel(call, kRule); });
}

constexpr OpDef dense(const OpDef& rule) { return rule.input("grad", "T"); }
constexpr OpDef sparse(const OpDef& rule) { return dense(rule).input("indices", "Tindices").type("Tindices", kIndex); }

constexpr OpDef with_moments(const OpDef& op) {
  return op.attr("momentum", AttrKind::floating).attr("decay", AttrKind::floating).attr("epsilon", AttrKind::floating);
}

constexpr OpDef gradient_descent(std::string_view name) { return updating<UpdateRule::gradient_descent>(name, {}); }

constexpr OpDef momentum(std::string_view name) {
  return updating<UpdateRule::momentum>(name, {"accum"})
      .attr("momentum", AttrKind::floating)
      .attr("use_nesterov", false);
}

constexpr OpDef adagrad(std::string_view name) { return updating<UpdateRule::adagrad>(name, {"accum"}); }

constexpr OpDef rmsprop(std::string_view name) {
  return with_moments(updating<UpdateRule::rmsprop>(name, {"ms", "mom"}));
}

constexpr OpDef centered_rmsprop(std::string_view name) {
  return with_moments(updating<UpdateRule::centered_rmsprop>(name, {"ms", "mom", "mg"}));
}

constexpr OpDef kGradientDescent = dense(gradient_descent("UpdateGradientDescent"));
constexpr OpDef kSparseGradientDescent = sparse(gradient_descent("SparseUpdateGradientDescent"));
constexpr OpDef kMomentum = dense(momentum("UpdateMomentum"));
constexpr OpDef kSparseMomentum = sparse(momentum("SparseUpdateMomentum"));
constexpr OpDef kAdagrad = dense(adagrad("UpdateAdagrad"));
constexpr OpDef kSparseAdagrad = sparse(adagrad("SparseUpdateAdagrad"));
constexpr OpDef kRMSProp = dense(rmsprop("UpdateRMSProp"));
constexpr OpDef kSparseRMSProp = sparse(rmsprop("SparseUpdateRMSProp"));
constexpr OpDef kCenteredRMSProp = dense(centered_rmsprop("UpdateCenteredRMSProp"));
constexpr OpDef kSparseCenteredRMSProp = sparse(centered_rmsprop("SparseUpdateCenteredRMSProp"));
constexpr OpDef kAdam = dense(with_moments(updating<UpdateRule::adam>("UpdateAdam", {"m", "v"}))
                                  .attr("weight_decay", 0.0)
                                  .input("correction", float64));

Kernel assign_rows_kernel(const OpCall& call) {
  const int64_t count = call.shape(2)[0];
  const size_t row_bytes = count == 0 ? 0 : call.shape(1).num_elements() / count * size_of(call.dtype(0));
  return [=, rows = call.shape(0)[0], index_type = call.dtype(2)](Buffers buffers) {
    visit_indices(index_type, buffers, 2, [&](const auto* indices) {
      require_rows(indices, count, rows, "the variable");
      const VariableWrite target(buffers, 0);
      for (int64_t i = 0; i < count; ++i) {
        std::copy_n(buffers.in<char>(1) + i * row_bytes, row_bytes, target.data<char>() + indices[i] * row_bytes);
      }
    });
  };
}

constexpr OpDef kAssignRows = OpDef("AssignRows")
                                  .input("var", "T", ArgRole::variable)
                                  .input("rows", "T")
                                  .input("indices", "Tindices")
                                  .type("T", kAnyType)
                                  .type("Tindices", kIndex)
                                  .trait(Trait::stateful)
                                  .trait(Trait::no_derivative)
                                  .shapes(check_update)
                                  .kernel(assign_rows_kernel);

constexpr OpDef giving_a_factor(std::string_view name) {
  return OpDef(name).output("factor", float64).trait(Trait::stateful).trait(Trait::no_derivative);
}

void count_step(Buffers buffers) {
  const VariableWrite steps(buffers, 0);
  const VariableWrite schedule(buffers, 1);
  *buffers.out<double>() = kernels::scheduled_rate(schedule.data<double>(), (*steps.data<int64_t>())++);
}

constexpr OpDef kBeginStep = giving_a_factor("BeginStep")
                                 .input("steps", "Tsteps", ArgRole::variable)
                                 .input("schedule", "T", ArgRole::variable)
                                 .type("Tsteps", {int64})
                                 .type("T", {float64})
                                 .shape([](const OpCall& call) {
                                   require_shape(call, 0, Shape());
                                   require_shape(call, 1, {static_cast<int>(kernels::kScheduleSize)});
                                   return Shape();
                                 })
                                 .kernel([](const OpCall&) { return Kernel(count_step); });

Kernel adam_powers_kernel(const OpCall& call) {
  return [beta1 = call.attr<double>("beta1"), beta2 = call.attr<double>("beta2")](Buffers buffers) {
    const auto advance = [](double& power, double beta) {
      power = power * beta < std::numeric_limits<double>::min() ? 0 : power * beta;  // Never denormal.
      return 1 - power;
    };
    const VariableWrite powers(buffers, 0);
    *buffers.out<double>() =
        std::sqrt(advance(powers.data<double>()[1], beta2)) / advance(*powers.data<double>(), beta1);
  };
}

constexpr OpDef kAdvanceAdamPowers = giving_a_factor("AdvanceAdamPowers")
                                         .input("powers", "T", ArgRole::variable)
                                         .type("T", {float64})
                                         .attr("beta1", AttrKind::floating)
                                         .attr("beta2", AttrKind::floating)
                                         .shape([](const OpCall& call) {
                                           require_shape(call, 0, {2});
                                           return Shape();
                                         })
                                         .kernel(adam_powers_kernel);

Kernel check_rows_kernel(const OpCall& call) {
  return [dtype = call.dtype(0), count = call.shape(0).num_elements(), rows = call.attr<int64_t>("rows"),
          owner = call.attr<std::string>("variable")](Buffers buffers) {
    visit_indices(dtype, buffers, 0, [&](const auto* indices) { require_rows(indices, count, rows, owner); });
  };
}

constexpr OpDef kCheckRowIndices = OpDef("CheckRowIndices")
                                       .input("indices", "Tindices")
                                       .type("Tindices", kIndex)
                                       .attr("rows", AttrKind::integer)
                                       .attr("variable", AttrKind::string)
                                       .trait(Trait::stateful)
                                       .trait(Trait::no_derivative)
                                       .kernel(check_rows_kernel);

}  // namespace

const UpdateOps kGradientDescentOps{UpdateRule::gradient_descent, &kGradientDescent, &kSparseGradientDescent};
const UpdateOps kMomentumOps{UpdateRule::momentum, &kMomentum, &kSparseMomentum};
const UpdateOps kAdagradOps{UpdateRule::adagrad, &kAdagrad, &kSparseAdagrad};
const UpdateOps kRMSPropOps{UpdateRule::rmsprop, &kRMSProp, &kSparseRMSProp};
const UpdateOps kCenteredRMSPropOps{UpdateRule::centered_rmsprop, &kCenteredRMSProp, &kSparseCenteredRMSProp};
const UpdateOps kAdamOps{UpdateRule::adam, &kAdam, nullptr};

OpList update_ops() {
  static constexpr const OpDef* kOps[] = {&kGradientDescent,   &kSparseGradientDescent, &kMomentum,  &kSparseMomentum,
                                          &kAdagrad,           &kSparseAdagrad,         &kRMSProp,   &kSparseRMSProp,
                                          &kCenteredRMSProp,   &kSparseCenteredRMSProp, &kAdam,      &kBeginStep,
                                          &kAdvanceAdamPowers, &kCheckRowIndices,       &kAssignRows};
  return kOps;
}

void update_checked(const UpdateOps& ops, ListOf<Input> inputs, ListOf<Attr> attrs) {
  if (this_context.tracer != nullptr || this_context.effects != nullptr || this_context.observer != nullptr) {
    execute_all(*ops.dense, inputs, attrs);
    return;
  }
  const void* data[kMostUpdateInputs];
  std::transform(inputs.begin(), inputs.end(), data, [](const Input& input) { return impl(*input).data; });
  const TensorImpl& variable = impl(*inputs[0]);
  visit_floating(variable.dtype, [&]<class T>() {
    run_dense<T>(settings_of(ops.rule, attrs), UpdateInputs(*ops.dense), variable.size, {data, nullptr});
  });
}

Tensor begin_step(const Variable& steps, const Variable& schedule) {
  return execute(kBeginStep, {VariableAccess::handle(steps), VariableAccess::handle(schedule)});
}

Tensor advance_adam_powers(const Variable& powers, double beta1, double beta2) {
  return execute(kAdvanceAdamPowers, {VariableAccess::handle(powers)}, {beta1, beta2});
}

void assign_variable_rows(const Variable& variable, const Tensor& indices, const Tensor& rows) {
  execute_all(kAssignRows, {VariableAccess::handle(variable), rows, indices});
}

void check_row_indices(const Tensor& indices, int64_t rows, const std::string& variable_name) {
  execute_all(kCheckRowIndices, {indices}, {rows, variable_name});
}

}  // namespace tapeflow
