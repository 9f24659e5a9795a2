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
#include "lib/ops/train/update_forms.hpp"

namespace tapeflow {
namespace {

using kernels::UpdateRule;
using kernels::UpdateSettings;

// A dense update takes the slots and up to four more inputs: the variable, the learning rate, Adam's bias correction
// and the gradient.
constexpr int kMaxDenseInputs = kernels::kMaxSlots + 4;

void require_shape(const OpCall& call, int input, const Shape& shape) {
  if (call.shape(input).is_compatible_with(shape)) return;
  fail("the input {} must have the shape {}, not {}", call.op().signature().inputs[input].name, shape,
       call.shape(input));
}

/// Calls `body` with a typed pointer to an input whose dtype the op's signature limits to kIndex.
template <class Body>
void visit_indices(DType dtype, Buffers buffers, int input, const Body& body) {
  if (dtype == int32) {
    body(buffers.in<int32_t>(input));
  } else if (dtype == int64) {
    body(buffers.in<int64_t>(input));
  } else {
    detail::refuse_dtype("visit_indices", dtype);
  }
}

void require_rows(const auto* indices, int64_t count, int64_t rows, std::string_view owner) {
  for (int64_t i = 0; i < count; ++i) {
    if (indices[i] < 0 || indices[i] >= rows) {
      fail("the index {} is outside the {} rows of {}", indices[i], rows, owner);
    }
  }
}

/// The positions of an update op's inputs, found from its signature. They come in this order: the variable and its
/// slots, the float64 scalars (the learning rate and Adam's correction), the gradient, and a sparse op's indices.
struct UpdateInputs {
  explicit UpdateInputs(const OpDef& op) {
    const auto& inputs = op.signature().inputs;
    while (inputs[num_variables].role == ArgRole::variable) ++num_variables;
    gradient = num_variables;
    while (inputs[gradient].type_index < 0) ++gradient;  // The scalars have a fixed dtype, and so no type attribute.
    is_sparse = indices() < inputs.size();
  }

  int learning_rate() const { return num_variables; }
  int correction() const { return num_variables + 1; }
  int indices() const { return gradient + 1; }

  int num_variables = 0;  // The variable and its slots.
  int gradient;
  bool is_sparse;
};

/// The shape rule. An update has no outputs, so it only checks the inputs.
Shapes check_update(const OpCall& call) {
  const UpdateInputs inputs(call.op());
  for (int slot = 1; slot < inputs.num_variables; ++slot) require_shape(call, slot, call.shape(0));
  for (int input = inputs.num_variables; input < inputs.gradient; ++input) require_shape(call, input, Shape());

  Shape gradient = call.shape(0);
  if (inputs.is_sparse) {
    if (gradient.rank() == 0) fail("a scalar variable has no rows");
    require_rank(call, inputs.indices(), 1, "the indices");
    gradient.set(0, call.shape(inputs.indices()).dim(0));
  }
  require_shape(call, inputs.gradient, gradient);
  return {};
}

/// Writable pointers to a variable and its slots, which are the first `count` inputs. It holds their locks.
template <class T>
class LockedTargets : public kernels::UpdateTargets<T> {
 public:
  LockedTargets(Buffers buffers, int count) {
    this->variable = lock(buffers, 0);
    for (int input = 1; input < count; ++input) this->slots[input - 1] = lock(buffers, input);
  }

 private:
  T* lock(Buffers buffers, int input) {
    // Locking one variable twice would deadlock.
    for (int earlier = 0; earlier < input; ++earlier) {
      if (buffers.in<void>(input) == buffers.in<void>(earlier)) fail("one variable is given twice");
    }
    VariableWrite& write = writes_[input].emplace(buffers, input);
    return write.data<T>();
  }

