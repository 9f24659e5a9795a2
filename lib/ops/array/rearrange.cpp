// Ops that drop, reorder, reverse, repeat or pad whole axes.
#include <algorithm>

#include "lib/core/tensor_impl.hpp"
#include "lib/dispatch/computed_shape.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/ops/support/slicing.hpp"
#include "lib/scalars/scalar_call.hpp"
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

  bool is_named[Shape::kMaxRank] = {};
  for (const int64_t axis : axes) {
    const int position = normalize_axis(axis, input.rank());
    if (differ(input.dim(position), 1)) fail("cannot drop axis {} of {}: its extent is not 1", axis, input);
    is_named[position] = true;
  }

  Shape result;
  for (int axis = 0; axis < input.rank(); ++axis) {
    const bool is_dropped = axes.empty() ? input[axis] == 1 : is_named[axis];
    if (!is_dropped) result.push_back(input.dim(axis));
  }
  return result;
}

Tensors batch_squeeze(const BatchedCall& call) {
  auto axes = call.attr<std::vector<int64_t>>("squeeze_dims");
  if (axes.empty()) {
    // The axes must be named, or a batch of one example would lose its axis too.
    const Shape example = call.example_shape(0);
    for (int axis = 0; axis < example.rank(); ++axis) {
      if (example.dim(axis) == 1) axes.push_back(axis);
    }
  }
  if (axes.empty()) return {identity(call.input(0))};
  for (int64_t& axis : axes) axis = axis_in_batch(axis);
  return {squeeze(call.input(0), axes)};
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
        .batching(batch_squeeze)
        .gradient(0, kNothing, [](const Backward& b) { return reshape(b.upstream(), b.input_dims(0)); });

Shape transpose_shape(const OpCall& call) {
  const Shape& input = call.shape(0);
  require_entry_per_axis(call, 1, input, "the permutation");
  const auto perm = call.ints(1);
  if (!perm) return unknown_shape(input.rank());
  axis_mask(*perm, input);  // Throws if an axis is out of range or repeated.

  Shape result;
  for (const int64_t axis : *perm) result.push_back(input.dim(axis));
  return result;
}

StridedLayout transposed_layout(const OpCall& call) {
  const StridedLayout input(call.shape(0).dims());
  StridedLayout permuted;
  const std::vector<int64_t> perm = *call.ints(1);
  for (const int64_t axis : perm) permuted.push_back(input.axes[normalize_axis(axis, input.rank)]);
  return permuted;
}

Tensor transpose_gradient(const Backward& b) {
  const std::vector<int64_t> perm = b.ints(1);
  const int rank = b.input_shape(0).rank();
  std::vector<int64_t> inverse(rank);
  for (int axis = 0; axis < rank; ++axis) inverse[normalize_axis(perm[axis], rank)] = axis;
  return transpose(b.upstream(), inverse);
}

Tensors batch_transpose(const BatchedCall& call) {
  const Tensor perm = axes_in_batch(call.input(1), call.example_shape(0).rank());
  return {transpose(call.input(0), entries_after(0, perm))};
}

Slicings slice_transpose(const OpCall& call) {
  const std::vector<int64_t> perm = *call.ints(1);
  const int rank = call.shape(0).rank();
  Slicings slicings;
  for (int axis = 0; axis < rank; ++axis) {
    slicings.ways.push_back({.inputs = {normalize_axis(perm[axis], rank), Slicing::kWhole}, .outputs = {axis}});
  }
  return slicings;
}

constexpr OpDef kTranspose = OpDef("Transpose")
                                 .input("x", "T")
                                 .input("perm", "Tperm")
                                 .output("y", "T")
                                 .type("T", kAnyType)
                                 .type("Tperm", kIndex, int32)
                                 .shape(transpose_shape)
                                 .kernel([](const OpCall& call) { return read_part(call, transposed_layout(call)); })
                                 .scalar_form([](ScalarCall& call) { read_part_form(call, transposed_layout(call)); })
                                 .batching(batch_transpose)
                                 .slicing(slice_transpose)
                                 .gradient(0, kNothing, transpose_gradient);

Shape reverse_shape(const OpCall& call) {
  require_rank(call, 1, 1, "the list of axes");
  if (const auto axes = call.ints(1)) axis_mask(*axes, call.shape(0));  // Throws if one is out of range or repeated.
  return call.shape(0);
}

StridedLayout reversed_layout(const OpCall& call) {
  const Shape& input = call.shape(0);
  StridedLayout reversed(input.dims());
  const std::vector<int64_t> axes = *call.ints(1);
  for (const int64_t axis : axes) {
    const int64_t extent = input[axis];
    reversed.select(normalize_axis(axis, input.rank()), /*start=*/extent - 1, /*size=*/extent, /*step=*/-1);
  }
  return reversed;
}

constexpr OpDef kReverse =
    OpDef("ReverseV2")
        .input("tensor", "T")
        .input("axis", "Tidx")
        .output("output", "T")
        .type("Tidx", kIndex, int32)
        .type("T", kAnyType)
        .shape(reverse_shape)
        .kernel([](const OpCall& call) { return read_part(call, reversed_layout(call)); })
        .scalar_form([](ScalarCall& call) { read_part_form(call, reversed_layout(call)); })
        .batching(batch_with_axes_at<1>)
        .gradient(0, kNothing, [](const Backward& b) { return reverse(b.upstream(), b.input(1)); });

Shape tile_shape(const OpCall& call) {
  const Shape& input = call.shape(0);
  require_entry_per_axis(call, 1, input, "multiples");
  const auto multiples = call.ints(1);
  if (multiples && std::ranges::any_of(*multiples, [](int64_t multiple) { return multiple < 0; })) {
    fail("the multiples {} include a negative one", list_to_string(*multiples));
  }
  const std::vector<int64_t> known = multiples ? *multiples : known_extents(call, 1, input.rank()).to_vector();
  Shape result;
  for (int axis = 0; axis < input.rank(); ++axis) result.push_back(multiply_extents(input.dim(axis), known[axis]));
  return result;
}

// Each axis of the output is read as two: one that counts the copies and has a stride of 0, and the input's own.
StridedLayout tiled_layout(const OpCall& call) {
  const StridedLayout input(call.shape(0).dims());
  StridedLayout tiled;
  for (int axis = 0; axis < input.rank; ++axis) {
    tiled.push_back({.size = call.output_shape()[axis] / input.axes[axis].size, .stride = 0});
    tiled.push_back(input.axes[axis]);
  }
  return tiled;
}

/// Sums the copies one axis at a time, by giving them an axis of their own. It needs known, non-empty shapes.
Tensor sum_copies_by_axis(const Tensor& tiled, const Shape& input) {
  const Shape tiled_shape = tiled.shape();
  Tensor sum = tiled;
  for (int axis = 0; axis < input.rank(); ++axis) {
    const int64_t copies = tiled_shape[axis] / input[axis];
    if (copies <= 1) continue;
    const int64_t outer = sub_shape(input, 0, axis).num_elements();
    sum = reduce_sum(reshape(sum, {outer, copies, -1}), 1);
  }
  return sum;
}

/// Works for any shapes: it numbers the input's elements, tiles those numbers, and sums the upstream gradient by them.
Tensor sum_copies_by_segment(const Backward& b) {
  const Tensor count = size(zeros(b.input_dims(0), boolean), int64);
  const Tensor element_numbers = reshape(range(count), b.input_dims(0));
  return unsorted_segment_sum(b.upstream(), tile(element_numbers, b.input(1)), count);
}

// The gradient of each input element is the sum of the upstream gradient over all its copies.
Tensor tile_gradient(const Backward& b) {
  const Shape& input = b.input_shape(0);
  const Tensor& upstream = b.upstream();
  const bool can_sum_by_axis = input.is_fully_defined() && upstream.shape().is_fully_defined() && upstream.size() > 0;
  const Tensor sum = can_sum_by_axis ? sum_copies_by_axis(upstream, input) : sum_copies_by_segment(b);
  return reshape(sum, b.input_dims(0));
}

Tensors batch_tile(const BatchedCall& call) { return {tile(call.input(0), entries_after(1, call.input(1)))}; }

constexpr OpDef kTile = OpDef("Tile")
                            .input("input", "T")
                            .input("multiples", "Tmultiples")
                            .output("output", "T")
                            .type("T", kAnyType)
                            .type("Tmultiples", kIndex, int32)
                            .trait(Trait::aliases_input)
                            .shape(tile_shape)
                            .kernel([](const OpCall& call) { return read_part(call, tiled_layout(call)); })
                            .scalar_form([](ScalarCall& call) { read_part_form(call, tiled_layout(call)); })
                            .batching(batch_tile)
                            .gradient(0, kNothing, tile_gradient);

// Pad fills with zeros. PadV2 has one more input, the constant to fill with.
constexpr int kPadConstant = 2;

bool has_pad_constant(const OpCall& call) { return call.num_inputs() > kPadConstant; }

Shape pad_shape(const OpCall& call) {
  const Shape& input = call.shape(0);
  if (!call.shape(1).is_compatible_with({input.rank(), 2})) {
    fail("the paddings of {} must have shape [{}, 2], not {}", input, input.rank(), call.shape(1));
  }
  if (has_pad_constant(call)) require_rank(call, kPadConstant, 0, "the constant");
  const auto amounts = call.ints(1);
  if (!amounts) return unknown_shape(input.rank());

  Shape result = input;
  for (size_t i = 0; i < amounts->size(); ++i) {
    const int64_t amount = (*amounts)[i];
    if (amount < 0) fail("the paddings {} include a negative one", list_to_string(*amounts));
    const auto axis = static_cast<int64_t>(i / 2);  // Each axis has two amounts: before and after.
    result.set(axis, add_extents(result.dim(axis), amount));
  }
  return result;
}

StridedLayout inside_padding(const OpCall& call) {
  const std::vector<int64_t> amounts = *call.ints(1);
  StridedLayout inside(call.output_shape().dims());
  for (int axis = 0; axis < inside.rank; ++axis) {
    const int64_t before = amounts[size_t{2} * axis];
    inside.select(axis, before, call.shape(0)[axis]);
  }
  return inside;
}

std::optional<int> pad_constant_input(const OpCall& call) {
  return has_pad_constant(call) ? std::optional(kPadConstant) : std::nullopt;
}

Kernel pad_kernel(const OpCall& call) { return write_part(call, inside_padding(call), 0, pad_constant_input(call)); }

void pad_form(ScalarCall& call) { write_part_form(call, inside_padding(call), 0, pad_constant_input(call)); }

// The upstream gradient with the padding cut off.
Tensor pad_gradient(const Backward& b) {
  const Tensor& paddings = b.input(1);
  return slice(b.upstream(), /*begin=*/paddings(all, 0), /*size=*/b.input_dims(0));
}

// The sum of the upstream gradient over the padding.
Tensor pad_constant_gradient(const Backward& b) {
  const Tensor is_padding = pad(zeros(b.input_dims(0), boolean), b.input(1), true);
  return reduce_sum(where(is_padding, b.upstream(), 0));
}

/// The paddings of an example, after a row of zeros for the batch.
Tensor paddings_of_batch(const Tensor& paddings) {
  if (paddings.is_symbolic()) return pad(paddings, {{1, 0}, {0, 0}});
  std::vector<int64_t> amounts = paddings.to_vector<int64_t>();
  amounts.insert(amounts.begin(), {0, 0});
  return copy_tensor(int64, {paddings.shape()[0] + 1, 2}, amounts.data());
}

// The op takes only one constant, so this pads with zeros and then puts each example's own in their place.
Tensor pad_with_batched_constant(const BatchedCall& call) {
  const Tensor& x = call.input(0);
  const Tensor& paddings = call.input(1);
  const Tensor padded = pad(x, call.is_batched(0) ? paddings_of_batch(paddings) : paddings);
  const Tensor example_dims = dims_between(x, call.is_batched(0) ? 1 : 0);
  const Tensor is_padding = pad(zeros(example_dims, boolean), paddings, true);
  return where(is_padding, aligned_input(call, kPadConstant, is_padding.rank()), padded);
}

Tensors batch_pad(const BatchedCall& call) {
  if (call.num_inputs() > kPadConstant && call.is_batched(kPadConstant)) return {pad_with_batched_constant(call)};
  Tensors inputs = given_inputs(call);
  inputs[1] = paddings_of_batch(inputs[1]);
  return run_on(call, inputs);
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
      .scalar_form(pad_form)
      .batching(batch_pad)
      .slicing(slice_along_unchanged_axes)
      .gradient(0, kNothing, pad_gradient);
}

constexpr OpDef kPad = padding_op("Pad");

constexpr OpDef kPadV2 =
    padding_op("PadV2").input("constant_values", "T").gradient(kPadConstant, kNothing, pad_constant_gradient);

}  // namespace

constinit const OpDef& patterns::squeeze = kSqueeze;
constinit const OpDef& patterns::transpose = kTranspose;

OpList rearrange_ops() {
  static constexpr const OpDef* kOps[] = {&kSqueeze, &kTranspose, &kReverse, &kTile, &kPad, &kPadV2};
  return kOps;
}

Tensor squeeze(const Tensor& x, const IntList& axes) {
  const Tensor& list = axes.tensor();
  if (!is_integer(list.dtype()) || list.rank() > 1) {
    fail("Squeeze: the axes must be a list of integers, not {}", describe(list));
  }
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
