// The ops that pick elements by position or put them there: slices, gathers, scatters and diagonals.
#include <algorithm>
#include <limits>

#include "lib/onnx/save/call.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/ensure.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::onnx::save {
namespace {

// Bounds beyond an end are clamped, so these stand for the ends of any axis.
constexpr int64_t kPastLast = std::numeric_limits<int64_t>::max();
constexpr int64_t kBeforeFirst = std::numeric_limits<int64_t>::min();

// The positions of the inputs of StridedSlice.
enum : uint8_t { kBegin = 1, kEnd, kStrides };

// ONNX counts a negative index from the end, where tapeflow refuses it. The lowest integer is out of range for both.
Tensor refusing_negatives(const Tensor& indices) {
  return where(indices < 0, indices.dtype() == int64 ? kBeforeFirst : std::numeric_limits<int32_t>::min(), indices);
}

/// The second input of a gather, as that dtype. A negative constant comes from a slice, and counts from the end.
Value indices_of(const Call& call, DType dtype) {
  const Tensor known = call.input(1).known();
  if (known.defined() && known.rank() == 0) return call.out().constant_value(cast(known, dtype));
  return call.compute({call.input(1)},
                      [&](const Tensors& x) { return Tensors{refusing_negatives(cast(x[0], dtype))}; })[0];
}

/// What is taken from some axes. Each list has an entry for each of them.
struct Slicing {
  Layout axes;
  Value starts;
  Value ends;
  Ints steps;
};

Value sliced(const Call& call, const Slicing& slicing) {
  if (slicing.axes.empty()) return call.input(0);
  Writer& out = call.out();
  const Layout layout = call.input(0).full_layout();
  Ints positions;
  for (const int axis : slicing.axes) positions.push_back(position_in(layout, axis));
  const Names inputs = {out.arranged(call.input(0), layout), out.plain(slicing.starts), out.plain(slicing.ends),
                        out.ints(positions), out.ints(slicing.steps)};
  return call.result(out.add("Slice", inputs), layout);
}

Value reversed(const Call& call) {
  Layout axes = call.axes(1, call.input(0).rank());
  std::erase_if(axes, [&](int axis) { return call.input(0).shape.dim(axis) == 0; });
  const auto for_each_axis = [&](int64_t bound) {
    return call.out().constant_value(constant(Ints(axes.size(), bound)));
  };
  return sliced(call, {axes, for_each_axis(-1), for_each_axis(kBeforeFirst), Ints(axes.size(), -1)});
}

// Going backwards, ONNX clamps its bounds in another way than Python.
bool is_forward(const Tensor& strides) {
  return strides.defined() && std::ranges::all_of(strides.to_vector<int64_t>(), [](int64_t step) { return step > 0; });
}

bool is_plain_slice(const Call& call) {
  const auto is_zero = [](const Attr& mask) { return mask.get<int64_t>() == 0; };
  return std::ranges::all_of(call.attrs(), is_zero) && is_forward(call.input(kStrides).known());
}

/// Whether a list is a constant, with that number at that position.
bool is_known_entry(const Value& list, int position, int64_t number) {
  const Tensor known = list.known();
  return known.defined() && known.to_vector<int64_t>()[position] == number;
}

Value plain_slice(const Call& call) {
  const Ints strides = call.ints(kStrides);
  Slicing slicing;
  for (int axis = 0; axis < std::ssize(strides); ++axis) {
    const bool spans_axis =
        is_known_entry(call.input(kBegin), axis, 0) && is_known_entry(call.input(kEnd), axis, kPastLast);
    if (spans_axis && strides[axis] == 1) continue;
    slicing.axes.push_back(axis);
    slicing.steps.push_back(strides[axis]);
  }
  const auto of_sliced_axes = [&](const Tensors& x) {
    return Tensors{cast(slicing.axes.size() == strides.size() ? x[0] : gather(x[0], constant(slicing.axes)), int64)};
  };
  slicing.starts = call.compute({call.input(kBegin)}, of_sliced_axes)[0];
  slicing.ends = call.compute({call.input(kEnd)}, of_sliced_axes)[0];
  return sliced(call, slicing);
}

/// The positions that Python's `start:stop:step` takes from `count`. A bound that is left out is an empty handle.
Tensor sliced_positions(const Tensor& count, const Tensor& start, const Tensor& stop, const Tensor& step) {
  const Tensor lowest = -cast(step < 0, int64);
  const Tensor highest = count + lowest;
  const auto clamped = [&](const Tensor& bound) {
    return minimum(maximum(where(bound < 0, bound + count, bound), lowest), highest);
  };
  const Tensor first = start.defined() ? clamped(start) : where(step < 0, highest, lowest);
  const Tensor limit = stop.defined() ? clamped(stop) : where(step < 0, lowest, highest);
  return range(first, where(step < 0, minimum(first, limit), maximum(first, limit)), step);
}

// The forward ranges become one plain slice. The other entries are applied after it, one by one.
Tensor masked_slice(const Operands& x) {
  const auto has = [&](const char* mask, int entry) { return (x.attr<int64_t>(mask) >> entry & 1) != 0; };
  const int entries = static_cast<int>(x[kBegin].shape()[0]);
  int ellipsis_axes = x[0].rank();
  for (int entry = 0; entry < entries; ++entry) {
    if (!has("ellipsis_mask", entry) && !has("new_axis_mask", entry)) --ellipsis_axes;
  }

  const Tensor known_strides = x.call.input(kStrides).known();
  Tensors starts(x[0].rank(), constant(int64_t{0}));
  Tensors stops(x[0].rank(), constant(kPastLast));
  Ints steps(x[0].rank(), 1);
  std::vector<std::function<Tensor(const Tensor&)>> later;
  int axis = 0;         // Of the input.
  int result_axis = 0;  // Where that axis is once the entries before it have been applied.
  for (int entry = 0; entry < entries; ++entry) {
    const auto bound = [&](int input) { return cast(x[input](entry), int64); };
    const Tensor start = has("begin_mask", entry) ? Tensor() : bound(kBegin);
    const Tensor stop = has("end_mask", entry) ? Tensor() : bound(kEnd);
    const int64_t step = known_strides.defined() ? known_strides.to_vector<int64_t>()[entry] : 0;
    if (has("ellipsis_mask", entry)) {
      axis += ellipsis_axes;
      result_axis += ellipsis_axes;
    } else if (has("new_axis_mask", entry)) {
      later.emplace_back([at = result_axis++](const Tensor& y) { return expand_dims(y, at); });
    } else if (has("shrink_axis_mask", entry)) {
      // A negative index counts from the end, as it does in ONNX's Gather, to which a constant is passed as it is.
      Tensor index = bound(kBegin);
      if (!x.call.input(kBegin).known().defined()) index = where(index < 0, index + extent(x[0], axis), index);
      later.emplace_back([result_axis, index](const Tensor& y) { return gather(y, index, result_axis); });
      ++axis;
    } else if (step > 0) {
      if (start.defined()) starts[axis] = start;
      if (stop.defined()) stops[axis] = stop;
      steps[axis++] = step;
      ++result_axis;
    } else {
      const Tensor positions = sliced_positions(extent(x[0], axis++), start, stop, bound(kStrides));
      later.emplace_back([positions, at = result_axis++](const Tensor& y) { return gather(y, positions, at); });
    }
  }

  Tensor result = x[0].rank() == 0 ? x[0] : strided_slice(x[0], stack(starts), stack(stops), steps);
  for (const auto& apply : later) result = apply(result);
  return result;
}

// Unlike a strided slice, it refuses bounds that are out of range.
Tensor block(const Operands& x) {
  if (x[0].rank() == 0) return x[0];
  const Tensor begin = reshape(cast(x[1], int64), {x[0].rank()});
  const Tensor size = reshape(cast(x[2], int64), {x[0].rank()});
  Tensors fits = {constant(true)};
  for (int axis = 0; axis < x[0].rank(); ++axis) {
    const bool spans_axis = is_known_entry(x.call.input(1), axis, 0) && is_known_entry(x.call.input(2), axis, -1);
    if (spans_axis) continue;
    const Tensor room = extent(x[0], axis) - begin(axis);
    fits.push_back((begin(axis) >= 0) & (size(axis) >= -1) & (maximum(size(axis), 0) <= room));
  }
  const auto checked = [&](const Tensor& y) { return ensure(y, stack(fits), "the slice is out of range"); };
  const Tensor end = where(size < 0, kPastLast, begin + size);
  // Checking the start saves a copy of the result, but a constant start must stay one for the sake of shape inference.
  const bool has_constant_start = x.call.input(1).known().defined();
  return has_constant_start ? checked(strided_slice(x[0], begin, end)) : strided_slice(x[0], checked(begin), end);
}

// It slices the position of each element, and scatters to those that are left.
Tensor slice_gradient(const Operands& x) {
  const Tensor dims = cast(x[0], int64);
  const Tensor count = reduce_prod(dims);
  const Tensors inputs = {reshape(range(count), dims), x[kBegin], x[kEnd], x[kStrides]};
  const Tensor positions = execute_op("StridedSlice", inputs, x.call.named_attrs())[0];
  const Tensor elements = zeros(list_of({{count}}), x[4].dtype());
  return reshape(tensor_scatter_nd_update(elements, reshape(positions, {-1, 1}), reshape(x[4], {-1})), dims);
}

/// The groups of axes in the result of a gather.
struct GatheredAxes {
  GatheredAxes(const Call& call, int table_rank) : axis(call.axis(2, table_rank)) {
    const int index_rank = call.input(1).rank();
    const auto given = static_cast<int>(call.attr<int64_t>("batch_dims"));
    batch = axis_range(0, given < 0 ? given + index_rank : given);
    const int batch_rank = static_cast<int>(batch.size());
    const int first_inner = axis + index_rank - batch_rank;
    outer = axis_range(batch_rank, axis);
    picked = axis_range(axis, first_inner);
    inner = axis_range(first_inner, first_inner + table_rank - axis - 1);
    table_order = concatenated({batch, {axis}, outer, axis_range(axis + 1, table_rank)});
  }