  std::optional<VariableWrite> writes_[1 + kernels::kMaxSlots];
};

/// The settings that the attributes give. They are read by position, which is faster than by name. `with_rate` later
/// multiplies `weight_decay` by the learning rate.
UpdateSettings settings_of(UpdateRule rule, ListOf<Attr> attrs) {
  constexpr size_t kMomentumAttr = 0;
  constexpr size_t kUseNesterovAttr = 1;  // The second attribute of the momentum rule.
  constexpr size_t kDecayAttr = 1;        // The second of RMSProp and Adam.
  constexpr size_t kEpsilonAttr = 2;
  constexpr size_t kWeightDecayAttr = 3;

  if (attrs.empty()) return {.rule = rule};
  const auto number = [&](size_t position) { return position < attrs.size() ? attrs[position].get<double>() : 0; };
  if (rule == UpdateRule::momentum) {
    const bool use_nesterov = attrs[kUseNesterovAttr].get<bool>();
    return {.rule = use_nesterov ? UpdateRule::nesterov : rule, .momentum = number(kMomentumAttr)};
  }
  return {.rule = rule,
          .momentum = number(kMomentumAttr),
          .decay = number(kDecayAttr),
          .epsilon = number(kEpsilonAttr),
          .weight_decay = number(kWeightDecayAttr)};
}

/// Completes the settings with the learning rate, which is an input and so is known only when the kernel runs.
UpdateSettings with_rate(UpdateSettings settings, Buffers buffers, UpdateInputs inputs) {
  settings.rate = *buffers.in<double>(inputs.learning_rate());
  settings.weight_decay *= settings.rate;
  if (settings.rule == UpdateRule::adam) settings.rate *= *buffers.in<double>(inputs.correction());
  return settings;
}

template <class T>
void run_dense(const UpdateSettings& settings, UpdateInputs inputs, int64_t size, Buffers buffers) {
  const LockedTargets<T> targets(buffers, inputs.num_variables);
  kernels::update_dense<T>(with_rate(settings, buffers, inputs), targets, buffers.in<T>(inputs.gradient), size);
}

template <class T>
Kernel sparse_update_kernel(const OpCall& call, const UpdateSettings& settings, UpdateInputs inputs) {
  const int64_t size = call.shape(inputs.gradient).num_elements();
  const int64_t count = call.shape(inputs.gradient)[0];
  const int64_t variable_rows = call.shape(0)[0];
  const DType index_type = call.dtype(inputs.indices());
  return [=](Buffers buffers) {
    if (count == 0) return;
    visit_indices(index_type, buffers, inputs.indices(), [&](const auto* indices) {
      require_rows(indices, count, variable_rows, "the variable");
      const LockedTargets<T> targets(buffers, inputs.num_variables);
      kernels::update_rows<T>(with_rate(settings, buffers, inputs), targets, buffers.in<T>(inputs.gradient), indices,
                              count, size / count);
    });
  };
}

Kernel update_kernel(const OpCall& call, UpdateRule rule) {
  const UpdateSettings settings = settings_of(rule, call.attrs());
  const UpdateInputs inputs(call.op());
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    if (inputs.is_sparse) return sparse_update_kernel<T>(call, settings, inputs);
    const int64_t size = call.shape(inputs.gradient).num_elements();
    return [=](Buffers buffers) { run_dense<T>(settings, inputs, size, buffers); };
  });
}

template <UpdateRule kRule>
void update_form(ScalarCall& call) {
  const UpdateInputs inputs(call.op());
  if (inputs.is_sparse) return call.decline();
  dense_update_form(call, settings_of(kRule, call.attrs()), inputs.num_variables);
}

/// An update op up to its learning rate. `dense` or `sparse` adds the gradient.
template <UpdateRule kRule>
constexpr OpDef update_op(std::string_view name, std::initializer_list<std::string_view> slots) {
  OpDef op = OpDef(name).type("T", kFloating).input("var", "T", ArgRole::variable);
  for (const std::string_view slot : slots) op = op.input(slot, "T", ArgRole::variable);
  return op.input("lr", float64)
      .trait(Trait::stateful)
      .trait(Trait::no_derivative)
      .shapes(check_update)
      .kernel([](const OpCall& call) { return update_kernel(call, kRule); })
      .scalar_form(update_form<kRule>);
}

constexpr OpDef dense(const OpDef& rule) { return rule.input("grad", "T"); }
constexpr OpDef sparse(const OpDef& rule) { return dense(rule).input("indices", "Tindices").type("Tindices", kIndex); }

constexpr OpDef with_moments(const OpDef& op) {
  return op.attr("momentum", AttrKind::floating).attr("decay", AttrKind::floating).attr("epsilon", AttrKind::floating);
}

constexpr OpDef gradient_descent(std::string_view name) { return update_op<UpdateRule::gradient_descent>(name, {}); }

constexpr OpDef momentum(std::string_view name) {
  return update_op<UpdateRule::momentum>(name, {"accum"})
      .attr("momentum", AttrKind::floating)
      .attr("use_nesterov", false);
}

constexpr OpDef adagrad(std::string_view name) { return update_op<UpdateRule::adagrad>(name, {"accum"}); }

constexpr OpDef rmsprop(std::string_view name) {
  return with_moments(update_op<UpdateRule::rmsprop>(name, {"ms", "mom"}));
}

