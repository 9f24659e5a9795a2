// The op AssignSlice, which writes into a variable in place.
#include "tapeflow/assign_slice.hpp"

#include "lib/ops/state/variable_ops.hpp"
#include "lib/ops/support/extents.hpp"

namespace tapeflow {
namespace {

enum : uint8_t { kVariable, kValue, kStart };

int axis_of_slice(const OpCall& call) {
  return normalize_axis(call.attr<int64_t>("axis"), call.shape(kVariable).rank());
}

// The rule leaves the start's value to the kernel, so that a plan prepares the kernel once for all positions.
Shapes check_assign_slice(const OpCall& call) {
  const Shape& variable = call.shape(kVariable);
  const Shape& value = call.shape(kValue);
  const int axis = axis_of_slice(call);
  Shape any_slice = variable;
  any_slice.set(axis, kUnknown);
  if (!any_slice.is_compatible_with(value)) {
    fail("the value {} must have the shape of the variable {}, except along axis {}", value, variable, axis);
  }
  const Shape& start = call.shape(kStart);
  if (start.rank() > 0 && !start.is_compatible_with({1})) fail("the start must be one number, but has shape {}", start);
  return {};
}

Kernel assign_slice_kernel(const OpCall& call) {
  const Shape variable = call.shape(kVariable);
  const int axis = axis_of_slice(call);
  const int64_t length = call.shape(kValue)[axis];
  const bool is_empty = call.shape(kValue).num_elements() == 0;
  const bool start_is_int32 = call.dtype(kStart) == int32;

  // The copy is prepared for a start of 0, and its destination is moved on each run.
  kernels::StridedLayout slice(variable.dims());
  const auto element_bytes = static_cast<int64_t>(size_of(call.dtype(kVariable)));
  const int64_t bytes_per_position = slice.axes[axis].stride * element_bytes;
  slice.select(axis, 0, length);
  const kernels::StridedCopy copy(slice.packed(), slice, element_bytes);

  return [=](Buffers buffers) {
    const int64_t start = start_is_int32 ? *buffers.in<int32_t>(kStart) : *buffers.in<int64_t>(kStart);
    if (start < 0 || start > variable[axis] - length) {
      fail("axis {} of the variable {} has no slice of length {} that starts at {}", axis, variable, length, start);
    }
    if (is_empty) return;
    const VariableWrite target(buffers, kVariable);
    copy(buffers.in<void>(kValue), target.data<std::byte>() + start * bytes_per_position);
  };
}

}  // namespace

constexpr OpDef kAssignSlice = OpDef("AssignSlice")
                                   .input("resource", "T", ArgRole::variable)
                                   .input("value", "T")
                                   .input("start", "Tstart")
                                   .attr("axis", 0)
                                   .type("T", kAnyType)
                                   .type("Tstart", kIndex)
                                   .trait(Trait::stateful)
                                   .trait(Trait::no_derivative)
                                   .shapes(check_assign_slice)
                                   .kernel(assign_slice_kernel);

Tensor assign_slice(const Variable& variable, const Tensor& value, const Operand& start, int64_t axis) {
  const Tensor position = start.is_literal() ? scalar(start, int64) : start.tensor();
  return run_assignment(kAssignSlice, {VariableAccess::handle(variable), value, position}, {axis});
}

}  // namespace tapeflow
