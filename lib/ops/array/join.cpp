// Joining tensors along an axis, and cutting them apart. Each is the other's gradient.
#include <algorithm>

#include "kernels/runtime/scratch.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/ops/support/slicing.hpp"
#include "lib/scalars/scalar_call.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

/// Joining along any axis is laying matrices side by side. Each piece is seen as a matrix with a row for each position
/// along the earlier axes, and all its remaining elements in that row.
struct Columns {
  int64_t rows;
  std::vector<int64_t> widths;  // The bytes in one row of each piece.
};

template <class ShapeOfPiece>
Columns columns_of(const OpCall& call, const Shape& whole, int64_t axis, int count, ShapeOfPiece piece) {
  const int position = normalize_axis(axis, whole.rank());
  Columns columns{.rows = sub_shape(whole, 0, position).num_elements(), .widths = std::vector<int64_t>(count)};
  for (int i = 0; i < count; ++i) columns.widths[i] = sub_shape(piece(i), position).num_elements() * item_bytes(call);
  return columns;
}

/// A kernel that joins the first `count` inputs.
Kernel join_kernel(const OpCall& call, int64_t axis, int count) {
  const auto piece = [&](int i) -> const Shape& { return call.shape(i); };
  return [count, columns = columns_of(call, call.output_shape(), axis, count, piece)](Buffers buffers) {
    const kernels::Scratch<const std::byte*> pieces(count);
    for (int i = 0; i < count; ++i) pieces[i] = buffers.in<std::byte>(i);
    kernels::join_columns(columns.rows, columns.widths, pieces.data(), buffers.out<std::byte>());
  };
}

/// A kernel that cuts one input into all the outputs.
Kernel cut_kernel(const OpCall& call, int input, int64_t axis) {
  const int count = call.num_outputs();
  const auto piece = [&](int i) -> const Shape& { return call.output_shape(i); };
  return [input, count, columns = columns_of(call, call.shape(input), axis, count, piece)](Buffers buffers) {
    const kernels::Scratch<std::byte*> pieces(count);
    for (int i = 0; i < count; ++i) pieces[i] = buffers.out<std::byte>(i);
    kernels::split_columns(columns.rows, columns.widths, buffers.in<std::byte>(input), pieces.data());
  };
}

/// Calls `body` with the indices of each element of each piece: first in the piece, and then in the whole. A piece has
/// the rank of the whole, so one that is stacked is given an axis of extent 1.
void for_each_piece(ScalarCall& call, const Elements& whole, int64_t axis, const std::vector<Elements>& pieces,
                    const std::function<void(const Elements&, const Indices&, const Indices&)>& body) {
  const int position = normalize_axis(axis, whole.shape().rank());
  int64_t start = 0;
  for (const Elements& piece : pieces) {
    Shape shape = whole.shape();
    shape.set(position, piece.shape().rank() == shape.rank() ? piece.shape()[position] : 1);
    call.for_each(shape, [&](const Indices& in_piece) {
      Indices in_whole = in_piece;
      in_whole[position] = in_piece[position] + start;
      body(piece.as(shape), in_piece, in_whole);
    });
    start += shape[position];
  }
}

void join_form(ScalarCall& call, int64_t axis, int count) {
  std::vector<Elements> pieces;
  for (int i = 0; i < count; ++i) pieces.push_back(call.input(i));
  const Elements whole = call.output();
  const auto copy_to_whole = [&](const Elements& piece, const Indices& in_piece, const Indices& in_whole) {
    whole.set(in_whole, piece(in_piece));
  };
  for_each_piece(call, whole, axis, pieces, copy_to_whole);
}

void cut_form(ScalarCall& call, int input, int64_t axis) {
  std::vector<Elements> pieces;
  for (int i = 0; i < call.num_outputs(); ++i) pieces.push_back(call.output(i));
  const Elements whole = call.input(input);
  const auto copy_to_piece = [&](const Elements& piece, const Indices& in_piece, const Indices& in_whole) {
    piece.set(in_piece, whole(in_whole));
  };
  for_each_piece(call, whole, axis, pieces, copy_to_piece);
}

std::optional<int64_t> given_axis(const OpCall& call, int input) { return int_input(call, input, "the axis"); }

Tensors upstreams(const Backward& b) {
  Tensors gradients;
  gradients.reserve(b.num_outputs());
  for (int output = 0; output < b.num_outputs(); ++output) gradients.push_back(b.upstream(output));
  return gradients;
}

