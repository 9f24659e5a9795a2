// Ops that drop, reorder, reverse, repeat or pad whole axes.
#include "lib/core/tensor_impl.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/patterns.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

using kernels::StridedLayout;

Shape squeeze_shape(const OpCall& call) {
  const Shape& input = call.shape(0);
  const auto axes = call.attr<std::vector<int64_t>>("squeeze_dims");
  if (axes.empty() && !input.is_fully_defined()) fail("cannot tell which extents of {} are 1; name the axes", input);
  bool named[Shape::kMaxRank] = {};
  for (const int64_t axis : axes) {
    named[normalize_axis(axis, input.rank())] = true;
    if (differ(input.dim(axis), 1)) fail("cannot drop axis {} of {}: its extent is not 1", axis, input);
  }
  Shape result;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (axes.empty() ? input[axis] != 1 : !named[axis]) result.push_back(input.dim(axis));
  }
  return result;
}

constexpr OpDef kSqueeze =
    OpDef("Squeeze")
        .input("input", "T")
        .output("output", "T")
        .type("T", kAnyType)
        .attr("squeeze_dims", std::initializer_list<int16_t>{})
        .at_least(0)
        .trait(Trait::aliases_input)
        .shape(squeeze_shape)
        .gradient(0, kNothing, [](const Backward& b) { return reshape(b.upstream(), b.input_dims(0)); });

Shape transpose_shape(const OpCall& call) {
  const Shape& input = call.shape(0);
  require_entry_per_axis(call, 1, input, "the permutation");
  const auto perm = call.ints(1);
  if (!perm) return unknown_shape(input.rank());
  Shape result;
  axis_mask(*perm, input);
  for (const int64_t axis : *perm) result.push_back(input.dim(axis));
  return result;
}

Kernel transpose_kernel(const OpCall& call) {
  const StridedLayout input(call.shape(0).dims());
  StridedLayout permuted;
  const std::vector<int64_t> perm = *call.ints(1);
  for (const int64_t axis : perm) permuted.push_back(input.axes[normalize_axis(axis, input.rank)]);
  return read_part(call, permuted);
}

Tensor transpose_gradient(const Backward& b) {
  const std::vector<int64_t> perm = b.ints(1);
  const int rank = b.input_shape(0).rank();
  std::vector<int64_t> inverse(rank);
  for (int axis = 0; axis < rank; ++axis) inverse[normalize_axis(perm[axis], rank)] = axis;
  return transpose(b.upstream(), inverse);
}

constexpr OpDef kTranspose = OpDef("Transpose")
                                 .input("x", "T")
                                 .input("perm", "Tperm")
                                 .output("y", "T")
                                 .type("T", kAnyType)
                                 .type("Tperm", kIndex, int32)
                                 .shape(transpose_shape)
                                 .kernel(transpose_kernel)
                                 .gradient(0, kNothing, transpose_gradient);

Shape reverse_shape(const OpCall& call) {
  require_rank(call, 1, 1, "the list of axes");
  if (const auto axes = call.ints(1)) axis_mask(*axes, call.shape(0));
  return call.shape(0);
}

Kernel reverse_kernel(const OpCall& call) {
  const Shape& input = call.shape(0);
  StridedLayout reversed(input.dims());
  const std::vector<int64_t> axes = *call.ints(1);
  for (const int64_t axis : axes) reversed.select(normalize_axis(axis, input.rank()), input[axis] - 1, input[axis], -1);
  return read_part(call, reversed);
}

constexpr OpDef kReverse =
    OpDef("ReverseV2")
        .input("tensor", "T")
        .input("axis", "Tidx")
        .output("output", "T")
        .type("Tidx", kIndex, int32)
        .type("T", kAnyType)
        .shape(reverse_shape)
        .kernel(reverse_kernel)
        .gradient(0, kNothing, [](const Backward& b) { return reverse(b.upstream(), b.input(1)); });

Shape tile_shape(const OpCall& call) {
  const Shape& input = call.shape(0);
  require_entry_per_axis(call, 1, input, "multiples");
  const auto multiples = call.ints(1);
  if (!multiples) return unknown_shape(input.rank());
  Shape result;
  for (const int64_t multiple : *multiples) {
    if (multiple < 0) fail("the multiples {} include a negative one", list_to_string(*multiples));
    result.push_back(multiply_extents(input.dim(result.rank()), multiple));
  }
  return result;
}

Kernel tile_kernel(const OpCall& call) {
  const StridedLayout input(call.shape(0).dims());
  StridedLayout tiled;
  for (int axis = 0; axis < input.rank; ++axis) {
    tiled.push_back({.size = call.output_shape()[axis] / input.axes[axis].size, .stride = 0});
    tiled.push_back(input.axes[axis]);
  }
  return read_part(call, tiled);
}

