// Slice, which takes a block, and StridedSlice, which is Python's slicing. StridedSliceGrad is the gradient of both.
#include <algorithm>
#include <bit>

#include "lib/dispatch/computed_shape.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/slicing.hpp"
#include "lib/scalars/scalar_call.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

using kernels::StridedLayout;

// The positions of the inputs of StridedSlice and StridedSliceGrad. Only the second has `dy`.
constexpr int kBegin = 1;
constexpr int kEnd = 2;
constexpr int kStrides = 3;
constexpr int kDy = 4;

/// The positions that a strided slice takes from one axis. By default they are unknown until the graph runs.
struct AxisRange {
  int64_t start = 0;
  int64_t size = kUnknown;
  int64_t step = 1;
  std::optional<int> result_axis = {};  // An axis from which a single position is taken has none.
};

/// What a strided slice takes from a tensor.
struct Selection {
  AxisRange ranges[Shape::kMaxRank];  // One for each axis of the tensor.
  Shape result;                       // With new axes inserted, and those of single positions dropped.
};

/// Python's `slice.indices(extent)`: negative bounds count from the end, and bounds beyond either end are clamped.
AxisRange resolve_slice(const Slice& slice, int64_t extent) {
  if (extent == kUnknown) return {};
  const bool is_forward = slice.step > 0;
  const int64_t default_start = is_forward ? 0 : extent - 1;
  const int64_t default_stop = is_forward ? extent : -1;
  const auto resolve = [&](int64_t bound) {
    const int64_t from_front = bound < 0 ? bound + extent : bound;
    return std::clamp(from_front, std::min(default_start, default_stop), std::max(default_start, default_stop));
  };
  const int64_t start = slice.start ? resolve(*slice.start) : default_start;
  const int64_t stop = slice.stop ? resolve(*slice.stop) : default_stop;

  const bool is_empty = is_forward ? stop <= start : stop >= start;
  if (is_empty) return {.size = 0};
  const int64_t last_allowed = is_forward ? stop - 1 : stop + 1;
  return {.start = start, .size = (last_allowed - start) / slice.step + 1, .step = slice.step};
}

StridedSliceOptions masks_of(const OpAttributes& call) {
  return {.begin_mask = call.attr<int64_t>("begin_mask"),
          .end_mask = call.attr<int64_t>("end_mask"),
          .ellipsis_mask = call.attr<int64_t>("ellipsis_mask"),
          .new_axis_mask = call.attr<int64_t>("new_axis_mask"),
          .shrink_axis_mask = call.attr<int64_t>("shrink_axis_mask")};
}

/// The indices of a strided slice, as in `x[1, 2:5, ..., None]`. Each is an "entry": element `i` of begin, end and
/// strides, together with bit `i` of each mask.
class SliceEntries {
 public:
  explicit SliceEntries(const OpCall& call)
      : masks_(masks_of(call)), begin_(call.ints(kBegin)), end_(call.ints(kEnd)), strides_(call.ints(kStrides)) {
    require_rank(call, kBegin, 1, "begin");
    const Shape bounds = merge_shapes(call.shape(kBegin), call.shape(kEnd), "the shapes of begin and end");
    count_ = merge_shapes(bounds, call.shape(kStrides), "the shapes of the bounds and the strides").dim(0);
    if (count_ == kUnknown) fail("the length of begin must be known while the graph is built");
    if (count_ > kMaxEntries) fail("cannot take {} indices: the highest rank is {}", count_, Shape::kMaxRank);
  }