void set_gradients(Backward& b, Tensors gradients) {
  for (size_t input = 0; input < gradients.size(); ++input) b.set(static_cast<int>(input), std::move(gradients[input]));
}

// ConcatV2. Its last input is the axis.

bool may_join(const Shape& a, const Shape& b, int axis) {
  if (a.rank() != b.rank()) return false;
  for (int other = 0; other < a.rank(); ++other) {
    if (other != axis && differ(a.dim(other), b.dim(other))) return false;
  }
  return true;
}

Shape concat_shape(const OpCall& call) {
  const int count = call.num_inputs() - 1;
  const Shape& first = call.shape(0);
  if (first.rank() == 0) fail("scalars have no axis to join along; use tf::stack");
  const auto axis = given_axis(call, count);
  if (!axis) return unknown_shape(first.rank());
  const int position = normalize_axis(*axis, first.rank());

  Shape result = first;
  for (int i = 1; i < count; ++i) {
    const Shape& next = call.shape(i);
    if (!may_join(result, next, position)) {
      fail("cannot join {} and {} along axis {}: their other axes differ", first, next, *axis);
    }
    for (int other = 0; other < first.rank(); ++other) {
      if (other != position && result.dim(other) == kUnknown) result.set(other, next.dim(other));
    }
    result.set(position, add_extents(result.dim(position), next.dim(position)));
  }
  return result;
}

Kernel concat_kernel(const OpCall& call) {
  const int count = call.num_inputs() - 1;
  return join_kernel(call, *given_axis(call, count), count);
}

void concat_form(ScalarCall& call) {
  const int count = call.num_inputs() - 1;
  join_form(call, *given_axis(call, count), count);
}

void concat_gradients(Backward& b) {
  const int count = b.num_inputs() - 1;
  const int axis = normalize_axis(b.ints(count)[0], b.input_shape(0).rank());
  std::vector<int64_t> sizes(count);
  for (int i = 0; i < count; ++i) sizes[i] = b.input_shape(i).dim(axis);

  // An unknown extent is -1, which `split` reads as "the rest". That works for one of them.
  if (std::count(sizes.begin(), sizes.end(), kUnknown) <= 1) {
    set_gradients(b, split(b.upstream(), sizes, axis));
    return;
  }

  Tensors sizes_at_run_time;
  for (int i = 0; i < count; ++i) sizes_at_run_time.push_back(b.input_dims(i)(axis));
  set_gradients(b, split(b.upstream(), stack(sizes_at_run_time), axis));
}

Slicings slice_concat(const OpCall& call) {
  const int count = call.num_inputs() - 1;
  return slice_along_other_axes(call, *given_axis(call, count), 0, count);
}

constexpr OpDef kConcat = OpDef("ConcatV2")
                              .inputs("values", "T", "N")
                              .input("axis", "Tidx")
                              .output("output", "T")
                              .attr("N", AttrKind::integer)
                              .at_least(2)
                              .type("T", kAnyType)
                              .type("Tidx", kIndex, int32)
                              .shape(concat_shape)
                              .kernel(concat_kernel)
                              .scalar_form(concat_form)
                              .batching(batch_with_axes_at<-1>)
                              .slicing(slice_concat)
                              .gradients(kNothing, concat_gradients);

// Pack and Unpack, which are `stack` and `unstack`. Their axis is an attribute.

int64_t axis_attr(const OpAttributes& call) { return call.attr<int64_t>("axis"); }

Shape pack_shape(const OpCall& call) {
  Shape each = call.shape(0);
  for (int i = 1; i < call.num_inputs(); ++i) each = merge_shapes(each, call.shape(i));
  const int axis = normalize_axis(axis_attr(call), each.rank() + 1);
  return joined({sub_shape(each, 0, axis), {call.num_inputs()}, sub_shape(each, axis)});
}

Tensors batch_pack(const BatchedCall& call) {
  Tensors pieces;
  for (int i = 0; i < call.num_inputs(); ++i) pieces.push_back(call.batched_input(i));
  return {stack(pieces, axis_in_batch(axis_attr(call)))};
}

/// The ways of Pack, which gives a tensor of that rank. Those of Unpack are the same with inputs and outputs exchanged.
Slicings slice_stacking(const OpCall& call, int stacked_rank, int pieces) {
  const int stacked_axis = normalize_axis(axis_attr(call), stacked_rank);
  Slicings slicings;
  for (int axis = 0; axis < stacked_rank - 1; ++axis) {
    slicings.ways.push_back({.inputs = std::vector(pieces, axis), .outputs = {axis < stacked_axis ? axis : axis + 1}});
  }
  return slicings;
}

