#include "tapeflow/optimizer.hpp"

#include "lib/core/fail.hpp"
#include "lib/core/pool.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/ops/gradient_sum.hpp"
#include "lib/ops/update.hpp"
#include "lib/ops/variable_state.hpp"
#include "lib/train/differentiate.hpp"
#include "lib/train/optimizer_state.hpp"
#include "lib/train/schedule.hpp"
#include "lib/train/step_checks.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow::train {
namespace {

Tensor present_value(const Variable& variable) { return state_of(VariableAccess::handle(variable)).snapshot(); }

}  // namespace

Tensor Update::learning_rate() const { return cast(rate, variable.dtype()); }

void assign_rows(const Variable& variable, const Tensor& indices, const Tensor& rows) {
  assign_variable_rows(variable, indices, rows);
}

Optimizer::Optimizer(const OptimizerOptions& options) : state_(std::make_shared<detail::OptimizerState>(options)) {}

Tensor Optimizer::take_step(const std::function<Tensor()>& loss, const Variables& variables,
                            const StepOptions& options) const {
  const auto [value, gradients] = differentiate(loss, variables, options.grad_loss);
  apply_gradients(gradients, variables, {.global_step = options.global_step, .transform = options.transform});
  return value;
}

GradientsAndVariables Optimizer::pair_gradients(const std::function<Tensor()>& loss, const Variables& variables,
                                                const Tensor& grad_loss) const {
  check_variables(state_->name, variables);
  const Gradients gradients = differentiate(loss, variables, grad_loss).second;
  GradientsAndVariables pairs;
  for (size_t i = 0; i < variables.size(); ++i) pairs.emplace_back(gradients[i], variables[i]);
  return pairs;
}

void Optimizer::apply_gradients(const Gradients& gradients, const Variables& variables,
                                const ApplyOptions& options) const {
  const HiddenScope unrecorded;
  check_variables(state_->name, variables);
  check_global_step(state_->name, options.global_step);
  check_gradients(state_->name, gradients, variables);
  if (options.transform)
    return apply_gradients(options.transform(gradients), variables, {.global_step = options.global_step});
  check_connected(state_->name, gradients, variables);
  pool::Vector<Gradient> checked(gradients.begin(), gradients.end());
  for (size_t i = 0; i < variables.size(); ++i) {
    if (!checked[i].is_sparse()) continue;
    checked[i] = sum_repeated_rows(checked[i].slices());
    check_row_indices(checked[i].slices().indices, variables[i].shape()[0], variables[i].name());
  }
  const Tensor rate = begin_step(state_->iterations, state_->schedule);
  const Tensor prepared = prepare();
  for (size_t i = 0; i < variables.size(); ++i) {
    if (!checked[i].connected()) continue;
    const Update update{variables[i], state_->slots_of(variables[i]), rate, prepared};
    if (checked[i].is_sparse()) {
      apply_sparse(update, checked[i].slices());
    } else {
      apply_dense(update, checked[i].dense());
    }
  }
  if (options.global_step.defined()) options.global_step += 1;
}

void Optimizer::apply_gradients(const GradientsAndVariables& pairs, const ApplyOptions& options) const {
  Gradients gradients;
  Variables variables;
  for (const auto& [gradient, variable] : pairs) {
    gradients.push_back(gradient);
    variables.push_back(variable);
  }
  return apply_gradients(gradients, variables, options);
}

void Optimizer::apply_sparse(const Update& update, const IndexedSlices& gradient) const {
  apply_dense(update, Gradient(gradient).dense());
}

Variable Optimizer::add_state(const std::string& state_name, const Tensor& initial_value) {
  return state_->add(state_name, initial_value);
}

std::string Optimizer::name() const { return state_->name; }

int64_t Optimizer::iterations() const { return present_value(state_->iterations).item<int64_t>(); }

double Optimizer::learning_rate() const { return to_schedule(present_value(state_->schedule))(iterations()); }

void Optimizer::set_learning_rate(const Schedule& learning_rate) const {
  const ScopeGuard at_once = init_scope();
  state_->schedule.assign(to_tensor(learning_rate));
}

std::vector<std::string> Optimizer::get_slot_names() const {
  std::vector<std::string> names;
  for (const Slot& slot : state_->slots) names.push_back(slot.name);
  return names;
}

std::optional<Variable> Optimizer::get_slot(const Variable& variable, const std::string& slot_name) const {
  std::string names;
  for (size_t i = 0; i < state_->slots.size(); ++i) {
    if (state_->slots[i].name == slot_name) {
      const Variables* slots = state_->find_slots(variable);
      return slots == nullptr ? std::nullopt : std::optional((*slots)[i]);
    }
    names += (i == 0 ? "" : ", ") + state_->slots[i].name;
  }
  fail("{}: there is no slot {}; it has {}", state_->name, slot_name, names.empty() ? "none" : names);
}

}  // namespace tapeflow::train
