// Broadcasting as an op, and the sum that undoes it. Each is the other's gradient.
#include "lib/ops/array/broadcast.hpp"

#include "kernels/elementwise/broadcast.hpp"
#include "kernels/reduce/reduce.hpp"
#include "lib/core/loops.hpp"
#include "lib/ops/reduce/reduction_forms.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/ops/support/slicing.hpp"
#include "lib/scalars/scalar_call.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

Kernel broadcast_to_kernel(const OpCall& call) {
  const std::span<const int64_t> input_dims[] = {call.shape(0).dims()};
  const kernels::Broadcast plan = kernels::plan_broadcast(call.output_shape().dims(), input_dims);
  const kernels::Loop copy = loop_for(conversion_to(call.dtype(0)), call.dtype(0));
  return [=, item_bytes = static_cast<int>(size_of(call.dtype(0)))](Buffers buffers) {
    const void* input = buffers.in<void>(0);
    kernels::run_broadcast(plan, copy, /*cost=*/1, &input, &item_bytes, buffers.out<void>(), item_bytes);
  };
}

void broadcast_to_form(ScalarCall& call) {
  call.for_each(call.output_shape(), [&](const Indices& at) { call.output().set(at, call.input(0)(at)); });
}

/// A bit for each axis that broadcasting would add in front, or would stretch from an extent of 1.
uint32_t summed_axes(const OpCall& call) {
  const Shape& wide = call.shape(0);
  const Shape& narrow = call.output_shape();
  const int added_axes = wide.rank() - narrow.rank();
  uint32_t axes = 0;
  for (int axis = 0; axis < wide.rank(); ++axis) {
    if (axis < added_axes || narrow[axis - added_axes] != wide[axis]) axes |= 1U << axis;
  }
  return axes;
}

Kernel sum_to_shape_kernel(const OpCall& call) {
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [plan = kernels::plan_reduction(call.shape(0).dims(), summed_axes(call))](Buffers buffers) {
      kernels::reduce(kernels::Reducer::sum, plan, buffers.in<T>(0), buffers.out<T>());
    };
  });
}

Tensors batch_broadcast_to(const BatchedCall& call) {
  const Tensor aligned = aligned_input(call, 0, call.example_output_shape().rank());
  return run_on(call, {aligned, dims_after(call.batch_size(), call.input(1))});
}

// The axes that an example loses come after the batch, so they are summed to an extent of 1 and then dropped.
Tensors batch_sum_to_shape(const BatchedCall& call) {
  const int lost_axes = call.example_shape(0).rank() - call.example_output_shape().rank();
  Tensor dims = call.input(1);
  for (int axis = 0; axis < lost_axes; ++axis) dims = entries_after(1, dims);
  const Tensor sums = sum_to_shape(call.input(0), dims_after(call.batch_size(), dims));
  return {lost_axes == 0 ? sums : squeeze(sums, axes_between(1, 1 + lost_axes))};
}

Slicings slice_sum_to_shape(const OpCall& call) {
  const Shape& wide = call.shape(0);
  Slicings slicings;
  for (int axis = 0; axis < wide.rank(); ++axis) {
    const int kept_as = axis_before_broadcast(call.output_shape(), wide.rank(), axis);
    slicings.ways.push_back({.inputs = {axis, Slicing::kOutputShape},
                             .outputs = {kept_as == Slicing::kWhole ? Slicing::kSummed : kept_as}});
  }
  return slicings;
}

constexpr OpDef to_shape_op(std::string_view name, DTypes types) {
  return OpDef(name)
      .input("input", "T")
      .input("shape", "Tidx")
      .output("output", "T")
      .type("T", types)
      .type("Tidx", kIndex, int32)
      .trait(Trait::aliases_input);
}

constexpr OpDef kBroadcastTo =
    to_shape_op("BroadcastTo", kAnyType)
        .shape([](const OpCall& call) {
          const Shape wide = shape_input(call, 1);
          require_broadcast(call.shape(0), wide);
          return wide;
        })
        .kernel(broadcast_to_kernel)
        .scalar_form(broadcast_to_form)
        .batching(batch_broadcast_to)
        .slicing([](const OpCall& call) { return with_output_shape_at(1, slice_by_broadcasting(call)); })
        .gradient(0, kNothing, [](const Backward& b) { return sum_to_shape(b.upstream(), b.input_dims(0)); });

constexpr OpDef kSumToShape =
    to_shape_op("SumToShape", kFloating)
        .shape([](const OpCall& call) {
          const Shape narrow = shape_input(call, 1);
          require_broadcast(narrow, call.shape(0));
          return narrow;
        })
        .kernel(sum_to_shape_kernel)
        .scalar_form([](ScalarCall& call) { reduction_form(call, summed_axes(call), sum_of_terms); })
        .batching(batch_sum_to_shape)
        .slicing(slice_sum_to_shape)
        .gradient(0, kNothing, [](const Backward& b) { return broadcast_to(b.upstream(), b.input_dims(0)); });

/// Gives `x`, or throws when it runs unless `x` has the shape `dims`.
///
/// No op compares a tensor with a shape that is itself a tensor: EnsureShape takes an attribute. But two shapes are
/// equal exactly if each broadcasts to the other, so this broadcasts `x` to `dims` and then back to its own shape. If
/// the shapes are equal, both ops share the storage of their input and copy nothing.
Tensor require_shape_by_broadcasting(const Tensor& x, const Tensor& dims) {
  return broadcast_to(broadcast_to(x, dims), dims_of(x));
}

}  // namespace

constinit const OpDef& patterns::broadcast_to = kBroadcastTo;
constinit const OpDef& patterns::sum_to_shape = kSumToShape;

OpList broadcast_ops() {
  static constexpr const OpDef* kOps[] = {&kBroadcastTo, &kSumToShape};
  return kOps;
}

Tensor broadcast_to(const Tensor& x, const IntList& shape) { return execute(kBroadcastTo, {x, shape.tensor()}); }

Tensor require_shape_at_run_time(const Tensor& x, const Tensor& dims) {
  if (x.shape().is_fully_defined() && !dims.is_symbolic()) return x;
  return require_shape_by_broadcasting(x, dims);
}

Tensor sum_to_shape(const Tensor& x, const Tensor& dims) { return execute(kSumToShape, {x, dims}); }

}  // namespace tapeflow
