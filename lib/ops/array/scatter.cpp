// Gathering and scattering the slices that tuples of indices name, and summing by segment.
#include "lib/core/tensor_impl.hpp"
#include "lib/ops/array/picking.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/scalars/scalar_call.hpp"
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

Picking scatter_picking(const OpCall& call, int input, const Shape& table) {
  const Shape& indices = call.shape(input);
  const Skip skip = call.attr<std::string>("bad_indices_policy") == kIgnoreBadIndices ? Skip::all : Skip::none;
  const int64_t count = sub_shape(indices, 0, indices.rank() - 1).num_elements();
  return pick_slices(call, input, count, table, static_cast<int>(indices[-1]), skip);
}

Tensor pad_last_axis(const Tensor& x, int64_t before, int64_t after) {
  std::vector<int64_t> amounts(size_t{2} * (x.rank() - 1));
  amounts.insert(amounts.end(), {before, after});
  return pad(x, copy_tensor(int64, {x.rank(), 2}, amounts.data()));
}

/// Puts each example's number in front of its tuples, so that they index a batch of tables. The other positions are
/// still checked against their own extents, and so never reach another example. `tuples` may lack the batch axis.
Tensor tuples_into_batch(const BatchedCall& call, const Tensor& tuples, int example_rank) {
  const Tensor numbers = with_trailing_axes(range(call.batch_size()), example_rank + 1);
  return pad_last_axis(widen_indices(tuples), 1, 0) + pad_last_axis(numbers, 0, tuples.shape().dim(-1));
}

Tensor tuples_into_batch(const BatchedCall& call, int input) {
  return tuples_into_batch(call, call.input(input), call.example_shape(input).rank());
}

Tensors batch_gather_nd(const BatchedCall& call) {
  if (!call.is_batched(0)) return batch_unchanged(call);
  if (!has_room_for_batch(call)) return call.in_loop();
  return run_on(call, {call.input(0), tuples_into_batch(call, 1)});
}

Tensors batch_scatter_nd(const BatchedCall& call) {
  if (!has_room_for_batch(call)) return call.in_loop();
  const Tensor dims = dims_after(call.batch_size(), call.input(2));
  return run_on(call, {tuples_into_batch(call, 0), call.batched_input(1), dims});
}

