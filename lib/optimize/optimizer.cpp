// The public methods of Optimizer: finding gradients, eagerly or in a graph, and reading the optimizer's state.
#include "tapeflow/train/optimizer.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "lib/core/errors/fail.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/graph/first_generation/gating.hpp"
#include "lib/graph/graph_impl.hpp"
#include "lib/ops/state/host_state.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/train/replicas.hpp"
#include "lib/ops/train/update.hpp"
#include "lib/optimize/differentiate.hpp"
#include "lib/optimize/frozen.hpp"
#include "lib/optimize/optimizer_state.hpp"
#include "lib/optimize/optimizer_step.hpp"
#include "lib/optimize/replicas/replica_loss.hpp"
#include "lib/optimize/schedule.hpp"
#include "lib/optimize/step_checks.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow::train {
namespace {

GradientsAndVariables paired(const Gradients& gradients, const Variables& variables) {
  GradientsAndVariables pairs;
  for (size_t i = 0; i < variables.size(); ++i) pairs.emplace_back(gradients[i], variables[i]);
  return pairs;
}

void require_symbolic(std::string_view optimizer, const Tensor& loss) {
  if (loss.is_symbolic()) return;
  fail(
      "{}: the loss {} was computed already; pass the code that computes it, as in "
      "minimize([&] {{ return tf::square(w - 1); }}, {{w}}), or give a tape's gradients to apply_gradients",
      optimizer, describe(loss));
}

/// Reads a variable without an op, so the result is concrete in any mode.
Tensor present_value(const Variable& variable) { return state_of(VariableAccess::handle(variable)).snapshot(); }

}  // namespace

Variables VariableChoice::in(const Graph& graph) const { return chosen_ ? *chosen_ : graph.trainable_variables(); }

Tensor Update::learning_rate() const { return cast(rate, variable.dtype()); }

void assign_rows(const Variable& variable, const Tensor& indices, const Tensor& rows) {
  assign_variable_rows(variable, indices, rows);
}

Optimizer::Optimizer(const OptimizerOptions& options)
    : state_(std::make_shared<detail::OptimizerState>(options)), identity_(make_watchable_tensor()) {}

Tensor Optimizer::take_step(const std::function<Tensor()>& loss, const Variables& variables,
                            const StepOptions& options) const {
  const auto [value, gradients] = differentiate(state_->name, loss, variables, options.grad_loss);
  apply_gradients(gradients, variables, {.global_step = options.global_step, .transform = options.transform});
  return has_replicas() ? replace_loss_of_empty_shard(value) : value;
}

GradientsAndVariables Optimizer::pair_gradients(const std::function<Tensor()>& loss, const Variables& variables,
                                                const Tensor& grad_loss) const {
  check_variables(state_->name, variables);
  const auto [value, gradients] = differentiate(state_->name, loss, variables, grad_loss);
  return paired(gradients, variables);
}

Operation Optimizer::minimize(const Tensor& loss, const MinimizeOptions& options) const {
  require_symbolic(state_->name, loss);
  check_global_step(state_->name, options.global_step);
  const ComputeOptions computing{.var_list = options.var_list,
                                 .gate_gradients = options.gate_gradients,
                                 .aggregation_method = options.aggregation_method,
                                 .colocate_gradients_with_ops = options.colocate_gradients_with_ops,
                                 .grad_loss = options.grad_loss};
  const ApplyOptions applying{.global_step = options.global_step, .name = options.name, .transform = options.transform};
  return apply_gradients(compute_gradients(loss, computing), applying);
}

GradientsAndVariables Optimizer::compute_gradients(const Tensor& loss, const ComputeOptions& options) const {
  require_symbolic(state_->name, loss);
  const Graph graph = loss.op().graph();
  const Variables variables = options.var_list.in(graph);
  check_variables(state_->name, variables);

  const ModeScope mode(symbol_of(loss)->graph);
  Gradients found = gradients(loss, variables,
                              {.grad_ys = options.grad_loss.defined() ? TensorList(options.grad_loss) : TensorList(),
                               .aggregation_method = options.aggregation_method,
                               .gate_gradients = options.gate_gradients == GateGradients::op,
                               .colocate_gradients_with_ops = options.colocate_gradients_with_ops});
  for (const size_t frozen : find_frozen(variables)) found[frozen] = {};
  check_trainable(state_->name, found, variables);
  if (options.gate_gradients == GateGradients::graph) found = gated(std::move(found));
  return paired(found, variables);
}

Operation Optimizer::apply_gradients(const Gradients& gradients, const Variables& variables,
                                     const ApplyOptions& options) const {
  return detail::OptimizerStep(*this, gradients, variables, options).take();
}

Operation Optimizer::apply_gradients(const GradientsAndVariables& pairs, const ApplyOptions& options) const {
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

int64_t Optimizer::iterations() const {
  refuse_while_tracing("Optimizer::iterations",
                       "count in a Variable with the option .global_step, or give the learning rate a schedule");
  return present_value(state_->iterations).item<int64_t>();
}

double Optimizer::learning_rate() const {
  refuse_while_tracing("Optimizer::learning_rate",
                       "read it outside, or use a schedule; an update rule has update.learning_rate()");
  return to_schedule(present_value(state_->schedule))(iterations());
}

Schedule Optimizer::schedule() const {
  refuse_while_tracing("Optimizer::schedule", "read it outside");
  return to_schedule(present_value(state_->schedule));
}

void Optimizer::set_learning_rate(const Schedule& learning_rate) const {
  const ScopeGuard at_once = eager_unless_tracing();
  OptimizerAccess::state(*this)->schedule.assign(to_tensor(learning_rate));
}

std::vector<std::string> Optimizer::get_slot_names() const {
  std::vector<std::string> names;
  for (const Slot& slot : state_->slots) names.push_back(slot.name);
  return names;
}

std::optional<Variable> Optimizer::get_slot(const Variable& variable, const std::string& slot_name) const {
  const auto has_name = [&](const Slot& slot) { return slot.name == slot_name; };
  const auto slot = std::find_if(state_->slots.begin(), state_->slots.end(), has_name);
  if (slot == state_->slots.end()) {
    const std::string names = fmt::format("{}", fmt::join(get_slot_names(), ", "));
    fail("{}: there is no slot {}; it has {}", state_->name, slot_name, names.empty() ? "none" : names);
  }

  const Variables* slots = OptimizerAccess::state(*this)->find_slots(variable);
  if (slots == nullptr) {
    refuse_while_tracing("Optimizer::get_slot before the variable's first update", "call it after the step");
    return std::nullopt;
  }
  return (*slots)[slot - state_->slots.begin()];
}

}  // namespace tapeflow::train
