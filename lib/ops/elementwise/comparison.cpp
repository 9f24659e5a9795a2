// Comparisons, logic, and choices between elements.
#include "tapeflow/comparison.hpp"

#include <algorithm>

#include "kernels/elementwise/elementwise.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/scalars/scalar_call.hpp"

namespace tapeflow {
namespace {

constexpr OpDef comparison_op(std::string_view name, DTypes types) {
  return OpDef(name).input("x", "T").input("y", "T").output("z", boolean).type("T", types).trait(Trait::no_derivative);
}

constexpr OpDef kLess = elementwise(kernels::less, comparison_op("Less", kNumeric));
constexpr OpDef kLessEqual = elementwise(kernels::less_equal, comparison_op("LessEqual", kNumeric));
constexpr OpDef kGreater = elementwise(kernels::greater, comparison_op("Greater", kNumeric));
constexpr OpDef kGreaterEqual = elementwise(kernels::greater_equal, comparison_op("GreaterEqual", kNumeric));

// If `incompatible_shape_error` is false, tensors whose shapes do not broadcast simply count as unequal, and the result
// is one boolean. This says whether a call is such a case.
bool is_unequal_by_shape(const OpCall& call) {
  if (call.attr<bool>("incompatible_shape_error")) return false;
  const Shape& x = call.shape(0);
  const Shape& y = call.shape(1);
  for (int axis = -std::min(x.rank(), y.rank()); axis < 0; ++axis) {
    if (differ(x.dim(axis), y.dim(axis)) && x.dim(axis) != 1 && y.dim(axis) != 1) return true;
  }
  return false;
}

Shape equality_shape(const OpCall& call) { return is_unequal_by_shape(call) ? Shape() : broadcast_inputs(call); }

Kernel equal_kernel(const OpCall& call) {
  if (is_unequal_by_shape(call)) return [](Buffers buffers) { *buffers.out<bool>() = false; };
  return loop_kernel(call, kernels::equal());
}

Kernel not_equal_kernel(const OpCall& call) {
  if (is_unequal_by_shape(call)) return [](Buffers buffers) { *buffers.out<bool>() = true; };
  return loop_kernel(call, kernels::not_equal());
}

template <Primitive kComparison>
void equality_form(ScalarCall& call) {
  if (is_unequal_by_shape(call)) return call.decline();
  map_elements(call, [](const Scalars& x) { return apply(kComparison, x[0], x[1]); });
}

Tensors batch_equality(const BatchedCall& call) {
  const int rank = std::max(call.example_shape(0).rank(), call.example_shape(1).rank());
  const Tensor result = run_on(call, {aligned_input(call, 0, rank), aligned_input(call, 1, rank)})[0];
  // Shapes that do not broadcast give one boolean, which holds for every example.
  return {result.rank() > 0 ? result : broadcast_to(result, dims_after(call.batch_size(), IntList().tensor()))};
}

constexpr OpDef equality_op(std::string_view name) {
  return comparison_op(name, kAnyType)
      .attr("incompatible_shape_error", true)
      .shape(equality_shape)
      .batching(batch_equality);
}

constexpr OpDef kEqual = equality_op("Equal").kernel(equal_kernel).scalar_form(equality_form<Primitive::equal>);
constexpr OpDef kNotEqual =
    equality_op("NotEqual").kernel(not_equal_kernel).scalar_form(equality_form<Primitive::not_equal>);

constexpr OpDef predicate_op(std::string_view name, LoopsGetter loops) {
  return elementwise(loops, OpDef(name).input("x", "T").output("y", boolean).type("T", kFloating))
      .trait(Trait::no_derivative);
}

constexpr OpDef kIsNan = predicate_op("IsNan", kernels::is_nan);
constexpr OpDef kIsInf = predicate_op("IsInf", kernels::is_inf);
constexpr OpDef kIsFinite = predicate_op("IsFinite", kernels::is_finite);

constexpr OpDef logical_op(std::string_view name, LoopsGetter loops) {
  return elementwise(loops, OpDef(name).input("x", boolean)).trait(Trait::no_derivative);
}

constexpr OpDef kLogicalAnd = logical_op("LogicalAnd", kernels::logical_and).input("y", boolean).output("z", boolean);
constexpr OpDef kLogicalOr = logical_op("LogicalOr", kernels::logical_or).input("y", boolean).output("z", boolean);
constexpr OpDef kLogicalNot = logical_op("LogicalNot", kernels::logical_not).output("y", boolean);

constexpr OpDef kSelect =
    elementwise(kernels::select, OpDef("SelectV2"))
        .input("condition", boolean)
        .input("t", "T")
        .input("e", "T")
        .output("output", "T")
        .type("T", kAnyType)
        .gradient(1, kNothing, [](const Backward& b) { return where(b.input(0), b.take_upstream(), 0); })
        .gradient(2, kNothing, [](const Backward& b) { return where(b.input(0), 0, b.take_upstream()); });

// In a tie, the first input of Maximum and Minimum gets the whole gradient.
constexpr OpDef kMaximum =
    binary_op("Maximum", kNumeric, kernels::maximum)
        .gradient(0, kInputs, [](const Backward& b) { return where(b.input(0) >= b.input(1), b.take_upstream(), 0); })
        .gradient(1, kInputs, [](const Backward& b) { return where(b.input(0) >= b.input(1), 0, b.take_upstream()); });

constexpr OpDef kMinimum =
    binary_op("Minimum", kNumeric, kernels::minimum)
        .gradient(0, kInputs, [](const Backward& b) { return where(b.input(0) <= b.input(1), b.take_upstream(), 0); })
        .gradient(1, kInputs, [](const Backward& b) { return where(b.input(0) <= b.input(1), 0, b.take_upstream()); });

Shape clip_shape(const OpCall& call) {
  const Shape shape = broadcast_inputs(call);
  if (!shape.is_compatible_with(call.shape(0))) {
    fail("the bounds {} and {} must broadcast to the tensor's shape {}", call.shape(1), call.shape(2), call.shape(0));
  }
  return shape;
}

void clip_form(ScalarCall& call) {
  map_elements(call, [](const Scalars& x) { return maximum(minimum(x[0], x[2]), x[1]); });
}

// Which elements were raised to the lower bound, and which lowered to the upper one. The lower bound is applied last,
// so it wins where the bounds cross.
Tensor raised(const Backward& b) { return minimum(b.input(0), b.input(2)) < b.input(1); }
Tensor lowered(const Backward& b) { return b.input(0) > b.input(2); }

constexpr OpDef kClipByValue =
    elementwise(kernels::clip, OpDef("ClipByValue"))
        .input("t", "T")
        .input("clip_value_min", "T")
        .input("clip_value_max", "T")
        .output("output", "T")
        .type("T", kNumeric)
        .shape(clip_shape)
        .scalar_form(clip_form)
        .batching(batch_by_broadcasting_to_first)
        .gradient(0, kInputs, [](const Backward& b) { return where(raised(b) | lowered(b), 0, b.take_upstream()); })
        .gradient(1, kInputs, [](const Backward& b) { return where(raised(b), b.take_upstream(), 0); })
        .gradient(2, kInputs, [](const Backward& b) { return where(lowered(b) & ~raised(b), b.take_upstream(), 0); });

}  // namespace

constinit const OpDef& patterns::select = kSelect;
constinit const OpDef& patterns::clip_by_value = kClipByValue;

OpList comparison_ops() {
  static constexpr const OpDef* kOps[] = {&kLess,   &kLessEqual, &kGreater,  &kGreaterEqual, &kEqual,     &kNotEqual,
                                          &kIsNan,  &kIsInf,     &kIsFinite, &kLogicalAnd,   &kLogicalOr, &kLogicalNot,
                                          &kSelect, &kMaximum,   &kMinimum,  &kClipByValue};
  return kOps;
}

Tensor equal(Operand x, Operand y) { return execute_operands(kEqual, {&x, &y}, {/*incompatible_shape_error=*/true}); }

Tensor not_equal(Operand x, Operand y) {
  return execute_operands(kNotEqual, {&x, &y}, {/*incompatible_shape_error=*/true});
}

Tensor less(Operand x, Operand y) { return execute_operands(kLess, {&x, &y}); }
Tensor less_equal(Operand x, Operand y) { return execute_operands(kLessEqual, {&x, &y}); }
Tensor greater(Operand x, Operand y) { return execute_operands(kGreater, {&x, &y}); }
Tensor greater_equal(Operand x, Operand y) { return execute_operands(kGreaterEqual, {&x, &y}); }

Tensor operator==(Operand x, Operand y) { return equal(std::move(x), std::move(y)); }
Tensor operator!=(Operand x, Operand y) { return not_equal(std::move(x), std::move(y)); }
Tensor operator<(Operand x, Operand y) { return less(std::move(x), std::move(y)); }
Tensor operator<=(Operand x, Operand y) { return less_equal(std::move(x), std::move(y)); }
Tensor operator>(Operand x, Operand y) { return greater(std::move(x), std::move(y)); }
Tensor operator>=(Operand x, Operand y) { return greater_equal(std::move(x), std::move(y)); }

Tensor is_nan(const Tensor& x) { return execute(kIsNan, {x}); }
Tensor is_inf(const Tensor& x) { return execute(kIsInf, {x}); }
Tensor is_finite(const Tensor& x) { return execute(kIsFinite, {x}); }

Tensor logical_and(Operand x, Operand y) { return execute_operands(kLogicalAnd, {&x, &y}); }
Tensor logical_or(Operand x, Operand y) { return execute_operands(kLogicalOr, {&x, &y}); }
Tensor logical_not(const Tensor& x) { return execute(kLogicalNot, {x}); }

Tensor operator&(Operand x, Operand y) { return logical_and(std::move(x), std::move(y)); }
Tensor operator|(Operand x, Operand y) { return logical_or(std::move(x), std::move(y)); }
Tensor operator~(const Tensor& x) { return logical_not(x); }

Tensor where(Operand condition, Operand x, Operand y) { return execute_operands(kSelect, {&condition, &x, &y}); }
Tensor maximum(Operand x, Operand y) { return execute_operands(kMaximum, {&x, &y}); }
Tensor minimum(Operand x, Operand y) { return execute_operands(kMinimum, {&x, &y}); }

Tensor clip_by_value(Operand t, Operand clip_value_min, Operand clip_value_max) {
  return execute_operands(kClipByValue, {&t, &clip_value_min, &clip_value_max});
}

}  // namespace tapeflow
