// The class Variable. The ops that its methods run are in variable_ops.cpp.
#include "tapeflow/variable.hpp"

#include <optional>
#include <utility>

#include "lib/core/tracking/handle_watch.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/ops/state/host_state.hpp"
#include "lib/ops/state/ref_variable_ops.hpp"
#include "lib/ops/state/variable_ops.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/train/replicas.hpp"

namespace tapeflow {
namespace {

const OpDef& op_for(Assignment assignment) {
  if (assignment == Assignment::replace) return kAssignVariable;
  return assignment == Assignment::add ? kAssignAddVariable : kAssignSubVariable;
}

/// Reads the value that an assignment has just given to a variable. No gradient passes through the result.
Tensor read_after_assignment(const Tensor& handle) {
  const HiddenScope hidden;  // Otherwise a tape would start to watch the variable.
  Tensor value = execute(kReadVariable, {handle});
  if (!value.is_symbolic()) return value;
  symbol_of(value)->graph->order_after_last_effect(value);
  return stop_gradient(value);  // `tf::gradients` walks the graph, so it sees even the nodes that were hidden.
}

Tensor assign_to(const Variable& variable, Assignment assignment, const Operand& operand) {
  const Tensor& handle = VariableAccess::handle(variable);
  const Tensor value = operand.tensor(handle.dtype());
  const Tensor& reference = VariableAccess::reference(variable);
  if (reference.defined()) return assign_to_reference(assignment, reference, value);
  return run_assignment(op_for(assignment), {handle, value});
}

/// The concrete tensor that a new variable starts with.
Tensor initial_tensor(const Operand& initial_value, const std::string& name) {
  Tensor value = initial_value.tensor();
  if (const Symbol* symbol = symbol_of(value)) value = symbol->graph->evaluate(value);
  if (const ReplicaHooks* replicas = replica_hooks()) return replicas->share_initial_value(name, value);

  // Borrowed values are copied, because their owner is free to change them once the user's tensor is gone. A tensor
  // with a Lineage is copied too, because the Lineage would keep other variables alive.
  const bool needs_copy = !storage_of(value).owns_data || impl(value).has_lineage;
  if (needs_copy) return copy_tensor(value.dtype(), value.shape(), impl(value).data);
  return value;
}

Tensor make_handle(const Tensor& value, const VariableOptions& options) {
  Tensor handle = bare_tensor(value.dtype(), value.shape(), std::make_unique<VariableState>(value, options));
  impl(handle).role = Role::variable;
  impl(handle).data = static_cast<VariableState*>(impl(handle).payload.get());
  return handle;
}

ConstructionPointer log_variable(const Variable& variable) {
  // The call stacks of the object's moves and of its destruction show whether a module's constructor moved it to where
  // it is now, or copied it and then destroyed it.
  constexpr detail::StacksToKeep kInConstructor{.of_destruction = true, .of_moves = 8};
  const detail::StacksToKeep stacks = ConstructionWatch::is_any_on() ? kInConstructor : detail::StacksToKeep();
  return log_construction({.address = &variable,
                           .variable_object = detail::Follower(variable, stacks),
                           .holders = detail::AnchorAccess::holders(variable),
                           .variable_id = variable.id(),
                           .variable_name = variable.name()});
}

void add_once(std::vector<std::weak_ptr<VariableWatcher>>& watchers, const std::shared_ptr<VariableWatcher>& added) {
  std::erase_if(watchers, [&](const std::weak_ptr<VariableWatcher>& watcher) {
    const bool is_same = !watcher.owner_before(added) && !added.owner_before(watcher);
    return is_same || watcher.expired();
  });
  watchers.push_back(added);
}

}  // namespace

void VariableState::watch_for_freezing(const std::shared_ptr<VariableWatcher>& watcher) {
  const std::lock_guard lock(mutex_);
  add_once(freeze_watchers_, watcher);
}

Tensor VariableState::snapshot_until_written(const std::shared_ptr<VariableWatcher>& watcher) {
  const std::lock_guard lock(mutex_);
  add_once(write_watchers_, watcher);
  return value_;
}

void VariableState::set_trainable(bool is_trainable) {
  const std::lock_guard lock(mutex_);
  if (trainable && !is_trainable) tell(freeze_watchers_, VariableWatcher::Change::frozen);
  trainable = is_trainable;
  frozen = !is_trainable;
}

void VariableState::tell(Watchers& watchers, VariableWatcher::Change change) const {
  for (const std::weak_ptr<VariableWatcher>& watcher : std::exchange(watchers, {})) {
    if (const std::shared_ptr<VariableWatcher> alive = watcher.lock()) alive->before_change(*this, change);
  }
}

Tensor run_assignment(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs) {
  // A symbolic input puts the assignment in its graph even in eager mode, and the read must follow it there.
  std::optional<ModeScope> graph_of_input;
  for (const Input& input : inputs) {
    if (this_context.tracer == nullptr && (*input).is_symbolic()) graph_of_input.emplace(symbol_of(*input)->graph);
  }
  execute_all(op, inputs, attrs);
  return read_after_assignment(*inputs[0]);
}

VariableWrite::VariableWrite(VariableState& state) : lock_(state.mutex_) {
  if (!state.write_watchers_.empty()) state.tell(state.write_watchers_, VariableWatcher::Change::written);
  Tensor& value = state.value_;
  if (!is_sole_owner(value)) value = copy_tensor(value.dtype(), impl(value).shape, impl(value).data);
  data_ = impl(value).data;
}

const Tensor& VariableAccess::handle(const Variable& variable) {
  if (!variable.defined()) fail("the variable is an empty handle: it was never assigned, or was moved from");
  HandleWatch::note_read(variable.handle_);
  return variable.handle_;
}

Tensors VariableAccess::targets(const Sources& sources) {
  Tensors tensors;
  tensors.reserve(sources.size());
  for (const Source& source : sources) tensors.push_back(target(source));
  return tensors;
}

Variable VariableAccess::make(Tensor handle, Tensor reference) {
  Variable variable;
  variable.handle_ = std::move(handle);
  variable.reference_ = std::move(reference);
  return variable;
}

Variable variable_behind(const Tensor& tensor) {
  if (is_reference(tensor)) return VariableAccess::make(handle_behind_reference(tensor), tensor);
  const TensorImpl& head = impl(tensor);
  return head.role == Role::variable && !head.symbolic ? VariableAccess::make(tensor) : Variable();
}

Variable private_variable(const Tensor& value, const std::string& name) {
  return VariableAccess::make(make_handle(value, {.name = name, .trainable = false}));
}

Variable::Variable(const Operand& initial_value, const VariableOptions& options)
    : handle_(make_handle(initial_tensor(initial_value, options.name), options)),
      anchor_(detail::Anchor::for_new_state()) {
  if (!UnloggedVariables::are_in_scope()) state_of(handle_).construction = log_variable(*this);
  if (this_context.tracer != nullptr) this_context.tracer->variable_created(handle_);
}

uint64_t Variable::id() const { return impl(VariableAccess::handle(*this)).id; }
std::string Variable::name() const { return state_of(VariableAccess::handle(*this)).name; }
DType Variable::dtype() const { return VariableAccess::handle(*this).dtype(); }
Shape Variable::shape() const { return VariableAccess::handle(*this).shape(); }

bool Variable::trainable() const {
  const bool now = state_of(VariableAccess::handle(*this)).trainable;
  if (this_context.tracer != nullptr) {
    this_context.tracer->guard([handle = handle_, now] { return state_of(handle).trainable == now; });
  }
  return now;
}

void Variable::set_trainable(bool trainable) const {
  if (trainable && !is_differentiable(dtype())) {
    fail("set_trainable: the variable {} is {}, not floating", name(), dtype());
  }
  VariableState& state = state_of(VariableAccess::handle(*this));
  guard_setter("set_trainable", [handle = handle_, trainable] {
    return state_of(handle).trainable == trainable && state_of(handle).frozen == !trainable;
  });
  state.set_trainable(trainable);
}

Tensor Variable::value() const {
  return reference_.defined() ? reference_ : execute(kReadVariable, {VariableAccess::handle(*this)});
}

Tensor Variable::assign(Operand value) const { return assign_to(*this, Assignment::replace, value); }
Tensor Variable::assign_add(Operand delta) const { return assign_to(*this, Assignment::add, delta); }
Tensor Variable::assign_sub(Operand delta) const { return assign_to(*this, Assignment::subtract, delta); }

const Variable& Variable::operator+=(Operand delta) const {
  assign_add(std::move(delta));
  return *this;
}

const Variable& Variable::operator-=(Operand delta) const {
  assign_sub(std::move(delta));
  return *this;
}

Operand::Operand(const Variable& variable) : owned_(variable.value()) {}

Source::Source(const Variable& variable) : target_(VariableAccess::target(variable)) {}

Sources::Sources(std::initializer_list<Source> sources) : vector(sources) {}
Sources::Sources(const Tensors& tensors) : vector(tensors.begin(), tensors.end()) {}
Sources::Sources(const Variables& variables) : vector(variables.begin(), variables.end()) {}

}  // namespace tapeflow