  Selection select_from(const Shape& input) const {
    const int ellipses = count_set(masks_.ellipsis_mask);
    if (ellipses > 1) fail("only one index may be an ellipsis, but {} are", ellipses);
    const int64_t indexed_axes = count_ - count_set(masks_.ellipsis_mask | masks_.new_axis_mask);
    if (indexed_axes > input.rank()) fail("{} indices are too many for {}", indexed_axes, input);
    const int64_t ellipsis_axes = input.rank() - indexed_axes;

    Selection selection;
    int axis = 0;  // The next axis of the input.
    const auto keep_axis = [&](const AxisRange& range) {
      selection.ranges[axis] = range;
      selection.ranges[axis].result_axis = selection.result.rank();
      selection.result.push_back(range.size);
      ++axis;
    };
    const auto keep_whole_axis = [&] { keep_axis({.size = input.dim(axis)}); };

    for (int entry = 0; entry < count_; ++entry) {
      if (is_set(masks_.ellipsis_mask, entry)) {
        for (int64_t i = 0; i < ellipsis_axes; ++i) keep_whole_axis();
      } else if (is_set(masks_.new_axis_mask, entry)) {
        selection.result.push_back(1);
      } else if (strides_ && (*strides_)[entry] == 0) {
        fail("the strides {} include 0", list_to_string(*strides_));
      } else if (is_set(masks_.shrink_axis_mask, entry)) {
        selection.ranges[axis] = single_position(entry, input, axis);
        ++axis;
      } else {
        keep_axis(range_of(entry, input.dim(axis)));
      }
    }
    while (axis < input.rank()) keep_whole_axis();
    return selection;
  }

 private:
  // A position for every axis of the input, a new axis for every axis of the result, and an ellipsis.
  static constexpr int kMaxEntries = 2 * Shape::kMaxRank + 1;

  static bool is_set(int64_t mask, int entry) { return (mask >> entry & 1) != 0; }

  /// Bits beyond the last entry are ignored.
  int count_set(int64_t mask) const {
    const uint64_t all_entries = (uint64_t{1} << count_) - 1;
    return std::popcount(static_cast<uint64_t>(mask) & all_entries);
  }

  AxisRange single_position(int entry, const Shape& input, int axis) const {
    const int64_t extent = input.dim(axis);
    if (!begin_ || extent == kUnknown) return {};
    const int64_t index = (*begin_)[entry];
    if (index < -extent || index >= extent) fail("the index {} is out of range for axis {} of {}", index, axis, input);
    return {.start = index < 0 ? index + extent : index, .size = 1};
  }

  AxisRange range_of(int entry, int64_t extent) const {
    const bool has_start = !is_set(masks_.begin_mask, entry);
    const bool has_stop = !is_set(masks_.end_mask, entry);
    if (!strides_ || (has_start && !begin_) || (has_stop && !end_)) return {};
    Slice slice{.step = (*strides_)[entry]};
    if (has_start) slice.start = (*begin_)[entry];
    if (has_stop) slice.stop = (*end_)[entry];
    return resolve_slice(slice, extent);
  }

  StridedSliceOptions masks_;
  // Each is empty if its values are unknown until the graph runs.
  std::optional<std::vector<int64_t>> begin_;
  std::optional<std::vector<int64_t>> end_;
  std::optional<std::vector<int64_t>> strides_;
  int64_t count_ = 0;
};

/// Where the elements that the call selects lie in a tensor of shape `whole`.
StridedLayout selected_part(const OpCall& call, const Shape& whole) {
  const Selection selection = SliceEntries(call).select_from(whole);
  StridedLayout part(whole.dims());
  for (int axis = 0; axis < whole.rank(); ++axis) {
    const AxisRange& range = selection.ranges[axis];
    part.select(axis, range.start, range.size, range.step);
  }
  return part;
}

/// Runs StridedSlice or StridedSliceGrad on `inputs`, with one more entry in front that takes the whole batch.
Tensors run_with_entry_for_batch(const BatchedCall& call, Tensors inputs) {
  inputs[kBegin] = entries_after(0, inputs[kBegin]);
  inputs[kEnd] = entries_after(0, inputs[kEnd]);
  inputs[kStrides] = entries_after(1, inputs[kStrides]);
  const StridedSliceOptions masks = masks_of(call);
  return execute_all(call.op(), inputs_of(inputs),
                     {masks.begin_mask << 1 | 1, masks.end_mask << 1 | 1, masks.ellipsis_mask << 1,
                      masks.new_axis_mask << 1, masks.shrink_axis_mask << 1});
}