constexpr OpDef centered_rmsprop(std::string_view name) {
  return with_moments(update_op<UpdateRule::centered_rmsprop>(name, {"ms", "mom", "mg"}));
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
constexpr OpDef kAdam = dense(with_moments(update_op<UpdateRule::adam>("UpdateAdam", {"m", "v"}))
                                  .attr("weight_decay", 0.0)
                                  .input("correction", float64));

Kernel assign_rows_kernel(const OpCall& call) {
  constexpr int kVariable = 0;
  constexpr int kRows = 1;
  constexpr int kIndices = 2;

  const int64_t count = call.shape(kIndices)[0];
  const int64_t row_size = count == 0 ? 0 : call.shape(kRows).num_elements() / count;
  const size_t row_bytes = row_size * size_of(call.dtype(kVariable));
  const int64_t variable_rows = call.shape(kVariable)[0];
  const DType index_type = call.dtype(kIndices);
  return [=](Buffers buffers) {
    visit_indices(index_type, buffers, kIndices, [&](const auto* indices) {
      require_rows(indices, count, variable_rows, "the variable");
      const VariableWrite target(buffers, kVariable);
      for (int64_t i = 0; i < count; ++i) {
        std::copy_n(buffers.in<char>(kRows) + i * row_bytes, row_bytes, target.data<char>() + indices[i] * row_bytes);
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

/// The start of an op that gives one of the float64 scalars which the update ops take.
constexpr OpDef factor_op(std::string_view name) {
  return OpDef(name).output("factor", float64).trait(Trait::stateful).trait(Trait::no_derivative);
}

void count_step(Buffers buffers) {
  const VariableWrite steps(buffers, 0);
  const VariableWrite schedule(buffers, 1);
  int64_t& step = *steps.data<int64_t>();
  *buffers.out<double>() = kernels::scheduled_rate(schedule.data<double>(), step);
  ++step;
}

constexpr OpDef kBeginStep = factor_op("BeginStep")
                                 .input("steps", "Tsteps", ArgRole::variable)
                                 .input("schedule", "T", ArgRole::variable)
                                 .type("Tsteps", {int64})
                                 .type("T", {float64})
                                 .shape([](const OpCall& call) {
                                   require_shape(call, 0, Shape());
                                   require_shape(call, 1, {static_cast<int>(kernels::kScheduleSize)});
                                   return Shape();
                                 })
                                 .kernel([](const OpCall&) { return Kernel(count_step); })
                                 .scalar_form(begin_step_form);

/// `power * beta`, flushed to zero before it becomes denormal.
double next_power(double power, double beta) {
  const double next = power * beta;
  return next < std::numeric_limits<double>::min() ? 0 : next;
}

Kernel adam_powers_kernel(const OpCall& call) {
  return [beta1 = call.attr<double>("beta1"), beta2 = call.attr<double>("beta2")](Buffers buffers) {
    const VariableWrite powers(buffers, 0);
    double& beta1_power = powers.data<double>()[0];
    double& beta2_power = powers.data<double>()[1];
    beta1_power = next_power(beta1_power, beta1);
    beta2_power = next_power(beta2_power, beta2);
    *buffers.out<double>() = std::sqrt(1 - beta2_power) / (1 - beta1_power);
  };
}

constexpr OpDef kAdvanceAdamPowers = factor_op("AdvanceAdamPowers")
                                         .input("powers", "T", ArgRole::variable)
                                         .type("T", {float64})
                                         .attr("beta1", AttrKind::floating)
                                         .attr("beta2", AttrKind::floating)
                                         .shape([](const OpCall& call) {
                                           require_shape(call, 0, {2});
                                           return Shape();
                                         })
                                         .kernel(adam_powers_kernel)
                                         .scalar_form(adam_powers_form);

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

const UpdateOps kGradientDescentOps{
    .rule = UpdateRule::gradient_descent, .dense = &kGradientDescent, .sparse = &kSparseGradientDescent};
const UpdateOps kMomentumOps{.rule = UpdateRule::momentum, .dense = &kMomentum, .sparse = &kSparseMomentum};
const UpdateOps kAdagradOps{.rule = UpdateRule::adagrad, .dense = &kAdagrad, .sparse = &kSparseAdagrad};
const UpdateOps kRMSPropOps{.rule = UpdateRule::rmsprop, .dense = &kRMSProp, .sparse = &kSparseRMSProp};
const UpdateOps kCenteredRMSPropOps{
    .rule = UpdateRule::centered_rmsprop, .dense = &kCenteredRMSProp, .sparse = &kSparseCenteredRMSProp};
const UpdateOps kAdamOps{.rule = UpdateRule::adam, .dense = &kAdam, .sparse = nullptr};

OpList update_ops() {
  static constexpr const OpDef* kOps[] = {&kGradientDescent,   &kSparseGradientDescent, &kMomentum,  &kSparseMomentum,
                                          &kAdagrad,           &kSparseAdagrad,         &kRMSProp,   &kSparseRMSProp,
                                          &kCenteredRMSProp,   &kSparseCenteredRMSProp, &kAdam,      &kBeginStep,
                                          &kAdvanceAdamPowers, &kCheckRowIndices,       &kAssignRows};
  return kOps;
}

void update_checked(const UpdateOps& ops, ListOf<Input> inputs, ListOf<Attr> attrs) {
  const bool needs_dispatch =
      this_context.tracer != nullptr || this_context.effects != nullptr || this_context.observer != nullptr;
  if (needs_dispatch) {
    execute_all(*ops.dense, inputs, attrs);
    return;
  }

  const void* data[kMaxDenseInputs];
  std::transform(inputs.begin(), inputs.end(), data, [](const Input& input) { return impl(*input).data; });
  const Buffers buffers(data, /*outputs=*/nullptr);
  const TensorImpl& variable = impl(*inputs[0]);
  visit_floating(variable.dtype, [&]<class T>() {
    run_dense<T>(settings_of(ops.rule, attrs), UpdateInputs(*ops.dense), variable.size, buffers);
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
