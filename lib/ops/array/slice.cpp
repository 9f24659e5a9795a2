// Blocks and strided slices.
#include <algorithm>
#include <bit>

#include "lib/ops/support/extents.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

using kernels::StridedLayout;

/// What a strided slice takes from one axis.
struct Stretch {
  int64_t start = 0;
  int64_t size = kUnknown;
  int64_t step = 1;
};

struct Selection {
  Stretch axes[Shape::kMaxRank];
  Shape result;
};

Stretch stretch_of(const Slice& slice, int64_t extent) {
  if (extent == kUnknown) return {};
  const bool forward = slice.step > 0;
  const int64_t low = forward ? 0 : -1;
  const int64_t high = forward ? extent : extent - 1;
  const auto resolve = [&](int64_t bound) { return std::clamp(bound < 0 ? bound + extent : bound, low, high); };
  const int64_t start = slice.start ? resolve(*slice.start) : (forward ? low : high);
  const int64_t stop = slice.stop ? resolve(*slice.stop) : (forward ? high : low);
  if (forward ? stop <= start : stop >= start) return {.size = 0};
  return {start, (stop - start + (forward ? -1 : 1)) / slice.step + 1, slice.step};
}

StridedSliceOptions masks_of(const OpAttributes& call) {
  return {call.attr<int64_t>("begin_mask"), call.attr<int64_t>("end_mask"), call.attr<int64_t>("ellipsis_mask"),
          call.attr<int64_t>("new_axis_mask"), call.attr<int64_t>("shrink_axis_mask")};
}

/// The entries of a strided slice, which are inputs 1 to 3 and the masks.
class Entries {
 public:
  explicit Entries(const OpCall& call)
      : masks_(masks_of(call)), begin_(call.ints(1)), end_(call.ints(2)), strides_(call.ints(3)) {
    require_rank(call, 1, 1, "begin");
    const Shape bounds = merge_shapes(call.shape(1), call.shape(2), "the shapes of begin and end");
    count_ = merge_shapes(bounds, call.shape(3), "the shapes of the bounds and the strides").dim(0);
    if (count_ == kUnknown) fail("the length of begin must be known while the graph is built");
    if (count_ > kMaxEntries) fail("cannot take {} indices: the highest rank is {}", count_, Shape::kMaxRank);
  }

  Selection select_from(const Shape& input) const {
    const int ellipses = count_set(masks_.ellipsis_mask);
    if (ellipses > 1) fail("only one index may be an ellipsis, but {} are", ellipses);
    const int64_t indexed_axes = count_ - count_set(masks_.ellipsis_mask | masks_.new_axis_mask);
    if (indexed_axes > input.rank()) fail("{} indices are too many for {}", indexed_axes, input);

    Selection selection;
    int axis = 0;
    const auto keep = [&](const Stretch& stretch) {
      selection.axes[axis++] = stretch;
      selection.result.push_back(stretch.size);
    };
    for (int entry = 0; entry < count_; ++entry) {
      if (is_set(masks_.ellipsis_mask, entry)) {
        for (int64_t i = indexed_axes; i < input.rank(); ++i) keep({.size = input.dim(axis)});
      } else if (is_set(masks_.new_axis_mask, entry)) {
        selection.result.push_back(1);
      } else if (strides_ && (*strides_)[entry] == 0) {
        fail("the strides {} include 0", list_to_string(*strides_));
      } else if (is_set(masks_.shrink_axis_mask, entry)) {
        selection.axes[axis] = position(entry, input, axis);
        ++axis;
      } else {
        keep(stretch(entry, input.dim(axis)));
      }
    }
    while (axis < input.rank()) keep({.size = input.dim(axis)});
    return selection;
  }

 private:
  static constexpr int kMaxEntries = 2 * Shape::kMaxRank + 1;  // Each axis dropped, as many new ones, and an ellipsis.

  static bool is_set(int64_t mask, int entry) { return (mask >> entry & 1) != 0; }
  int count_set(int64_t mask) const {
    return std::popcount(static_cast<uint64_t>(mask) & ((uint64_t{1} << count_) - 1));
  }

  Stretch position(int entry, const Shape& input, int axis) const {
    const int64_t extent = input.dim(axis);
    if (!begin_ || extent == kUnknown) return {};
    const int64_t index = (*begin_)[entry];
    if (index < -extent || index >= extent) fail("the index {} is out of range for axis {} of {}", index, axis, input);
    return {.start = index < 0 ? index + extent : index, .size = 1};
  }

