// Gathering slices along one axis, and the op for its dense gradient. scatter.cpp has `gather_nd`.
#include "lib/ops/array/gather.hpp"

#include "lib/dispatch/tracer.hpp"
#include "lib/ops/array/picking.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/ops/support/slicing.hpp"
#include "lib/scalars/scalar_call.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

// The positions of the inputs of GatherV2 and GatherGrad, after the values at 0. Only GatherGrad has the last.
constexpr int kIndices = 1;
constexpr int kAxis = 2;
constexpr int kParamsShape = 3;

int batch_dims_of(const OpAttributes& call, const Shape& indices) {
  const auto given = call.attr<int64_t>("batch_dims");
  if (given < -indices.rank() || given > indices.rank()) {
    fail("batch_dims {} is out of range for indices of shape {}", given, indices);
  }
  return static_cast<int>(given < 0 ? given + indices.rank() : given);
}

/// From params of [batch..., outer..., axis, inner...] and indices of [batch..., picked...], the result has the shape
/// [batch..., outer..., picked..., inner...].
Shape gathered_shape(const OpCall& call, const Shape& params) {
  const Shape& indices = call.shape(kIndices);
  const int batch_dims = batch_dims_of(call, indices);
  if (batch_dims >= params.rank()) fail("{} has no axis to gather along after {} batch axes", params, batch_dims);
  const Shape batch = merge_shapes(sub_shape(params, 0, batch_dims), sub_shape(indices, 0, batch_dims),
                                   "the batch shapes of params and indices");

  const auto given_axis = int_input(call, kAxis, "the axis");
  if (!given_axis) return unknown_shape(params.rank() - 1 + indices.rank() - batch_dims);
  const int axis = normalize_axis(*given_axis, params.rank());
  if (axis < batch_dims) fail("the axis {} is one of the {} batch axes", *given_axis, batch_dims);

  const Shape outer = sub_shape(params, batch_dims, axis);
  const Shape picked = sub_shape(indices, batch_dims);
  const Shape inner = sub_shape(params, axis + 1);
  return joined({batch, outer, picked, inner});
}

Picking picking_of(const OpCall& call, const Shape& params) {
  const Shape& indices = call.shape(kIndices);
  const int batch_dims = batch_dims_of(call, indices);
  const int axis = normalize_axis(*int_input(call, kAxis, "the axis"), params.rank());
  return {.addressing = {.input = kIndices,
                         .dtype = call.dtype(kIndices),
                         .count = indices.num_elements(),
                         .extents = {params[axis]}},
          .picks = {.batches = sub_shape(params, 0, batch_dims).num_elements(),
                    .outer = sub_shape(params, batch_dims, axis).num_elements(),
                    .table_rows = params[axis],
                    .picked_rows = sub_shape(indices, batch_dims).num_elements(),
                    .width = sub_shape(params, axis + 1).num_elements(),
                    .item_bytes = item_bytes(call)}};
}

constexpr OpDef gathering_op(std::string_view name, std::string_view values, DTypes types) {
  return OpDef(name)
      .input(values, "Tparams")
      .input("indices", "Tindices")
      .input("axis", "Taxis")
      .output("output", "Tparams")
      .attr("batch_dims", 0)
      .type("Tparams", types)
      .type("Tindices", kIndex)
      .type("Taxis", kIndex);
}

Shape gather_grad_shape(const OpCall& call) {
  const Shape params = shape_input(call, kParamsShape);
  // Called only for its check.
  merge_shapes(gathered_shape(call, params), call.shape(0), "the shapes of the gathered slices and of grad");
  return params;
}

Kernel gather_grad_kernel(const OpCall& call) {
  return scatter_add_kernel(call, picking_of(call, call.output_shape()), /*updates=*/0);
}

void gather_grad_form(ScalarCall& call) {
  scatter_add_form(call, picking_of(call, call.output_shape()), /*updates=*/0);
}

/// Runs either op on a batch of tables of the given rank. `inputs` are ready, except for the indices and the axis.
Tensors run_on_batched_params(const BatchedCall& call, Tensors inputs, int params_rank) {
  inputs[kAxis] = axes_in_batch(inputs[kAxis], params_rank);
  const int batch_dims = batch_dims_of(call, call.example_shape(kIndices));
  // Shared indices apply all along the axes that come before the gathered one, which then include the batch.
  if (batch_dims == 0 && !call.is_batched(kIndices)) return execute_all(call.op(), inputs_of(inputs), {0});
  inputs[kIndices] = call.batched_input(kIndices);
  return execute_all(call.op(), inputs_of(inputs), {batch_dims + 1});
}

