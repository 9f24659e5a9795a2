#include "lib/ops/state/ref_variable_ops.hpp"

#include "lib/dispatch/tracer.hpp"
#include "lib/ops/support/op.hpp"

namespace tapeflow {
namespace {

// When the graph runs, the first input is the variable's concrete handle.
template <Assignment kAssignment>
void assign_and_return_handle(const Evaluation& e) {
  const Tensor& handle = *e.inputs[0];
  const TensorImpl& value = impl(*e.inputs[1]);
  apply_assignment(kAssignment, VariableWrite(state_of(handle)), value.data, value.dtype, value.size);
  e.outputs[0] = handle;
}

template <Assignment kAssignment>
constexpr OpDef assign_ref_op(std::string_view name) {
  return evaluated_by(assign_and_return_handle<kAssignment>, OpDef(name))
      .input("ref", "T", ArgRole::reference)
      .input("value", "T")
      .output("output_ref", "T", ArgRole::reference)
      .type("T", dtypes_for(kAssignment))
      .trait(Trait::stateful)
      .trait(Trait::no_derivative)
      .shape(assigned_shape);
}

}  // namespace

constexpr OpDef kAssignRef = assign_ref_op<Assignment::replace>("Assign");
constexpr OpDef kAssignAddRef = assign_ref_op<Assignment::add>("AssignAdd");
constexpr OpDef kAssignSubRef = assign_ref_op<Assignment::subtract>("AssignSub");

Tensor assign_to_reference(Assignment assignment, const Tensor& reference, const Tensor& value) {
  if (assignment == Assignment::replace) return execute(kAssignRef, {reference, value});
  return execute(assignment == Assignment::add ? kAssignAddRef : kAssignSubRef, {reference, value});
}

Tensor handle_behind_reference(const Tensor& tensor) {
  return is_reference(tensor) ? symbol_of(tensor)->known : Tensor();
}

}  // namespace tapeflow
