#include "lib/ops/state/variable_ops.hpp"

#include <cstring>

#include "kernels/elementwise/elementwise.hpp"
#include "lib/core/loops.hpp"
#include "lib/ops/state/ref_variable_ops.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/scalars/scalar_call.hpp"

namespace tapeflow {
namespace {

void read_variable(const Evaluation& e) { e.outputs[0] = state_of(*e.inputs[0]).snapshot(); }

template <Assignment kAssignment>
void assign_form(ScalarCall& call) {
  const Elements variable = call.input(0).flat();
  call.for_each(variable.shape(), [&](const Indices& at) {
    const Scalar value = call.input(1).flat()(at);
    if constexpr (kAssignment == Assignment::replace) {
      variable.set(at, value);
    } else if constexpr (kAssignment == Assignment::add) {
      variable.set(at, variable(at) + value);
    } else {
      variable.set(at, variable(at) - value);
    }
  });
}

template <Assignment kAssignment>
constexpr OpDef assign_op(std::string_view name) {
  return OpDef(name)
      .input("resource", "dtype", ArgRole::variable)
      .input("value", "dtype")
      .type("dtype", dtypes_for(kAssignment))
      .trait(Trait::stateful)
      .trait(Trait::no_derivative)
      .shapes([](const OpCall& call) {
        assigned_shape(call);  // Only for its check, since there is no output.
        return Shapes();
      })
      .scalar_form(assign_form<kAssignment>)
      .kernel([](const OpCall& call) -> Kernel {
        return [dtype = call.dtype(0), size = call.shape(0).num_elements()](Buffers buffers) {
          const VariableWrite target(buffers, 0);
          apply_assignment(kAssignment, target, buffers.in<void>(1), dtype, size);
        };
      });
}

}  // namespace

constexpr OpDef kReadVariable = evaluated_by(read_variable, OpDef("ReadVariableOp"))
                                    .input("resource", "dtype", ArgRole::variable)
                                    .output("value", "dtype")
                                    .type("dtype", kAnyType)
                                    .trait(Trait::stateful)
                                    .trait(Trait::read_only)
                                    .trait(Trait::passes_gradient)
                                    .shape(like_first_input);

constexpr OpDef kAssignVariable = assign_op<Assignment::replace>("AssignVariableOp");
constexpr OpDef kAssignAddVariable = assign_op<Assignment::add>("AssignAddVariableOp");
constexpr OpDef kAssignSubVariable = assign_op<Assignment::subtract>("AssignSubVariableOp");

OpList variable_ops() {
  static constexpr const OpDef* kOps[] = {&kReadVariable, &kAssignVariable, &kAssignAddVariable, &kAssignSubVariable,
                                          &kAssignRef,    &kAssignAddRef,   &kAssignSubRef,      &kAssignSlice};
  return kOps;
}

Shape assigned_shape(const OpCall& call) {
  return merge_shapes(call.shape(0), call.shape(1), "the shapes of the variable and of the value");
}

void apply_assignment(Assignment assignment, const VariableWrite& target, const void* value, DType dtype,
                      int64_t size) {
  if (size == 0) return;
  void* storage = target.data<void>();
  if (assignment == Assignment::replace) {
    std::memcpy(storage, value, size * size_of(dtype));
    return;
  }

  const kernels::Loops& loops = assignment == Assignment::add ? kernels::add() : kernels::subtract();
  const kernels::Loop loop = loop_for(loops, dtype);
  const kernels::LoopInput operands[] = {{.data = storage, .row_stride = 0, .repeated = false},
                                         {.data = value, .row_stride = 0, .repeated = false}};
  loop(operands, storage, /*out_stride=*/0, /*rows=*/1, /*columns=*/size);
}

}  // namespace tapeflow