  /// The order of the result's axes if the table's are in `table_order`, which has the indexed ones first.
  Layout result_order() const { return concatenated({batch, picked, outer, inner}); }

  int axis;
  Layout batch;
  Layout outer;
  Layout picked;
  Layout inner;
  Layout table_order;
};

Value gathered(const Call& call) {
  Writer& out = call.out();
  const Value& table = call.input(0);
  const GatheredAxes axes(call, table.rank());
  if (!axes.batch.empty()) {
    const std::string tuples = out.add("Unsqueeze", {out.plain(indices_of(call, int64)), out.ints({-1})});
    const Names inputs = {out.arranged(table, axes.table_order), tuples};
    return call.result(out.add("GatherND", inputs, {{"batch_dims", axes.batch.size()}}), axes.result_order());
  }

  const Layout layout = table.full_layout();
  Layout result_layout;
  for (const int axis : layout) {
    if (axis < axes.axis) result_layout.push_back(axis);
    if (axis == axes.axis) result_layout = concatenated({result_layout, axes.picked});
    if (axis > axes.axis) result_layout.push_back(axes.inner[axis - axes.axis - 1]);
  }
  const Names inputs = {out.arranged(table, layout), out.plain(indices_of(call, call.input(1).dtype))};
  return call.result(out.add("Gather", inputs, {{"axis", position_in(layout, axes.axis)}}), result_layout);
}

Tensor gather_gradient(const Operands& x) {
  const GatheredAxes axes(x.call, x.call.output().rank());
  const Tensor indices = cast(x[1], int64);
  Tensors coordinates;
  for (const int axis : axes.batch) {
    const Tensor positions = with_trailing_axes(range(extent(indices, axis)), indices.rank() - axis);
    coordinates.push_back(broadcast_to(positions, shape(indices, int64)));
  }
  coordinates.push_back(indices);
  const Tensor dims = gather(x[3], constant(axes.table_order));
  const Tensor table = scatter_nd(stack(coordinates, -1), transpose(x[0], axes.result_order()), dims);
  return transpose(table, inverse(axes.table_order));
}

void require_error_for_bad_indices(const Call& call) {
  if (call.attr<std::string>("bad_indices_policy") == "IGNORE") throw Refusal{"that ignores bad indices"};
}

bool has_empty_tuples(const Call& call) { return call.input(1).shape.dim(-1) == 0; }

Tensor whole_for_each_tuple(const Operands& x) {
  return broadcast_to(x[0], list_of({extents(x[1], 0, x[1].rank() - 1), extents(x[0], 0, x[0].rank())}));
}

Value gathered_by_tuples(const Call& call) {
  require_error_for_bad_indices(call);
  return call.result(call.out().add("GatherND", {call.plain(0), call.out().plain(indices_of(call, int64))}));
}

// onnxruntime's ScatterND divides the updates among threads, which then race where an index repeats. Its
// ScatterElements takes them in order.
Value scattered(const Call& call, const Attrs& attrs) {
  require_error_for_bad_indices(call);
  const Values matrices = call.compute(call.inputs(), [](const Tensors& x) {
    const Tensor tuples = cast(x[1], int64);
    const int depth = static_cast<int>(tuples.shape()[-1]);
    const Tensors indexed = extents(x[0], 0, depth);
    const Tensor height = product_of(indexed);
    const Tensor width = product_of(extents(x[0], depth, x[0].rank()));
    const Tensor count = product_of(extents(tuples, 0, tuples.rank() - 1));

    Tensor rows = reshape(tuples, list_of({{count, constant(depth)}}));
    if (depth == 1) {
      rows = refusing_negatives(rows);
    } else {
      Tensors strides;
      for (int axis = 0; axis < depth; ++axis) strides.push_back(product_of(extents(x[0], axis + 1, depth)));
      rows = ensure(rows, (rows >= 0) & (rows < list_of({indexed})), "an index is out of range");
      rows = reduce_sum(rows * list_of({strides}), 1, {.keepdims = true});
    }
    const Tensor dims = list_of({{count, width}});
    return Tensors{reshape(x[0], list_of({{height, width}})), broadcast_to(rows, dims), reshape(x[2], dims)};
  });

  Writer& out = call.out();
  const Names inputs = {out.plain(matrices[0]), out.plain(matrices[1]), out.plain(matrices[2])};
  const Value matrix = out.named(out.add("ScatterElements", inputs, attrs), call.output().dtype, {-1, -1}, {0, 1});
  const auto restore_shape = [](const Tensors& x) { return Tensors{reshape(x[0], shape(x[1], int64))}; };
  return call.compute({matrix, call.input(0)}, restore_shape)[0];
}

Tensor scattered_into_zeros(const Operands& x) {
  return execute_op("TensorScatterAdd", {zeros(x[2], x[1].dtype()), x[0], x[1]}, x.call.named_attrs())[0];
}

// The slices with a negative id go to a row before the first.
Tensor segment_sums(const Operands& x) {
  const Tensor rows = expand_dims(maximum(cast(x[1], int64), -1) + 1, -1);
  const Tensor dims = list_of({{reshape(x[2], Shape()) + 1}, extents(x[0], x[1].rank(), x[0].rank())});
  return scatter_nd(rows, x[0], dims)(Slice{1});
}

// Each example of BatchRoll has shifts of its own. Roll has no batch axes.
Tensor rolled(const Operands& x) {
  const int batch_rank = x[1].rank() - x[2].rank();
  const Tensor shifts = cast(x[2].rank() == 0 ? expand_dims(x[1], -1) : x[1], int64);
  Tensor result = x[0];
  int entry = 0;
  for (const int example_axis : x.call.axes(2, x[0].rank() - batch_rank)) {
    const int axis = batch_rank + example_axis;
    const Tensor count = maximum(extent(x[0], axis), 1);
    const Tensor shift = floormod(shifts(ellipsis, entry++, newaxis), count);
    result =
        gather(result, floormod(range(extent(x[0], axis)) - shift, count), {.axis = axis, .batch_dims = batch_rank});
  }
  return result;
}

Tensor zero_like(const Tensor& x) { return cast(constant(0), x.dtype()); }

// ONNX's OneHot counts negative indices from the end.
Tensor one_hot_rows(const Operands& x) {
  const int rank = x[0].rank() + 1;
  const int axis = from_front(x.attr<int64_t>("axis"), rank);
  const Tensor classes = with_trailing_axes(range(cast(x[1], int64)), rank - axis);
  return where(expand_dims(cast(x[0], int64), axis) == classes, x[2], x[3]);
}

Tensor band(const Operands& x) {
  const Tensor below = expand_dims(range(extent(x[0], -2)), -1) - range(extent(x[0], -1));
  const auto is_within = [](const Tensor& distance, const Tensor& width) {
    return (width < 0) | (distance <= cast(width, int64));
  };
  return where(is_within(below, x[1]) & is_within(-below, x[2]), x[0], zero_like(x[0]));
}

Tensor diagonal_matrices(const Operands& x) {
  const Tensor positions = range(extent(x[0], -1));
  return where(expand_dims(positions, -1) == positions, expand_dims(x[0], -1), zero_like(x[0]));
}

Tensor diagonals(const Operands& x) {
  const Tensor rows = extent(x[0], -2);
  const Tensor columns = extent(x[0], -1);
  const Tensor flat = reshape(x[0], list_of({extents(x[0], 0, x[0].rank() - 2), {rows * columns}}));
  return gather(flat, range(minimum(rows, columns)) * (columns + 1), -1);
}

bool takes_scalar(const Call& call) { return call.input(0).rank() == 0; }

Value true_positions(const Call& call) { return call.result(call.out().add("NonZero", {call.plain(0)}), {1, 0}); }

Values distinct(const Call& call) {
  // onnxruntime's Unique lacks the narrow types, and takes NaN for some other number.
  const auto prepare = [](const Tensors& x) {
    return Tensors{is_floating(x[0].dtype()) ? ensure(x[0], ~is_nan(x[0]), "there is a NaN") : cast(x[0], int64)};
  };
  Writer& out = call.out();
  const Value x = call.compute(call.inputs(), prepare)[0];
  const Names names = out.add_with_outputs("Unique", {out.plain(x)}, 3, {{"sorted", false}});
  const Values found = {out.named(names[0], x.dtype, {-1}, {0}), out.named(names[2], int64, {-1}, {0})};
  return call.compute(found, [&](const Tensors& y) {
    return Tensors{cast(y[0], call.output(0).dtype), cast(y[1], call.output(1).dtype)};
  });
}

}  // namespace

