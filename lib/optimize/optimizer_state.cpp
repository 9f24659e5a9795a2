#include "lib/optimize/optimizer_state.hpp"

#include <set>

#include "lib/core/errors/fail.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/optimize/schedule.hpp"
#include "tapeflow/context.hpp"

namespace tapeflow::train {
namespace {

// Checkpoints join these names with slashes.
void require_plain_name(const std::string& optimizer, const std::string& name) {
  if (name.empty() || name.find('/') != std::string::npos) {
    fail("{}: the name of a slot or of state must not be empty or have a slash, as \"{}\" does", optimizer, name);
  }
}

}  // namespace

detail::OptimizerState::OptimizerState(const OptimizerOptions& options)
    : name(options.name), use_locking(options.use_locking), slots(options.slots) {
  if (name.empty()) fail("Optimizer: the name must not be empty");
  std::set<std::string> slot_names;
  for (const Slot& slot : slots) {
    require_plain_name(name, slot.name);
    if (!slot_names.insert(slot.name).second) fail("{}: two slots are named {}", name, slot.name);
  }
  iterations = add("iterations", scalar(0, int64));
  schedule = add("learning_rate", to_tensor(options.learning_rate));
}

Variable detail::OptimizerState::add(const std::string& state_name, const Tensor& initial_value) {
  require_plain_name(name, state_name);
  if (own_variables_.contains(state_name)) fail("{}: it already has state named {}", name, state_name);
  const Variable variable(initial_value, {.name = name + "/" + state_name, .trainable = false});
  exempt_from_list_parts(variable);
  own_variables_.emplace(state_name, variable);
  return variable;
}

const Variables& detail::OptimizerState::slots_of(const Variable& variable) {
  static const Variables kNone;
  if (slots.empty()) return kNone;
  const std::lock_guard lock(mutex_);
  if (const auto found = slots_by_id_.find(variable.id()); found != slots_by_id_.end()) return found->second.slots;

  if (slots_by_id_.size() >= next_cleanup_) forget_dead_variables();
  Variables made;
  for (const Slot& slot : slots) {
    const std::string slot_name = variable.name() + "/" + name + "/" + slot.name;
    made.push_back(private_variable(initial_slot_value(slot, variable), slot_name));
  }

  VariableSlots& entry = slots_by_id_[variable.id()];
  entry = {.variable = by_handle(variable), .slots = std::move(made)};
  return entry.slots;
}

const Variables* detail::OptimizerState::find_slots(const Variable& variable) const {
  const std::lock_guard lock(mutex_);
  const auto found = slots_by_id_.find(variable.id());
  return found == slots_by_id_.end() ? nullptr : &found->second.slots;
}

void detail::OptimizerState::forget_slots(const Variable& variable) {
  const std::lock_guard lock(mutex_);
  slots_by_id_.erase(variable.id());
}

Variables detail::OptimizerState::variables_with_slots() {
  const std::lock_guard lock(mutex_);
  forget_dead_variables();
  Variables variables;
  for (const auto& [id, entry] : slots_by_id_) variables.push_back(entry.variable);
  return variables;
}

void detail::OptimizerState::forget_dead_variables() {
  std::erase_if(slots_by_id_, [](const auto& id_and_entry) {
    const Tensor& handle = VariableAccess::handle(id_and_entry.second.variable);
    return impl(handle).references == 1;
  });
  next_cleanup_ = 2 * slots_by_id_.size();  // Doubling keeps the amortised cost for each new variable constant.
}

Tensor initial_slot_value(const Slot& slot, const Variable& variable) {
  const ScopeGuard outside_any_trace = init_scope();
  return fill(variable.shape(), scalar(slot.initial_value, variable.dtype()));
}

}  // namespace tapeflow::train