Slicings slice_pack(const OpCall& call) { return slice_stacking(call, call.output_shape().rank(), call.num_inputs()); }

Slicings slice_unpack(const OpCall& call) {
  Slicings slicings = slice_stacking(call, call.shape(0).rank(), call.num_outputs());
  for (Slicing& way : slicings.ways) std::swap(way.inputs, way.outputs);
  return slicings;
}

constexpr OpDef kPack =
    OpDef("Pack")
        .inputs("values", "T", "N")
        .output("output", "T")
        .attr("N", AttrKind::integer)
        .at_least(1)
        .type("T", kAnyType)
        .attr("axis", 0)
        .shape(pack_shape)
        .batching(batch_pack)
        .slicing(slice_pack)
        .kernel([](const OpCall& call) { return join_kernel(call, axis_attr(call), call.num_inputs()); })
        .scalar_form([](ScalarCall& call) { join_form(call, axis_attr(call), call.num_inputs()); })
        .gradients(kNothing,
                   [](Backward& b) { set_gradients(b, unstack(b.upstream(), axis_attr(b), b.num_inputs())); });

Shapes unpack_shapes(const OpCall& call) {
  const Shape& whole = call.shape(0);
  const int axis = normalize_axis(axis_attr(call), whole.rank());
  const auto count = call.attr<int64_t>("num");
  if (differ(whole.dim(axis), count)) fail("axis {} of {} does not have {} slices", axis, whole, count);
  return Shapes(count, without_axis(whole, axis));
}

Tensors batch_unpack(const BatchedCall& call) {
  return unstack(call.input(0), axis_in_batch(axis_attr(call)), call.attr<int64_t>("num"));
}

constexpr OpDef kUnpack =
    OpDef("Unpack")
        .input("value", "T")
        .outputs("output", "T", "num")
        .attr("num", AttrKind::integer)
        .at_least(0)
        .type("T", kAnyType)
        .attr("axis", 0)
        .shapes(unpack_shapes)
        .batching(batch_unpack)
        .slicing(slice_unpack)
        .kernel([](const OpCall& call) { return cut_kernel(call, 0, axis_attr(call)); })
        .scalar_form([](ScalarCall& call) { cut_form(call, 0, axis_attr(call)); })
        .gradient(0, kNothing, [](const Backward& b) { return stack(upstreams(b), axis_attr(b)); });

// Split cuts into equal parts, and SplitV into parts of given sizes. As in TensorFlow, Split takes its axis first.

Shapes split_shapes(const OpCall& call) {
  Shape each = call.shape(1);
  const auto count = call.attr<int64_t>("num_split");
  const auto axis = given_axis(call, 0);
  if (!axis) return Shapes(count, unknown_shape(each.rank()));
  const int64_t extent = each.dim(normalize_axis(*axis, each.rank()));
  if (extent == kUnknown) return Shapes(count, each);
  if (extent % count != 0) fail("axis {} of {} does not divide into {} equal parts", *axis, each, count);
  each.set(*axis, extent / count);
  return Shapes(count, each);
}

/// The sizes of the parts, with the one written as -1 worked out if the extent is known.
std::vector<int64_t> resolve_sizes(std::vector<int64_t> sizes, const Shape& whole, int axis) {
  const auto refuse = [&](std::string_view why) {
    fail("cannot cut axis {} of {} into the sizes {}: {}", axis, whole, list_to_string(sizes), why);
  };

  int64_t total = 0;
  int64_t* rest = nullptr;
  for (int64_t& size : sizes) {
    if (size < -1) refuse("one is negative");
    if (size == -1) {
      if (rest != nullptr) refuse("only one may be -1");
      rest = &size;
    } else {
      total = add_extents(total, size);
    }
  }

  const int64_t extent = whole.dim(axis);
  if (extent == kUnknown) return sizes;
  const bool fits = rest != nullptr ? total <= extent : total == extent;
  if (!fits) refuse(fmt::format("they add up to {}", total));
  if (rest != nullptr) *rest = extent - total;
  return sizes;
}