Rules indexing_rules() {
  return {
      {"Slice", block},
      {"StridedSlice", plain_slice, is_plain_slice},
      {"StridedSlice", masked_slice},
      {"StridedSliceGrad", slice_gradient},
      {"ReverseV2", reversed},
      {"Roll", rolled},
      {"BatchRoll", rolled},

      {"GatherV2", gathered},
      {"GatherGrad", gather_gradient},
      {"GatherNd", whole_for_each_tuple, has_empty_tuples},
      {"GatherNd", gathered_by_tuples},
      {"TensorScatterUpdate", [](const Call& call) { return scattered(call, {}); }},
      {"TensorScatterAdd",
       [](const Call& call) {
         return scattered(call, {{"reduction", "add"}});
       }},
      {"ScatterNd", scattered_into_zeros},
      {"UnsortedSegmentSum", segment_sums},
      {"OneHot", one_hot_rows},

      {"MatrixBandPart", band},
      {"MatrixDiag", diagonal_matrices},
      {"MatrixDiagPart", diagonals},

      {"Where",
       [](const Operands& x) {
         return where(expand_dims(x[0], 0))(all, Slice{0, 0});
       },
       takes_scalar},
      {"Where", [](const Operands& x) { return where(x[0] != 0); }, takes<float64>},
      {"Where", true_positions},
      {"PresentRows", [](const Operands& x) { return squeeze(where(x[0]), 1); }},
      {"Unique", distinct},
  };
}

}  // namespace tapeflow::onnx::save