/// The ways of StridedSlice. Bounds that take all of an axis also take all of a shorter one, since they are clamped.
Slicings slice_along_whole_axes(const OpCall& call, const Shape& whole) {
  const Selection selection = SliceEntries(call).select_from(whole);
  Slicings slicings;
  for (int axis = 0; axis < whole.rank(); ++axis) {
    const AxisRange& range = selection.ranges[axis];
    if (!range.result_axis || range.size != whole[axis] || range.step != 1) continue;
    Slicing way = along_axis(call, axis, {0});
    way.outputs = {*range.result_axis};
    slicings.ways.push_back(std::move(way));
  }
  return slicings;
}

Slicings slice_strided_slice_grad(const OpCall& call) {
  Slicings slicings = slice_along_whole_axes(call, call.output_shape());
  for (Slicing& way : slicings.ways) {
    way.inputs[kDy] = way.outputs[0];
    way.outputs[0] = way.inputs[0];
  }
  return with_output_shape_at(0, std::move(slicings));
}

constexpr OpDef strided_op(const OpDef& op) {
  return op.input("begin", "Index")
      .input("end", "Index")
      .input("strides", "Index")
      .output("output", "T")
      .type("T", kAnyType)
      .type("Index", kIndex)
      .attr("begin_mask", 0)
      .attr("end_mask", 0)
      .attr("ellipsis_mask", 0)
      .attr("new_axis_mask", 0)
      .attr("shrink_axis_mask", 0);
}

Shape strided_slice_grad_shape(const OpCall& call) {
  const Shape whole = shape_input(call, 0);
  const Shape sliced = SliceEntries(call).select_from(whole).result;
  merge_shapes(sliced, call.shape(kDy), "the shapes of the slice and of dy");  // Called only for its check.
  return whole;
}

Tensor slice_upstream(const Backward& b) {
  return strided_slice(b.upstream(), b.input(kBegin), b.input(kEnd), b.input(kStrides), masks_of(b));
}

Tensors batch_strided_slice_grad(const BatchedCall& call) {
  Tensors inputs = given_inputs(call);
  inputs[0] = dims_after(call.batch_size(), inputs[0]);
  return run_with_entry_for_batch(call, std::move(inputs));
}

/// Zeros of `shape`, with `dy` written where the strided slice would read.
constexpr OpDef kStridedSliceGrad =
    strided_op(OpDef("StridedSliceGrad").input("shape", "Index"))
        .input("dy", "T")
        .shape(strided_slice_grad_shape)
        .batching(batch_strided_slice_grad)
        .slicing(slice_strided_slice_grad)
        .kernel([](const OpCall& call) { return write_part(call, selected_part(call, call.output_shape()), kDy); })
        .scalar_form([](ScalarCall& call) { write_part_form(call, selected_part(call, call.output_shape()), kDy); })
        .gradient(kDy, kNothing, slice_upstream);

Tensor strided_slice_gradient(const Backward& b) {
  // The shape is int64, and the op needs the bounds in the same dtype.
  const auto wide = [&](int input) { return widen_indices(b.input(input)); };
  return execute(kStridedSliceGrad, {b.input_dims(0), wide(kBegin), wide(kEnd), wide(kStrides), b.upstream()},
                 b.attrs());
}

constexpr OpDef kStridedSlice =
    strided_op(OpDef("StridedSlice").input("input", "T"))
        .trait(Trait::selects)
        .shape([](const OpCall& call) { return SliceEntries(call).select_from(call.shape(0)).result; })
        .kernel([](const OpCall& call) { return read_part(call, selected_part(call, call.shape(0))); })
        .scalar_form([](ScalarCall& call) { read_part_form(call, selected_part(call, call.shape(0))); })
        .batching([](const BatchedCall& call) { return run_with_entry_for_batch(call, given_inputs(call)); })
        .slicing([](const OpCall& call) { return slice_along_whole_axes(call, call.shape(0)); })
        .gradient(0, kNothing, strided_slice_gradient);

