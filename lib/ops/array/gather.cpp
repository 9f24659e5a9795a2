// Gathering along one axis.
#include "lib/ops/array/gather.hpp"

#include "lib/ops/array/picking.hpp"
#include "lib/ops/support/patterns.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

// In both ops input 1 holds the indices, and input 2 the axis.

int batch_dims_of(const OpAttributes& call, const Shape& indices) {
  const auto given = call.attr<int64_t>("batch_dims");
  if (given < -indices.rank() || given > indices.rank()) {
    fail("batch_dims {} is out of range for indices of shape {}", given, indices);
  }
  return static_cast<int>(given < 0 ? given + indices.rank() : given);
}

Shape gathered_shape(const OpCall& call, const Shape& params) {
  const Shape& indices = call.shape(1);
  const int batch_dims = batch_dims_of(call, indices);
  if (batch_dims >= params.rank()) fail("{} has no axis to gather along after {} batch axes", params, batch_dims);
  const Shape batch = merge_shapes(sub_shape(params, 0, batch_dims), sub_shape(indices, 0, batch_dims),
                                   "the batch shapes of params and indices");
  const auto given = int_input(call, 2, "the axis");
  if (!given) return unknown_shape(params.rank() - 1 + indices.rank() - batch_dims);
  const int axis = normalize_axis(*given, params.rank());
  if (axis < batch_dims) fail("the axis {} is one of the {} batch axes", *given, batch_dims);
  return joined(
      {batch, sub_shape(params, batch_dims, axis), sub_shape(indices, batch_dims), sub_shape(params, axis + 1)});
}

Picking picking_of(const OpCall& call, const Shape& params) {
  const Shape& indices = call.shape(1);
  const int batch_dims = batch_dims_of(call, indices);
  const int axis = normalize_axis(*int_input(call, 2, "the axis"), params.rank());
  return {{1, call.dtype(1), indices.num_elements(), {params[axis]}},
          {.batches = sub_shape(params, 0, batch_dims).num_elements(),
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

Tensor gather_upstream(const Backward& b);

constexpr OpDef kGatherGrad =
    gathering_op("GatherGrad", "grad", kFloating)
        .input("params_shape", int64)
        .shape([](const OpCall& call) {
          const Shape params = shape_input(call, 3);
          merge_shapes(gathered_shape(call, params), call.shape(0), "the shapes of the gathered slices and of grad");
          return params;
        })
        .kernel([](const OpCall& call) { return scatter_add_kernel(call, picking_of(call, call.output_shape()), 0); })
        .gradient(0, kNothing, gather_upstream);

void gather_gradient(Backward& b) {
  const Shape& params = b.input_shape(0);
  const Tensor& indices = b.input(1);
  if (!has_sparse_gradient(b)) {
    return b.set(0, execute(kGatherGrad, {b.upstream(), indices, b.input(2), b.input_dims(0)}, b.attrs()));
  }
  if (indices.rank() == 1) return b.set(0, IndexedSlices{b.upstream(), indices, params});
  Shape rows = params;
  rows.set(0, -1);
  b.set(0, IndexedSlices{reshape(b.upstream(), rows), reshape(indices, -1), params});
}

constexpr OpDef kGather = gathering_op("GatherV2", "params", kAnyType)
                              .trait(Trait::selects)
                              .shape([](const OpCall& call) { return gathered_shape(call, call.shape(0)); })
                              .kernel([](const OpCall& call) { return gather_kernel(picking_of(call, call.shape(0))); })
                              .gradients(kNothing, gather_gradient);

Tensor gather_upstream(const Backward& b) {
  return execute(kGather, {b.upstream(), b.input(1), b.input(2)}, b.attrs());
}

}  // namespace

constinit const OpDef& patterns::gather = kGather;

bool has_sparse_gradient(const Backward& b) {
  if (&b.op() != &kGather) return false;
  const Shape& params = b.input_shape(0);
  const bool takes_rows = batch_dims_of(b, b.input_shape(1)) == 0 && normalize_axis(b.ints(2)[0], params.rank()) == 0;
  return takes_rows && params.is_fully_defined() && params.num_elements() > 0;
}

OpList gather_ops() {
  static constexpr const OpDef* kOps[] = {&kGather, &kGatherGrad};
  return kOps;
}

Tensor gather(const Tensor& params, const Tensor& indices, const GatherOptions& options) {
  const int64_t after_batch = options.batch_dims < 0 ? options.batch_dims + indices.rank() : options.batch_dims;
  return execute(kGather, {params, indices, scalar(options.axis.value_or(after_batch), int64)}, {options.batch_dims});
}

Tensor gather(const Tensor& params, const Tensor& indices, int64_t axis) {
  return gather(params, indices, {.axis = axis});
}

}  // namespace tapeflow