  Stretch stretch(int entry, int64_t extent) const {
    const bool has_start = !is_set(masks_.begin_mask, entry);
    const bool has_stop = !is_set(masks_.end_mask, entry);
    if (!strides_ || (has_start && !begin_) || (has_stop && !end_)) return {};
    Slice slice{.step = (*strides_)[entry]};
    if (has_start) slice.start = (*begin_)[entry];
    if (has_stop) slice.stop = (*end_)[entry];
    return stretch_of(slice, extent);
  }

  StridedSliceOptions masks_;
  std::optional<std::vector<int64_t>> begin_, end_, strides_;
  int64_t count_ = 0;
};

StridedLayout selected_part(const OpCall& call, const Shape& whole) {
  const Selection selection = Entries(call).select_from(whole);
  StridedLayout part(whole.dims());
  for (int axis = 0; axis < whole.rank(); ++axis) {
    const auto [start, size, step] = selection.axes[axis];
    part.select(axis, start, size, step);
  }
  return part;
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
  merge_shapes(Entries(call).select_from(whole).result, call.shape(4), "the shapes of the slice and of dy");
  return whole;
}

constexpr OpDef kStridedSliceGrad =
    strided_op(OpDef("StridedSliceGrad").input("shape", "Index"))
        .input("dy", "T")
        .shape(strided_slice_grad_shape)
        .kernel([](const OpCall& call) { return write_part(call, selected_part(call, call.output_shape()), 4); })
        .gradient(4, kNothing, [](const Backward& b) {
          return strided_slice(b.upstream(), b.input(1), b.input(2), b.input(3), masks_of(b));
        });

Tensor strided_slice_gradient(const Backward& b) {
  return execute(
      kStridedSliceGrad,
      {b.input_dims(0), widen_indices(b.input(1)), widen_indices(b.input(2)), widen_indices(b.input(3)), b.upstream()},
      b.attrs());
}

constexpr OpDef kStridedSlice =
    strided_op(OpDef("StridedSlice").input("input", "T"))
        .trait(Trait::selects)
        .shape([](const OpCall& call) { return Entries(call).select_from(call.shape(0)).result; })
        .kernel([](const OpCall& call) { return read_part(call, selected_part(call, call.shape(0))); })
        .gradient(0, kNothing, strided_slice_gradient);

Shape slice_shape(const OpCall& call) {
  const Shape& input = call.shape(0);
  require_entry_per_axis(call, 1, input, "begin");
  require_entry_per_axis(call, 2, input, "size");
  const auto begin = call.ints(1);
  const auto size = call.ints(2);
  Shape result = unknown_shape(input.rank());
  for (int axis = 0; size && axis < input.rank(); ++axis) {
    const int64_t extent = input.dim(axis);
    const int64_t start = begin ? (*begin)[axis] : 0;
    const int64_t length = (*size)[axis];
    if (start < 0 || length < -1 || (extent != kUnknown && std::max<int64_t>(length, 0) > extent - start)) {
      fail("axis {} of {} has no block of size {} that begins at {}", axis, input, length, start);
    }
    result.set(axis, length == -1 && begin && extent != kUnknown ? extent - start : length);
  }
  return result;
}

Kernel slice_kernel(const OpCall& call) {
  const std::vector<int64_t> begin = *call.ints(1);
  StridedLayout block(call.shape(0).dims());
  for (int axis = 0; axis < block.rank; ++axis) block.select(axis, begin[axis], call.output_shape()[axis]);
  return read_part(call, block);
}

Tensor slice_gradient(const Backward& b) {
  const Tensor begin = widen_indices(b.input(1));
  const Tensor strides = IntList(std::vector<int64_t>(b.input_shape(0).rank(), 1)).tensor();
  return execute(kStridedSliceGrad, {b.input_dims(0), begin, begin + dims_of(b.upstream()), strides, b.upstream()},
                 {0, 0, 0, 0, 0});
}

constexpr OpDef kSlice = OpDef("Slice")
                             .input("input", "T")
                             .input("begin", "Index")
                             .input("size", "Index")
                             .output("output", "T")
                             .type("T", kAnyType)
                             .type("Index", kIndex)
                             .trait(Trait::aliases_input)
                             .trait(Trait::selects)
                             .shape(slice_shape)
                             .kernel(slice_kernel)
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