Shape slice_shape(const OpCall& call) {
  const Shape& input = call.shape(0);
  require_entry_per_axis(call, 1, input, "begin");
  require_entry_per_axis(call, 2, input, "size");
  const auto begin = call.ints(1);
  const auto size = call.ints(2);
  if (!size) return known_extents(call, 2, input.rank());

  Shape result = unknown_shape(input.rank());
  for (int axis = 0; axis < input.rank(); ++axis) {
    const int64_t extent = input.dim(axis);
    const int64_t start = begin ? (*begin)[axis] : 0;
    const int64_t length = (*size)[axis];
    const bool runs_past_end = start >= 0 && extent != kUnknown && std::max<int64_t>(length, 0) > extent - start;
    if (start < 0 || length < -1 || runs_past_end) {
      fail("axis {} of {} has no block of size {} that begins at {}", axis, input, length, start);
    }
    // A length of -1 means up to the end of the axis. If the start or the end is unknown, so is the result's extent.
    if (length != -1) {
      result.set(axis, length);
    } else if (begin && extent != kUnknown) {
      result.set(axis, extent - start);
    }
  }
  return result;
}

StridedLayout sliced_block(const OpCall& call) {
  const std::vector<int64_t> begin = *call.ints(1);
  StridedLayout block(call.shape(0).dims());
  for (int axis = 0; axis < block.rank; ++axis) block.select(axis, begin[axis], call.output_shape()[axis]);
  return block;
}

// A block is a strided slice with strides of 1 and no masks.
Tensor slice_gradient(const Backward& b) {
  constexpr int kNoMask = 0;
  const Tensor begin = widen_indices(b.input(1));
  const Tensor strides = IntList(std::vector<int64_t>(b.input_shape(0).rank(), 1)).tensor();
  return execute(kStridedSliceGrad, {b.input_dims(0), begin, begin + dims_of(b.upstream()), strides, b.upstream()},
                 {kNoMask, kNoMask, kNoMask, kNoMask, kNoMask});
}

Tensors batch_slice(const BatchedCall& call) {
  return {slice(call.input(0), entries_after(0, call.input(1)), entries_after(-1, call.input(2)))};
}

constexpr OpDef kSlice =
    OpDef("Slice")
        .input("input", "T")
        .input("begin", "Index")
        .input("size", "Index")
        .output("output", "T")
        .type("T", kAnyType)
        .type("Index", kIndex)
        .trait(Trait::aliases_input)
        .trait(Trait::selects)
        .shape(slice_shape)
        .kernel([](const OpCall& call) { return read_part(call, sliced_block(call)); })
        .scalar_form([](ScalarCall& call) { read_part_form(call, sliced_block(call)); })
        .batching(batch_slice)
        .slicing([](const OpCall& call) { return with_output_shape_at(2, slice_along_unchanged_axes(call)); })
        .gradient(0, kNothing, slice_gradient);

}  // namespace

OpList slice_ops() {
  static constexpr const OpDef* kOps[] = {&kSlice, &kStridedSlice, &kStridedSliceGrad};
  return kOps;
}

Tensor slice(const Tensor& x, const IntList& begin, const IntList& size) {
  return execute(kSlice, {x, widen_indices(begin.tensor()), widen_indices(size.tensor())});
}

Tensor strided_slice(const Tensor& x, const IntList& begin, const IntList& end) {
  return strided_slice(x, begin, end, ones_like(begin.tensor()));
}

Tensor strided_slice(const Tensor& x, const IntList& begin, const IntList& end, const IntList& strides,
                     const StridedSliceOptions& options) {
  return execute(
      kStridedSlice, {x, widen_indices(begin.tensor()), widen_indices(end.tensor()), widen_indices(strides.tensor())},
      {options.begin_mask, options.end_mask, options.ellipsis_mask, options.new_axis_mask, options.shrink_axis_mask});
}

}  // namespace tapeflow
