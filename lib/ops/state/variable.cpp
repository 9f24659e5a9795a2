// Variable, and the ops that read and assign one.
#include <cstring>

#include "kernels/elementwise/elementwise.hpp"
#include "lib/core/loops.hpp"
#include "lib/core/tracking/handle_watch.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/ops/state/host_state.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/train/replicas.hpp"

namespace tapeflow {

constexpr OpDef kReadVariable =
    evaluated_by([](const Evaluation& e) { e.outputs[0] = state_of(*e.inputs[0]).snapshot(); }, OpDef("ReadVariableOp"))
        .input("resource", "dtype", ArgRole::variable)
        .output("value", "dtype")
        .type("dtype", kAnyType)
        .trait(Trait::stateful)
        .trait(Trait::read_only)
        .trait(Trait::passes_gradient)
        .shape(like_first_input);

namespace {

enum class Change { replace, add, subtract };

Shape assigned_shape(const OpCall& call) {
  return merge_shapes(call.shape(0), call.shape(1), "the shapes of the variable and of the value");
}

void apply(Change change, const VariableWrite& target, const void* value, DType dtype, int64_t size) {
  if (size == 0) return;
  if (change == Change::replace) {
    std::memcpy(target.data<void>(), value, size * size_of(dtype));
    return;
  }
  const kernels::LoopInput operands[] = {{target.data<void>(), 0, false}, {value, 0, false}};
  loop_for(change == Change::add ? kernels::add() : kernels::subtract(), dtype)(operands, target.data<void>(), 0, 1,
                                                                                size);
}

template <Change kChange>
constexpr OpDef assign_op(std::string_view name) {
  return OpDef(name)
      .input("resource", "dtype", ArgRole::variable)
      .input("value", "dtype")
      .type("dtype", kChange == Change::replace ? kAnyType : kNumeric)
      .trait(Trait::stateful)
      .trait(Trait::no_derivative)
      .shapes([](const OpCall& call) {
        assigned_shape(call);
        return Shapes();
      })
      .kernel([](const OpCall& call) -> Kernel {
        return [dtype = call.dtype(0), size = call.shape(0).num_elements()](Buffers buffers) {
          apply(kChange, VariableWrite(buffers, 0), buffers.in<void>(1), dtype, size);
        };
      });
}

template <Change kChange>
constexpr OpDef assign_ref_op(std::string_view name) {
  const auto evaluate = [](const Evaluation& e) {
    const TensorImpl& value = impl(*e.inputs[1]);
    apply(kChange, VariableWrite(state_of(*e.inputs[0])), value.data, value.dtype, value.size);
    e.outputs[0] = *e.inputs[0];
  };
  return evaluated_by(evaluate, OpDef(name))
      .input("ref", "T", ArgRole::reference)
      .input("value", "T")
      .output("output_ref", "T", ArgRole::reference)
      .type("T", kChange == Change::replace ? kAnyType : kNumeric)
      .trait(Trait::stateful)
      .trait(Trait::no_derivative)
      .shape(assigned_shape);
}

constexpr OpDef kAssignVariable = assign_op<Change::replace>("AssignVariableOp");
constexpr OpDef kAssignAddVariable = assign_op<Change::add>("AssignAddVariableOp");
constexpr OpDef kAssignSubVariable = assign_op<Change::subtract>("AssignSubVariableOp");
constexpr OpDef kAssign = assign_ref_op<Change::replace>("Assign");
constexpr OpDef kAssignAdd = assign_ref_op<Change::add>("AssignAdd");
constexpr OpDef kAssignSub = assign_ref_op<Change::subtract>("AssignSub");

Tensor assign_with(const OpDef& op, const OpDef& ref_op, const Tensor& handle, const Tensor& reference,
                   const Operand& operand) {
  const Tensor value = operand.tensor(handle.dtype());
  if (reference.defined()) return execute(ref_op, {reference, value});
  std::optional<ModeScope> graph_of_value;
  if (this_context.tracer == nullptr && value.is_symbolic()) graph_of_value.emplace(symbol_of(value)->graph);
  execute_all(op, {handle, value});
  const HiddenScope not_an_access;
  Tensor after = execute(kReadVariable, {handle});
  if (!after.is_symbolic()) return after;
  symbol_of(after)->graph->order_after_last_effect(after);
  return stop_gradient(after);  // `gradients` sees the nodes that tapes do not.
}

Tensor initial_tensor(const Operand& initial_value, const std::string& name) {
  Tensor value = initial_value.tensor();
  if (const Symbol* symbol = symbol_of(value)) value = symbol->graph->evaluate(value);
  if (const ReplicaHooks* replicas = replica_hooks()) return replicas->share_initial_value(name, value);
  // The owner of a borrowed buffer is free to change it once the tensor is gone, and a lineage would keep other
  // variables alive.
  if (!storage_of(value).owns_data || impl(value).has_lineage)
    value = copy_tensor(value.dtype(), value.shape(), impl(value).data);
  return value;
}

Tensor make_handle(const Tensor& value, const VariableOptions& options) {
  Tensor handle = bare_tensor(value.dtype(), value.shape(), std::make_unique<VariableState>(value, options));
  impl(handle).role = Role::variable;
  impl(handle).data = static_cast<VariableState*>(impl(handle).payload.get());
  return handle;
}

ConstructionPointer log_variable(const Variable& variable) {
  // These show whether it was a module's constructor that moved it to where it is, or copied it and destroyed it.
  constexpr detail::StacksToKeep kInConstructor{.of_destruction = true, .of_moves = 8};
  const detail::StacksToKeep stacks = ConstructionWatch::is_any_on() ? kInConstructor : detail::StacksToKeep();
  return log_construction({.address = &variable,
                           .variable_object = detail::Follower(variable, stacks),
                           .holders = detail::AnchorAccess::holders(variable),
                           .variable_id = variable.id(),
                           .variable_name = variable.name()});
}

}  // namespace

OpList variable_ops() {
  static constexpr const OpDef* kOps[] = {&kReadVariable, &kAssignVariable, &kAssignAddVariable, &kAssignSubVariable,
                                          &kAssign,       &kAssignAdd,      &kAssignSub};
  return kOps;
}

VariableWrite::VariableWrite(VariableState& state) : lock_(state.mutex_) {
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
  const TensorImpl& head = impl(tensor);
  if (head.role == Role::reference) return VariableAccess::make(symbol_of(tensor)->known, tensor);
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
  if (trainable && !is_differentiable(dtype()))
    fail("set_trainable: the variable {} is {}, not floating", name(), dtype());
  VariableState& state = state_of(VariableAccess::handle(*this));
  guard_setter("set_trainable", [handle = handle_, trainable] {
    return state_of(handle).trainable == trainable && state_of(handle).frozen == !trainable;
  });
  state.trainable = trainable;
  state.frozen = !trainable;
}

Tensor Variable::value() const {
  return reference_.defined() ? reference_ : execute(kReadVariable, {VariableAccess::handle(*this)});
}

Tensor Variable::assign(Operand value) const {
  return assign_with(kAssignVariable, kAssign, VariableAccess::handle(*this), reference_, value);
}

Tensor Variable::assign_add(Operand delta) const {
  return assign_with(kAssignAddVariable, kAssignAdd, VariableAccess::handle(*this), reference_, delta);
}

Tensor Variable::assign_sub(Operand delta) const {
  return assign_with(kAssignSubVariable, kAssignSub, VariableAccess::handle(*this), reference_, delta);
}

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
