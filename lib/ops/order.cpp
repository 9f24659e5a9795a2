// Finding the largest values, and sorting.
#include "tapeflow/order.hpp"

#include "lib/ops/axis.hpp"
#include "lib/ops/op.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

Shape arg_shape(const OpCall& call) {
  const Shape& input = call.shape(0);
  const auto axis = axis_input(call, 1);
  if (!axis) return std::vector<int64_t>(without_axis(input, 0).rank(), Shape::kUnknown);
  if (input.dim(*axis) == 0) fail("axis {} of {} is empty, so it has no largest or smallest value", *axis, input);
  require_room_for_positions(input.dim(*axis), call.attr<DType>("output_type"));
  return without_axis(input, *axis);
}

template <bool kLargest>
Kernel arg_kernel(const OpCall& call) {
  const kernels::AroundAxis shape = around_axis(call.shape(0), *axis_input(call, 1));
  return visit_dtype(call.dtype(0), [&, wide = call.output_dtype() == int64]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      kernels::find_extreme(shape, kLargest, buffers.in<T>(0), {buffers.out<void>(), wide});
    };
  });
}

constexpr OpDef arg_op(std::string_view name) {
  return OpDef(name)
      .input("input", "T")
      .input("dimension", "Tidx")
      .output("output", "output_type")
      .type("T", kAnyType)
      .type("Tidx", kIndex, int32)
      .type("output_type", kIndex, int64)
      .trait(Trait::no_derivative)
      .shape(arg_shape);
}

constexpr OpDef kArgMax = arg_op("ArgMax").kernel(arg_kernel<true>);
constexpr OpDef kArgMin = arg_op("ArgMin").kernel(arg_kernel<false>);

}  // namespace

OpList order_ops() {
  static constexpr const OpDef* kOps[] = {&kArgMax, &kArgMin};
  return kOps;
}

Tensor argmax(const Tensor& x, int64_t axis, const ArgOptions& options) {
  return execute(kArgMax, {x, scalar(axis, int64)}, {options.output_type});
}

Tensor argmin(const Tensor& x, int64_t axis, const ArgOptions& options) {
  return execute(kArgMin, {x, scalar(axis, int64)}, {options.output_type});
}

}  // namespace tapeflow