Tensors batch_gather(const BatchedCall& call) {
  const int params_rank = call.example_shape(0).rank();
  if (call.is_batched(0)) return run_on_batched_params(call, given_inputs(call), params_rank);
  if (known_value(call.input(kAxis)) == nullptr) return call.in_loop();

  // All examples read one table, so the batch becomes the first of the picked axes.
  const int axis = normalize_axis(fixed_ints(call.input(kAxis))[0], params_rank);
  const int batch_dims = batch_dims_of(call, call.example_shape(kIndices));
  const Tensor indices = with_axis_moved(call.input(kIndices), 0, batch_dims);
  const Tensor gathered = gather(call.input(0), indices, {.axis = axis, .batch_dims = batch_dims});
  return {with_axis_moved(gathered, axis, 0)};
}

Tensors batch_gather_grad(const BatchedCall& call) {
  if (!has_room_for_batch(call)) return call.in_loop();
  Tensors inputs = given_inputs(call);
  inputs[0] = call.batched_input(0);
  inputs[kParamsShape] = dims_after(call.batch_size(), inputs[kParamsShape]);
  return run_on_batched_params(call, std::move(inputs), call.example_output_shape().rank());
}

Slicings slice_along_batch_dims(const OpCall& call) {
  Slicings slicings;
  for (int axis = 0; axis < batch_dims_of(call, call.shape(kIndices)); ++axis) {
    slicings.ways.push_back(along_axis(call, axis, {0, kIndices}));
  }
  return slicings;
}

Slicings slice_gather_grad(const OpCall& call) {
  return with_output_shape_at(kParamsShape, slice_along_batch_dims(call));
}

// The two ops are each other's gradient, so this rule is defined after kGather.
Tensor gather_upstream(const Backward& b);

/// Adds each slice of `grad` to zeros of `params_shape`, at the place that it was gathered from.
constexpr OpDef kGatherGrad = gathering_op("GatherGrad", "grad", kFloating)
                                  .input("params_shape", int64)
                                  .shape(gather_grad_shape)
                                  .kernel(gather_grad_kernel)
                                  .scalar_form(gather_grad_form)
                                  .batching(batch_gather_grad)
                                  .slicing(slice_gather_grad)
                                  .gradient(0, kNothing, gather_upstream);

/// The gradient of a gather along axis 0: one row of the upstream gradient for each index.
IndexedSlices sparse_gradient(const Backward& b) {
  const Shape& params = b.input_shape(0);
  const Tensor& indices = b.input(kIndices);
  if (indices.rank() == 1) return {.values = b.upstream(), .indices = indices, .dense_shape = params};
  Shape rows = params;
  rows.set(0, -1);
  return {.values = reshape(b.upstream(), rows), .indices = reshape(indices, -1), .dense_shape = params};
}

void gather_gradient(Backward& b) {
  if (has_sparse_gradient(b)) {
    b.set(0, sparse_gradient(b));
  } else {
    b.set(0, execute(kGatherGrad, {b.upstream(), b.input(kIndices), b.input(kAxis), b.input_dims(0)}, b.attrs()));
  }
}

constexpr OpDef kGather = gathering_op("GatherV2", "params", kAnyType)
                              .trait(Trait::selects)
                              .shape([](const OpCall& call) { return gathered_shape(call, call.shape(0)); })
                              .kernel([](const OpCall& call) { return gather_kernel(picking_of(call, call.shape(0))); })
                              .scalar_form([](ScalarCall& call) { gather_form(call, picking_of(call, call.shape(0))); })
                              .batching(batch_gather)
                              .slicing(slice_along_batch_dims)
                              .gradients(kNothing, gather_gradient);

Tensor gather_upstream(const Backward& b) {
  return execute(kGather, {b.upstream(), b.input(kIndices), b.input(kAxis)}, b.attrs());
}

}  // namespace

constinit const OpDef& patterns::gather = kGather;

bool has_sparse_gradient(const Backward& b) {
  if (&b.op() != &kGather) return false;
  const Shape& params = b.input_shape(0);
  if (batch_dims_of(b, b.input_shape(kIndices)) != 0) return false;
  const int axis = normalize_axis(b.ints(kAxis)[0], params.rank());
  return axis == 0 && params.is_fully_defined() && params.num_elements() > 0;
}

OpList gather_ops() {
  static constexpr const OpDef* kOps[] = {&kGather, &kGatherGrad};
  return kOps;
}

Tensor gather(const Tensor& params, const Tensor& indices, const GatherOptions& options) {
  const int64_t first_after_batch = options.batch_dims < 0 ? options.batch_dims + indices.rank() : options.batch_dims;
  const int64_t axis = options.axis.value_or(first_after_batch);
  return execute(kGather, {params, indices, scalar(axis, int64)}, {options.batch_dims});
}

Tensor gather(const Tensor& params, const Tensor& indices, int64_t axis) {
  return gather(params, indices, {.axis = axis});
}

}  // namespace tapeflow