Shapes split_v_shapes(const OpCall& call) {
  const Shape& whole = call.shape(0);
  const auto count = call.attr<int64_t>("num_split");
  if (!call.shape(1).is_compatible_with({count})) fail("{} parts cannot have sizes of shape {}", count, call.shape(1));
  const auto axis = given_axis(call, 2);
  auto given_sizes = call.ints(1);  // Asked for in any case, so that `vmap` knows that they decide the shapes.
  if (!axis) return Shapes(count, unknown_shape(whole.rank()));
  const int position = normalize_axis(*axis, whole.rank());

  const std::vector<int64_t> sizes =
      given_sizes ? resolve_sizes(std::move(*given_sizes), whole, position) : std::vector<int64_t>(count, kUnknown);
  Shapes parts(count, whole);
  for (int64_t i = 0; i < count; ++i) parts[i].set(position, sizes[i]);
  return parts;
}

Tensors batch_split_v(const BatchedCall& call) {
  return run_on(call, {call.input(0), call.input(1), axes_in_batch(call.input(2), call.example_shape(0).rank())});
}

constexpr OpDef splitting_op(const OpDef& op) {
  return op.outputs("output", "T", "num_split").attr("num_split", AttrKind::integer).at_least(1).type("T", kAnyType);
}

constexpr OpDef kSplit =
    splitting_op(OpDef("Split").input("split_dim", int32).input("value", "T"))
        .shapes(split_shapes)
        .batching(batch_with_axes_at<0>)
        .slicing([](const OpCall& call) { return slice_along_other_axes(call, *given_axis(call, 0), 1, 2); })
        .kernel([](const OpCall& call) { return cut_kernel(call, 1, *given_axis(call, 0)); })
        .scalar_form([](ScalarCall& call) { cut_form(call, 1, *given_axis(call, 0)); })
        .gradient(1, kNothing, [](const Backward& b) { return concat(upstreams(b), b.ints(0)[0]); });

constexpr OpDef kSplitV =
    splitting_op(OpDef("SplitV").input("value", "T").input("size_splits", "Tlen").input("split_dim", int32))
        .type("Tlen", kIndex, int64)
        .shapes(split_v_shapes)
        .batching(batch_split_v)
        .slicing([](const OpCall& call) { return slice_along_other_axes(call, *given_axis(call, 2), 0, 1); })
        .kernel([](const OpCall& call) { return cut_kernel(call, 0, *given_axis(call, 2)); })
        .scalar_form([](ScalarCall& call) { cut_form(call, 0, *given_axis(call, 2)); })
        .gradient(0, kNothing, [](const Backward& b) { return concat(upstreams(b), b.ints(2)[0]); });

}  // namespace

constinit const OpDef& patterns::concat = kConcat;
constinit const OpDef& patterns::stack = kPack;
constinit const OpDef& patterns::split = kSplit;
constinit const OpDef& patterns::split_v = kSplitV;
constinit const OpDef& patterns::unstack = kUnpack;

OpList join_ops() {
  static constexpr const OpDef* kOps[] = {&kConcat, &kPack, &kUnpack, &kSplit, &kSplitV};
  return kOps;
}

Tensor concat(const Tensors& values, int64_t axis) {
  if (values.empty()) fail("concat: there are no tensors to join");
  if (values.size() > 1) return execute(kConcat, inputs_of(values, {scalar(axis, int64)}));
  // ConcatV2 needs two inputs or more. A single one is its own result, once the axis has been checked.
  axis_of("concat", axis, values[0]);
  return identity(values[0]);
}

Tensor stack(const Tensors& values, int64_t axis) { return execute(kPack, inputs_of(values), {axis}); }

Tensors unstack(const Tensor& x, int64_t axis, std::optional<int64_t> num) {
  const int64_t extent = x.shape().dim(axis_of("unstack", axis, x));
  if (!num && extent == kUnknown) fail("unstack: axis {} of {} is unknown; give the number of slices", axis, x.shape());
  return execute_all(kUnpack, {x}, {num.value_or(extent), axis});
}

Tensors detail::split_evenly(const Tensor& x, int64_t count, int64_t axis) {
  return execute_all(kSplit, {scalar(axis, int32), x}, {count});
}

Tensors split(const Tensor& x, const IntList& sizes, int64_t axis) {
  const Shape list = sizes.tensor().shape();
  if (list.rank() != 1 || !list.is_fully_defined()) {
    fail("split: the sizes must be a vector of known length, not {}", list);
  }
  return execute_all(kSplitV, {x, sizes.tensor(), scalar(axis, int32)}, {list[0]});
}

}  // namespace tapeflow
