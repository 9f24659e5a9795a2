// Ops that read a tensor's shape, and ops that give its values another shape without copying them.
#include <algorithm>
#include <utility>

#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

/// A kernel whose output is `numbers`, which are known from the input's shape alone. The signatures limit the output to
/// int32 and int64.
Kernel write_numbers(const OpCall& call, const Shape& numbers) {
  if (call.output_dtype() == int64) {
    return [=](Buffers buffers) { std::copy(numbers.begin(), numbers.end(), buffers.out<int64_t>()); };
  }
  if (!std::ranges::all_of(numbers, [](int64_t number) { return std::in_range<int32_t>(number); })) {
    fail("the result for shape {} does not fit in int32; ask for int64", call.shape(0));
  }
  return [=](Buffers buffers) { std::copy(numbers.begin(), numbers.end(), buffers.out<int32_t>()); };
}

constexpr OpDef measuring_op(std::string_view name) {
  return OpDef(name).input("input", "T").type("T", kAnyType).trait(Trait::shape_only).trait(Trait::no_derivative);
}

Shape scalar_shape(const OpCall& /*call*/) { return {}; }

constexpr OpDef kShape = measuring_op("Shape")
                             .output("output", "out_type")
                             .type("out_type", kIndex, int32)
                             .shape([](const OpCall& call) { return Shape{call.shape(0).rank()}; })
                             .kernel([](const OpCall& call) { return write_numbers(call, call.shape(0)); });

constexpr OpDef kSize =
    measuring_op("Size")
        .output("output", "out_type")
        .type("out_type", kIndex, int32)
        .shape(scalar_shape)
        .kernel([](const OpCall& call) { return write_numbers(call, {call.shape(0).num_elements()}); });

Kernel rank_kernel(const OpCall& call) { return write_numbers(call, {call.shape(0).rank()}); }

constexpr OpDef kRank = measuring_op("Rank").output("output", int32).shape(scalar_shape).kernel(rank_kernel);

Tensor reshape_back(const Backward& b) { return reshape(b.upstream(), b.input_dims(0)); }

Shape reshape_shape(const OpCall& call) {
  require_rank(call, 1, 1, "the new shape");
  const auto dims = call.ints(1);
  if (!dims) return shape_input(call, 1);
  const Shape& input = call.shape(0);
  const auto refuse = [&](std::string_view why) {
    fail("cannot reshape {} to {}: {}", input, list_to_string(*dims), why);
  };

  Shape result(*dims);
  const auto extents_to_infer = std::count(dims->begin(), dims->end(), -1);
  if (extents_to_infer > 1) refuse("only one extent may be -1");
  if (!input.is_fully_defined()) return result;

  if (extents_to_infer == 1) {
    const int64_t inferred_axis = std::find(dims->begin(), dims->end(), -1) - dims->begin();
    result.set(inferred_axis, 1);
    const int64_t product_of_others = result.num_elements();
    if (product_of_others == 0) refuse("beside an extent of 0, the -1 could be anything");
    result.set(inferred_axis, input.num_elements() / product_of_others);
  }
  if (result.num_elements() != input.num_elements()) refuse(fmt::format("it has {} elements", input.num_elements()));
  return result;
}

/// The new shape of one example. A -1 in it is worked out if the batch may be empty, where it could be anything.
Tensor new_example_dims(const BatchedCall& call) {
  const Tensor& dims = call.input(1);
  const Shape known = call.example_output_shape();
  if (known.is_fully_defined()) return IntList(known).tensor();
  const Tensor& batch_size = call.batch_size();
  if (!batch_size.is_symbolic() && batch_size.item<int64_t>() > 0) return dims;
  const Tensor stand_in = zeros(dims_between(call.input(0), 1), boolean);
  return dims_of(reshape(stand_in, dims));
}

Tensors batch_reshape(const BatchedCall& call) {
  return run_on(call, {call.input(0), dims_after(call.batch_size(), new_example_dims(call))});
}

constexpr OpDef kReshape = OpDef("Reshape")
                               .input("tensor", "T")
                               .input("shape", "Tshape")
                               .output("output", "T")
                               .type("T", kAnyType)
                               .type("Tshape", kIndex, int32)
                               .trait(Trait::aliases_input)
                               .shape(reshape_shape)
                               .batching(batch_reshape)
                               .gradient(0, kNothing, reshape_back);

Shape expand_dims_shape(const OpCall& call) {
  std::vector<int64_t> dims = call.shape(0).to_vector();
  const auto axis = int_input(call, 1, "the axis");
  if (!axis) return std::vector<int64_t>(dims.size() + 1, Shape::kUnknown);
  dims.insert(dims.begin() + normalize_axis(*axis, call.shape(0).rank() + 1), 1);
  return dims;
}

Tensors batch_expand_dims(const BatchedCall& call) {
  return run_on(call, {call.input(0), axes_in_batch(call.input(1), call.example_output_shape().rank())});
}

constexpr OpDef kExpandDims = OpDef("ExpandDims")
                                  .input("input", "T")
                                  .input("dim", "Tdim")
                                  .output("output", "T")
                                  .type("T", kAnyType)
                                  .type("Tdim", kIndex, int32)
                                  .trait(Trait::aliases_input)
                                  .shape(expand_dims_shape)
                                  .batching(batch_expand_dims)
                                  .gradient(0, kNothing, reshape_back);

Tensors batch_ensure_shape(const BatchedCall& call) {
  return {ensure_shape(call.input(0), joined({{kUnknown}, call.attr<Shape>("shape")}))};
}

constexpr OpDef kEnsureShape =
    OpDef("EnsureShape")
        .input("input", "T")
        .output("output", "T")
        .attr("shape", AttrKind::shape)
        .type("T", kAnyType)
        .trait(Trait::aliases_input)
        .trait(Trait::passes_gradient)
        .batching(batch_ensure_shape)
        .shape([](const OpCall& call) {
          return merge_shapes(call.shape(0), call.attr<Shape>("shape"), "the tensor's shape and the expected one");
        });

}  // namespace

constinit const OpDef& patterns::reshape = kReshape;
constinit const OpDef& patterns::expand_dims = kExpandDims;

OpList shape_ops() {
  static constexpr const OpDef* kOps[] = {&kShape, &kSize, &kRank, &kReshape, &kExpandDims, &kEnsureShape};
  return kOps;
}

Tensor shape(const Tensor& x, DType out_type) { return execute(kShape, {x}, {out_type}); }
Tensor size(const Tensor& x, DType out_type) { return execute(kSize, {x}, {out_type}); }
Tensor rank(const Tensor& x) { return execute(kRank, {x}); }
Tensor reshape(const Tensor& x, const IntList& shape) { return execute(kReshape, {x, shape.tensor()}); }
Tensor ensure_shape(const Tensor& x, const Shape& shape) { return execute(kEnsureShape, {x}, {shape}); }

Tensor expand_dims(const Tensor& x, int64_t axis) { return execute(kExpandDims, {x, scalar(axis, int64)}); }

}  // namespace tapeflow