Tensor tile_gradient(const Backward& b) {
  const Shape& input = b.input_shape(0);
  const Shape tiled = b.upstream().shape();
  Tensor sum = b.upstream();
  if (input.is_fully_defined() && tiled.is_fully_defined() && sum.size() > 0) {
    for (int axis = 0; axis < input.rank(); ++axis) {
      const int64_t copies = tiled[axis] / input[axis];
      if (copies > 1) sum = reduce_sum(reshape(sum, {sub_shape(input, 0, axis).num_elements(), copies, -1}), 1);
    }
  } else {
    const Tensor count = size(zeros(b.input_dims(0), boolean), int64);
    sum = unsorted_segment_sum(sum, tile(reshape(range(count), b.input_dims(0)), b.input(1)), count);
  }
  return reshape(sum, b.input_dims(0));
}

constexpr OpDef kTile = OpDef("Tile")
                            .input("input", "T")
                            .input("multiples", "Tmultiples")
                            .output("output", "T")
                            .type("T", kAnyType)
                            .type("Tmultiples", kIndex, int32)
                            .trait(Trait::aliases_input)
                            .shape(tile_shape)
                            .kernel(tile_kernel)
                            .gradient(0, kNothing, tile_gradient);

Shape pad_shape(const OpCall& call) {
  const Shape& input = call.shape(0);
  if (!call.shape(1).is_compatible_with({input.rank(), 2})) {
    fail("the paddings of {} must have shape [{}, 2], not {}", input, input.rank(), call.shape(1));
  }
  if (call.num_inputs() > 2) require_rank(call, 2, 0, "the constant");
  const auto amounts = call.ints(1);
  if (!amounts) return unknown_shape(input.rank());
  Shape result = input;
  for (size_t i = 0; i < amounts->size(); ++i) {
    if ((*amounts)[i] < 0) fail("the paddings {} include a negative one", list_to_string(*amounts));
    const auto axis = static_cast<int64_t>(i / 2);
    result.set(axis, add_extents(result.dim(axis), (*amounts)[i]));
  }
  return result;
}

Kernel pad_kernel(const OpCall& call) {
  const std::vector<int64_t> amounts = *call.ints(1);
  StridedLayout inside(call.output_shape().dims());
  for (int axis = 0; axis < inside.rank; ++axis) inside.select(axis, amounts[size_t{2} * axis], call.shape(0)[axis]);
  return write_part(call, inside, 0, call.num_inputs() > 2 ? std::optional(2) : std::nullopt);
}

constexpr OpDef padding_op(std::string_view name) {
  return OpDef(name)
      .input("input", "T")
      .input("paddings", "Tpaddings")
      .output("output", "T")
      .type("T", kAnyType)
      .type("Tpaddings", kIndex, int32)
      .trait(Trait::aliases_input)
      .shape(pad_shape)
      .kernel(pad_kernel)
      .gradient(0, kNothing,
                [](const Backward& b) { return slice(b.upstream(), b.input(1)(all, 0), b.input_dims(0)); });
}

constexpr OpDef kPad = padding_op("Pad");

constexpr OpDef kPadV2 = padding_op("PadV2").input("constant_values", "T").gradient(2, kNothing, [](const Backward& b) {
  const Tensor is_padding = pad(zeros(b.input_dims(0), boolean), b.input(1), true);
  return reduce_sum(where(is_padding, b.upstream(), 0));
});

}  // namespace

constinit const OpDef& patterns::squeeze = kSqueeze;
constinit const OpDef& patterns::transpose = kTranspose;

OpList rearrange_ops() {
  static constexpr const OpDef* kOps[] = {&kSqueeze, &kTranspose, &kReverse, &kTile, &kPad, &kPadV2};
  return kOps;
}

Tensor squeeze(const Tensor& x, const IntList& axes) {
  const Tensor& list = axes.tensor();
  if (!is_integer(list.dtype()) || list.rank() > 1)
    fail("Squeeze: the axes must be a list of integers, not {}", describe(list));
  return execute(kSqueeze, {x}, {fixed_ints(list)});
}

Tensor transpose(const Tensor& x) {
  std::vector<int64_t> perm;
  for (int axis = x.rank() - 1; axis >= 0; --axis) perm.push_back(axis);
  return transpose(x, perm);
}

Tensor transpose(const Tensor& x, const IntList& perm) { return execute(kTranspose, {x, perm.tensor()}); }

Tensor reverse(const Tensor& x, const IntList& axes) { return execute(kReverse, {x, axes.tensor()}); }

Tensor tile(const Tensor& x, const IntList& multiples) { return execute(kTile, {x, multiples.tensor()}); }

Paddings::Paddings(std::initializer_list<Amounts> amounts) {
  std::vector<int64_t> flat;
  for (const Amounts& axis : amounts) flat.insert(flat.end(), {axis.before, axis.after});
  tensor_ = copy_tensor(int64, {amounts.size(), 2}, flat.data());
}

Tensor pad(const Tensor& x, const Paddings& paddings) { return execute(kPad, {x, paddings.tensor()}); }

Tensor pad(const Tensor& x, const Paddings& paddings, const Operand& constant) {
  return execute(kPadV2, {x, paddings.tensor(), constant.tensor(x.dtype())});
}

}  // namespace tapeflow