Tensors batch_tensor_scatter(const BatchedCall& call) {
  if (!has_room_for_batch(call)) return call.in_loop();
  return run_on(call, {call.batched_input(0), tuples_into_batch(call, 1), call.batched_input(2)});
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
        .kernel([](const OpCall& call) { return gather_kernel(scatter_picking(call, 1, call.shape(0))); })
        .scalar_form([](ScalarCall& call) { gather_form(call, scatter_picking(call, 1, call.shape(0))); })
        .batching(batch_gather_nd)
        .gradient(0, kNothing, scatter_upstream);

/// The gradient of a scatter's updates. `kIndices` is the position of the indices among the scatter's inputs.
template <int kIndices>
Tensor upstream_of_updates(const Backward& b) {
  return execute(kGatherNd, {b.upstream(), b.input(kIndices)}, b.attrs());
}

Kernel scatter_nd_kernel(const OpCall& call) {
  return scatter_add_kernel(call, scatter_picking(call, 0, call.output_shape()), /*updates=*/1);
}

void scatter_nd_form(ScalarCall& call) {
  scatter_add_form(call, scatter_picking(call, 0, call.output_shape()), /*updates=*/1);
}

constexpr OpDef kScatterNd =
    tuple_op(OpDef("ScatterNd").input("indices", "Tindices").input("updates", "T").input("shape", "Tindices"))
        .shape([](const OpCall& call) { return updated_shape(call, 0, shape_input(call, 2)); })
        .kernel(scatter_nd_kernel)
        .scalar_form(scatter_nd_form)
        .batching(batch_scatter_nd)
        .gradient(1, kNothing, upstream_of_updates<0>);

Tensor scatter_upstream(const Backward& b) {
  return execute(kScatterNd, {widen_indices(b.input(1)), b.upstream(), b.input_dims(0)}, b.attrs());
}

constexpr OpDef tensor_scatter_op(std::string_view name) {
  return tuple_op(OpDef(name).input("tensor", "T").input("indices", "Tindices").input("updates", "T"))
      .shape([](const OpCall& call) { return updated_shape(call, 1, call.shape(0)); })
      .batching(batch_tensor_scatter);
}

Kernel tensor_scatter_add_kernel(const OpCall& call) {
  return scatter_add_kernel(call, scatter_picking(call, 1, call.shape(0)), /*updates=*/2, /*base=*/0);
}

void tensor_scatter_add_form(ScalarCall& call) {
  scatter_add_form(call, scatter_picking(call, 1, call.shape(0)), /*updates=*/2, /*base=*/0);
}

constexpr OpDef kTensorScatterAdd = tensor_scatter_op("TensorScatterAdd")
                                        .kernel(tensor_scatter_add_kernel)
                                        .scalar_form(tensor_scatter_add_form)
                                        .gradient(0, kNothing, [](const Backward& b) { return b.upstream(); })
                                        .gradient(2, kNothing, upstream_of_updates<1>);

Kernel scatter_update_kernel(const OpCall& call) {
  return [picking = scatter_picking(call, 1, call.shape(0))](Buffers buffers) {
    const RowNumbers rows(picking.addressing, buffers);
    const kernels::Picks& picks = picking.picks;
    kernels::copy_bytes(buffers.in<void>(0), buffers.out<void>(), picks.table_size() * picks.item_bytes);
    kernels::put_rows(picks, rows.data(), buffers.in<void>(2), buffers.out<void>());
  };
}

void tensor_scatter_update_form(ScalarCall& call) {
  scatter_update_form(call, scatter_picking(call, 1, call.shape(0)), /*updates=*/2);
}

// The upstream gradient, with zeros at the places that were overwritten.
Tensor gradient_of_overwritten(const Backward& b) {
  return execute(b.op(), {b.upstream(), b.input(1), zeros(b.input_dims(2), b.input_dtype(2))}, b.attrs());
}

// If an index repeats, only the last update reaches the output, and the others have a gradient of zero. To find out
// which those are, this scatters each update's number, and then checks which numbers can be gathered back.
Tensor gradient_of_updates(const Backward& b) {
  const Tensor& indices = b.input(1);
  const Tensor gathered = upstream_of_updates<1>(b);
  const Tensor numbers = reshape(range(size(gathered, int64)), b.input_dims(2));
  const Tensor scattered = execute(b.op(), {zeros(b.input_dims(0), int64), indices, numbers}, b.attrs());
  const Tensor reaches_output = equal(execute(kGatherNd, {scattered, indices}, b.attrs()), numbers);
  return where(reaches_output, gathered, 0);
}

constexpr OpDef kTensorScatterUpdate = tensor_scatter_op("TensorScatterUpdate")
                                           .kernel(scatter_update_kernel)
                                           .scalar_form(tensor_scatter_update_form)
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

Picking segments_of(const OpCall& call) {
  const int64_t count = call.shape(1).num_elements();
  return pick_slices(call, /*indices=*/1, count, call.output_shape(), /*depth=*/1, Skip::negative);
}

Kernel segment_sum_kernel(const OpCall& call) { return scatter_add_kernel(call, segments_of(call), /*updates=*/0); }

void segment_sum_form(ScalarCall& call) { scatter_add_form(call, segments_of(call), /*updates=*/0); }

// Each slice of the data gets the upstream gradient of its segment, or zeros if its id is negative.
Tensor segment_sum_gradient(const Backward& b) {
  return execute(kGatherNd, {b.upstream(), expand_dims(b.input(1), -1)}, {kIgnoreBadIndices});
}

// With shared ids, the batch is one more axis of each slice.
Tensor sum_by_shared_ids(const BatchedCall& call) {
  const Tensor& ids = call.input(1);
  const Tensor sums = unsorted_segment_sum(with_axis_moved(call.input(0), 0, ids.rank()), ids, call.input(2));
  return with_axis_moved(sums, 1, 0);
}

// A scatter refuses an id that is too large, as the op does. Where an id is negative, it adds zeros to segment 0.
Tensor sum_by_batched_ids(const BatchedCall& call) {
  const Tensor& data = call.input(0);
  const Tensor& ids = call.input(1);
  const int data_rank = call.example_shape(0).rank();
  const int ids_rank = call.example_shape(1).rank();
  const Tensor tuples = tuples_into_batch(call, expand_dims(maximum(ids, 0), -1), ids_rank + 1);

  // The reshape keeps broadcasting from hiding a mismatch of extents that were unknown when the example was traced.
  const int first_axis = call.is_batched(0) ? 1 : 0;
  const Tensor id_dims = dims_after(call.batch_size(), dims_between(data, first_axis, first_axis + ids_rank));
  const Tensor is_left_out = reshape(ids < 0, id_dims);
  const Tensor updates = where(with_trailing_axes(is_left_out, data_rank + 1), 0, data);

  const Tensor segments = widen_indices(call.input(2));
  const Tensor slice_dims = dims_between(data, first_axis + ids_rank);
  const Tensor example_dims = dims_after(segments.rank() == 0 ? segments : squeeze(segments, 0), slice_dims);
  return scatter_nd(tuples, updates, dims_after(call.batch_size(), example_dims));
}

Tensors batch_segment_sum(const BatchedCall& call) {
  if (!call.is_batched(1)) return {sum_by_shared_ids(call)};
  const bool has_room_for_tuples = call.input(1).rank() < Shape::kMaxRank;
  if (!has_room_for_tuples || !has_room_for_batch(call)) return call.in_loop();
  return {sum_by_batched_ids(call)};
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
                                          .scalar_form(segment_sum_form)
                                          .batching(batch_segment_sum)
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
