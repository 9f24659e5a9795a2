// Gathering and scattering the slices that tuples of indices name, and summing by segment.
#include "lib/ops/array/picking.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"

namespace tapeflow {
namespace {

using kernels::Skip;

// The values of the attribute "bad_indices_policy" that the functions here pass. By default a bad index throws.
constexpr const char* kDefaultPolicy = "";
constexpr const char* kIgnoreBadIndices = "IGNORE";

/// The shape of the slices of `table` that an input of indices names. Indices of shape [n..., depth] hold tuples of
/// `depth` positions, and give the shape [n..., the axes of `table` after the first `depth`].
Shape slices_shape(const OpCall& call, int input, const Shape& table) {
  const Shape& indices = call.shape(input);
  if (indices.rank() == 0) fail("the indices are a scalar, but need a last axis that holds positions");
  const int64_t depth = indices.dim(-1);
  if (depth == kUnknown) fail("the last extent of the indices {} must be known while the graph is built", indices);
  if (depth > table.rank()) fail("indices of shape {} name {} axes, which is too many for {}", indices, depth, table);
  return joined({sub_shape(indices, 0, indices.rank() - 1), sub_shape(table, static_cast<int>(depth))});
}

/// The shape rule of a scatter into `table`. In every scatter op, the updates are the input after the indices.
Shape updated_shape(const OpCall& call, int indices, const Shape& table) {
  const Shape wanted = slices_shape(call, indices, table);
  const Shape& updates = call.shape(indices + 1);
  if (!wanted.is_compatible_with(updates)) {
    fail("indices of shape {} into {} need updates of shape {}, not {}", call.shape(indices), table, wanted, updates);
  }
  return table;
}

Picking picking_of(const OpCall& call, int input, const Shape& table) {
  const Shape& indices = call.shape(input);
  const Skip skip = call.attr<std::string>("bad_indices_policy") == kIgnoreBadIndices ? Skip::all : Skip::none;
  const int64_t count = sub_shape(indices, 0, indices.rank() - 1).num_elements();
  return pick_slices(call, input, count, table, static_cast<int>(indices[-1]), skip);
}

/// Adds the output and the attributes that all the ops with tuples of indices have.
constexpr OpDef tuple_op(const OpDef& op, std::string_view type = "T") {
  return op.output("output", type)
      .type(type, kAnyType)
      .type("Tindices", kIndex)
      .attr("bad_indices_policy", kDefaultPolicy)
      .one_of("|DEFAULT|ERROR|IGNORE");
}

// GatherNd and ScatterNd are each other's gradient, so this rule is defined after kScatterNd.
Tensor scatter_upstream(const Backward& b);

constexpr OpDef kGatherNd =
    tuple_op(OpDef("GatherNd").input("params", "Tparams").input("indices", "Tindices"), "Tparams")
        .trait(Trait::selects)
        .shape([](const OpCall& call) { return slices_shape(call, 1, call.shape(0)); })
        .kernel([](const OpCall& call) { return gather_kernel(picking_of(call, 1, call.shape(0))); })
        .gradient(0, kNothing, scatter_upstream);

/// The gradient of a scatter's updates. `kIndices` is the position of the indices among the scatter's inputs.
template <int kIndices>
Tensor gather_upstream(const Backward& b) {
  return execute(kGatherNd, {b.upstream(), b.input(kIndices)}, b.attrs());
}

Kernel scatter_nd_kernel(const OpCall& call) {
  return scatter_add_kernel(call, picking_of(call, 0, call.output_shape()), /*updates=*/1);
}

constexpr OpDef kScatterNd =
    tuple_op(OpDef("ScatterNd").input("indices", "Tindices").input("updates", "T").input("shape", "Tindices"))
        .shape([](const OpCall& call) { return updated_shape(call, 0, shape_input(call, 2)); })
        .kernel(scatter_nd_kernel)
        .gradient(1, kNothing, gather_upstream<0>);

Tensor scatter_upstream(const Backward& b) {
  return execute(kScatterNd, {widen_indices(b.input(1)), b.upstream(), b.input_dims(0)}, b.attrs());
}

constexpr OpDef tensor_scatter_op(std::string_view name) {
  return tuple_op(OpDef(name).input("tensor", "T").input("indices", "Tindices").input("updates", "T"))
      .shape([](const OpCall& call) { return updated_shape(call, 1, call.shape(0)); });
}

Kernel tensor_scatter_add_kernel(const OpCall& call) {
  return scatter_add_kernel(call, picking_of(call, 1, call.shape(0)), /*updates=*/2, /*base=*/0);
}

constexpr OpDef kTensorScatterAdd = tensor_scatter_op("TensorScatterAdd")
                                        .kernel(tensor_scatter_add_kernel)
                                        .gradient(0, kNothing, [](const Backward& b) { return b.upstream(); })
                                        .gradient(2, kNothing, gather_upstream<1>);

Kernel scatter_update_kernel(const OpCall& call) {
  return [picking = picking_of(call, 1, call.shape(0))](Buffers buffers) {
    const RowNumbers rows(picking.addressing, buffers);
    const kernels::Picks& picks = picking.picks;
    kernels::copy_bytes(buffers.in<void>(0), buffers.out<void>(), picks.table_size() * picks.item_bytes);
    kernels::put_rows(picks, rows.data(), buffers.in<void>(2), buffers.out<void>());
  };
}

// The upstream gradient, with zeros at the places that were overwritten.
Tensor gradient_of_overwritten(const Backward& b) {
  return execute(b.op(), {b.upstream(), b.input(1), zeros(b.input_dims(2), b.input_dtype(2))}, b.attrs());
}

// If an index repeats, only the last update reaches the output, and the others have a gradient of zero. To find out
// which those are, this scatters each update's number, and then checks which numbers can be gathered back.
Tensor gradient_of_updates(const Backward& b) {
  const Tensor& indices = b.input(1);
  const Tensor gathered = gather_upstream<1>(b);
  const Tensor numbers = reshape(range(size(gathered, int64)), b.input_dims(2));
  const Tensor scattered = execute(b.op(), {zeros(b.input_dims(0), int64), indices, numbers}, b.attrs());
  const Tensor reaches_output = equal(execute(kGatherNd, {scattered, indices}, b.attrs()), numbers);
  return where(reaches_output, gathered, 0);
}

constexpr OpDef kTensorScatterUpdate = tensor_scatter_op("TensorScatterUpdate")
                                           .kernel(scatter_update_kernel)
                                           .gradient(0, kNothing, gradient_of_overwritten)
                                           .gradient(2, kNothing, gradient_of_updates);

Shape segment_sum_shape(const OpCall& call) {
  const Shape& data = call.shape(0);
  const Shape& ids = call.shape(1);
  if (!sub_shape(data, 0, ids.rank()).is_compatible_with(ids)) {
    fail("the shape {} of the segment ids must be the start of the data's shape {}", ids, data);
  }
  const auto segments = int_input(call, 2, "num_segments");
  if (segments && *segments < 0) fail("num_segments is {}, but cannot be negative", *segments);
  return joined({{segments.value_or(kUnknown)}, sub_shape(data, ids.rank())});
}

Kernel segment_sum_kernel(const OpCall& call) {
  const int64_t count = call.shape(1).num_elements();
  const Picking segments = pick_slices(call, /*indices=*/1, count, call.output_shape(), /*depth=*/1, Skip::negative);
  return scatter_add_kernel(call, segments, /*updates=*/0);
}

// Each slice of the data gets the upstream gradient of its segment, or zeros if its id is negative.
Tensor segment_sum_gradient(const Backward& b) {
  return execute(kGatherNd, {b.upstream(), expand_dims(b.input(1), -1)}, {kIgnoreBadIndices});
}

constexpr OpDef kUnsortedSegmentSum = OpDef("UnsortedSegmentSum")
                                          .input("data", "T")
                                          .input("segment_ids", "Tindices")
                                          .input("num_segments", "Tnumsegments")
                                          .output("output", "T")
                                          .type("T", kNumeric)
                                          .type("Tindices", kIndex)
                                          .type("Tnumsegments", kIndex, int32)
                                          .shape(segment_sum_shape)
                                          .kernel(segment_sum_kernel)
                                          .gradient(0, kNothing, segment_sum_gradient);

}  // namespace

OpList scatter_ops() {
  static constexpr const OpDef* kOps[] = {&kGatherNd, &kScatterNd, &kTensorScatterAdd, &kTensorScatterUpdate,
                                          &kUnsortedSegmentSum};
  return kOps;
}

Tensor gather_nd(const Tensor& params, const Tensor& indices) {
  return execute(kGatherNd, {params, indices}, {kDefaultPolicy});
}

Tensor scatter_nd(const Tensor& indices, const Tensor& updates, const IntList& shape) {
  return execute(kScatterNd, {widen_indices(indices), updates, widen_indices(shape.tensor())}, {kDefaultPolicy});
}

Tensor tensor_scatter_nd_update(const Tensor& tensor, const Tensor& indices, const Tensor& updates) {
  return execute(kTensorScatterUpdate, {tensor, indices, updates}, {kDefaultPolicy});
}

Tensor tensor_scatter_nd_add(const Tensor& tensor, const Tensor& indices, const Tensor& updates) {
  return execute(kTensorScatterAdd, {tensor, indices, updates}, {kDefaultPolicy});
}

Tensor unsorted_segment_sum(const Tensor& data, const Tensor& segment_ids, const Operand& num_segments) {
  return execute(kUnsortedSegmentSum, {data, segment_ids, num_segments.tensor(int64)});
}

}  // namespace tapeflow
