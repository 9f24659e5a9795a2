// Reductions, running totals, sorting and searching.
#include <algorithm>
#include <limits>

#include "lib/onnx/save/call.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/cumulative.hpp"
#include "tapeflow/ensure.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/order.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/transform/scan.hpp"

namespace tapeflow::onnx::save {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The layout of what is left of a tensor when those axes are dropped.
Layout without_axes(const Layout& layout, const Layout& dropped) {
  Layout left;
  for (const int axis : layout) {
    const auto before = std::ranges::count_if(dropped, [&](int other) { return other < axis; });
    if (position_in(dropped, axis) == kNoAxis) left.push_back(axis - static_cast<int>(before));
  }
  return left;
}

Value reduced(const Call& call, std::string_view op) {
  const Value& x = call.input(0);
  const Layout axes = call.axes(1, x.rank());
  if (axes.empty()) return x;  // To ONNX, no axes would mean all.
  const Layout layout = x.full_layout();
  Ints positions;
  for (const int axis : axes) positions.push_back(position_in(layout, axis));
  std::ranges::sort(positions);

  Writer& out = call.out();
  const auto keeps_axes = call.attr<bool>("keep_dims");
  const std::string name = out.add(op, {out.arranged(x, layout), out.ints(positions)}, {{"keepdims", keeps_axes}});
  return call.result(name, keeps_axes ? layout : without_axes(layout, axes));
}

ReduceOptions options_of(const Call& call) { return {.keepdims = call.attr<bool>("keep_dims")}; }

// ONNX does not say what becomes of NaN, and onnxruntime skips it.
Value extreme(const Call& call, std::string_view op) {
  Value found = reduced(call, op);
  if (!is_floating(found.dtype)) return found;
  return call.compute({call.input(0), call.input(1), found}, [&](const Tensors& x) {
    return Tensors{where(reduce_any(is_nan(x[0]), x[1], options_of(call)), kNan, x[2])};
  })[0];
}

// The mean of no elements is NaN, but 0 in onnxruntime.
bool averages_some_floats(const Call& call) {
  const Value& x = call.input(0);
  const auto has_elements = [&](int axis) { return x.shape.dim(axis) > 0; };
  return is_floating(x.dtype) && std::ranges::all_of(call.axes(1, x.rank()), has_elements);
}

Tensor sum_over_count(const Operands& x) {
  Tensors counts;
  for (const int axis : x.call.axes(1, x[0].rank())) counts.push_back(extent(x[0], axis));
  const DType dtype = x[0].dtype();
  if (is_floating(dtype)) return reduce_sum(x[0], x[1], options_of(x.call)) / cast(product_of(counts), dtype);
  const Tensor sum = reduce_sum(cast(x[0], int64), x[1], options_of(x.call));
  return cast(sign(sum) * floordiv(abs(sum), maximum(product_of(counts), 1)), dtype);
}

// onnxruntime reduces integers in float64, which rounds beyond 2^53 and does not wrap around. Running totals are exact.
Tensor integer_totals(const Operands& x) {
  const bool multiplies = x.call.op().name() == "Prod";
  const Layout axes = x.call.axes(1, x[0].rank());
  Tensor totals = x[0];
  for (const int axis : axes) {
    // One more element, which changes no total, gives an empty axis a place for its result.
    const Tensor dims = list_of({extents(totals, 0, axis), {constant(1)}, extents(totals, axis + 1, totals.rank())});
    const Tensor terms = concat({totals, fill(dims, cast(constant(multiplies), totals.dtype()))}, axis);
    const Tensor running =
        multiplies ? cumprod(terms, axis, {.reverse = true}) : cumsum(terms, axis, {.reverse = true});
    totals = expand_dims(gather(running, constant(0), axis), axis);
  }
  return x.attr<bool>("keep_dims") || axes.empty() ? totals : squeeze(totals, axes);
}

// The product of a shape's extents needs no loop.
bool multiplies_few_integers(const Call& call) {
  const Value& x = call.input(0);
  const bool is_short = x.rank() == 1 && x.shape.dim(0) > 0 && x.shape.dim(0) <= Shape::kMaxRank;
  return is_short && !is_floating(x.dtype) && !call.axes(1, x.rank()).empty();
}

Tensor product_of_few(const Operands& x) { return reshape(product_of(unstack(x[0])), x.call.output().shape); }

// Where the wanted extent is unknown, the axis is split into the part to sum and the part to keep. One has extent 1.
Tensor summed_to_shape(const Operands& x) {
  const Shape& wanted = x.call.output().shape;
  const int added = x[0].rank() - wanted.rank();
  Layout summed = axis_range(0, added);
  for (int axis = 0; axis < wanted.rank(); ++axis) {
    if (wanted.dim(axis) == 1) summed.push_back(added + axis);
  }
  Tensor sum = reduce_sum(x[0], summed, {.keepdims = true});
  if (added > 0) sum = squeeze(sum, axis_range(0, added));

  for (int axis = 0; axis < wanted.rank(); ++axis) {
    if (wanted.dim(axis) != Shape::kUnknown || x[0].shape().dim(added + axis) == 1) continue;
    const Tensors before = extents(sum, 0, axis);
    const Tensors after = extents(sum, axis + 1, sum.rank());
    const Tensor kept = cast(x[1](axis), int64);
    const Tensor terms = where(kept == 1, extent(sum, axis), 1);
    const Tensor parts = reshape(sum, list_of({{product_of(before), terms, kept * product_of(after)}}));
    sum = reshape(reduce_sum(parts, 1), list_of({before, {kept}, after}));
  }
  return sum;
}

Tensor norm_along(const Tensor& x, const Layout& axes) { return execute_op("Norm", {x, constant(axes)})[0]; }

Tensor global_norm(const Operands& x) {
  const int batch_rank = static_cast<int>(x.attr<int64_t>("batch_dims"));
  Tensors norms;
  for (const Tensor& part : x.all) {
    norms.push_back(norm_along(cast(part, float64), axis_range(batch_rank, part.rank())));
  }
  return norm_along(stack(norms), {0});
}

Tensor clipped_to_norm(const Operands& x) {
  const auto limit = x.attr<double>("limit");
  const Tensor factors = where(is_finite(x[1]), limit / maximum(x[1], limit), kNan);
  return cast(cast(x[0], float64) * with_trailing_axes(factors, x[0].rank()), x[0].dtype());
}

Value running_sum(const Call& call) {
  Writer& out = call.out();
  const Layout layout = call.input(0).full_layout();
  const int position = position_in(layout, call.axis(1, call.input(0).rank()));
  const Names inputs = {out.arranged(call.input(0), layout), out.scalar(position, int64)};
  return call.result(out.add("CumSum", inputs, call.named_attrs()), layout);
}

/// The running totals along the axis of the last input. `update` gives the next from the last and the inputs' slices.
Tensor running_totals(const Operands& x, int start, bool exclusive, Tensor (*update)(const Tensor&, const Tensors&)) {
  const int rank = x[0].rank();
  const int axis = x.call.axis(static_cast<int>(x.all.size()) - 1, rank);
  const Layout order = concatenated({{axis}, axis_range(0, axis), axis_range(axis + 1, rank)});
  const DType wide = is_floating(x[0].dtype()) ? float64 : x[0].dtype();  // As in the kernels.
  Tensors sequences;
  for (size_t i = 0; i + 1 < x.all.size(); ++i) sequences.push_back(cast(transpose(x[i], order), wide));

  const auto step = [&](const Tensor& total, const Tensors& slices) {
    const Tensor next = update(total, slices);
    return std::pair(next, exclusive ? total : next);
  };
  const Tensor first = fill(list_of({extents(sequences[0], 1, rank)}), cast(constant(start), wide));
  const Tensor totals = scan(step, first, sequences, {.reverse = x.attr<bool>("reverse")}).second;
  // Without an iteration, ONNX does not know the other extents.
  return cast(transpose(reshape(totals, shape(sequences[0], int64)), inverse(order)), x[0].dtype());
}

Tensor running_product(const Operands& x) {
  const auto multiply = [](const Tensor& total, const Tensors& slices) { return total * slices[0]; };
  return running_totals(x, /*start=*/1, x.attr<bool>("exclusive"), multiply);
}

Tensor linear_recurrence(const Operands& x) {
  const auto update = [](const Tensor& total, const Tensors& slices) { return slices[0] * total + slices[1]; };
  return running_totals(x, /*start=*/0, /*exclusive=*/true, update);
}

// The first NaN counts as the extreme.
Values position_of_extreme(const Call& call, std::string_view op) {
  Writer& out = call.out();
  const Value& x = call.input(0);
  const int axis = call.axis(1, x.rank());
  const Layout layout = x.full_layout();
  const Attrs attrs = {{"axis", position_in(layout, axis)}, {"keepdims", false}};
  const std::string name = out.add(op, {out.arranged(x, layout)}, attrs);
  const Value found = out.named(name, int64, call.output().shape, without_axes(layout, {axis}));
  return call.compute({x, found}, [&](const Tensors& y) {
    if (!is_floating(x.dtype)) return Tensors{cast(y[1], call.output().dtype)};
    const Tensor nans = is_nan(y[0]);
    return Tensors{cast(where(reduce_any(nans, axis), argmax(cast(nans, uint8), axis), y[1]), call.output().dtype)};
  });
}

// NaN sorts above infinity, and ONNX has no place for it. So each moves down to the next number of float64.
Values largest(const Call& call) {
  const Values keys = call.compute(call.inputs(), [](const Tensors& x) {
    const Tensor count = reshape(cast(x[1], int64), {1});
    if (!is_floating(x[0].dtype())) return Tensors{x[0], count};
    return Tensors{where(is_nan(x[0]), kInfinity, minimum(cast(x[0], float64), std::numeric_limits<double>::max())),
                   count};
  });
  Writer& out = call.out();
  std::string indices = out.add_with_outputs("TopK", {out.plain(keys[0]), out.plain(keys[1])}, 2)[1];
  const Value values = call.result(out.add("GatherElements", {call.plain(0), indices}, {{"axis", -1}}));
  if (call.output(1).dtype != int64) indices = out.add("Cast", {indices}, {{"to", call.output(1).dtype}});
  return {values, call.result(indices, values.layout, 1)};
}

Tensor is_nan_in_any_dtype(const Tensor& x) { return is_floating(x.dtype()) ? is_nan(x) : x < x; }

Tensor sorted_length(const Operands& x) {
  const Tensor length = extent(x[0], -1);
  const Tensor before = gather(x[0], maximum(range(length) - 1, 0), -1);
  Tensor ascends = before <= x[0];
  if (x.attr<bool>("allows_nan")) ascends = ascends | is_nan_in_any_dtype(x[0]);
  return minimum(reduce_min(where(ascends, length, range(length)), -1), length);
}

// A binary search, with a step for each bit of the length.
Tensor insertion_points(const Operands& x) {
  const Tensor& table = x[0];
  const Tensor& values = x[1];
  const Tensor length = extent(table, -1);
  const bool is_after_equal = x.attr<std::string>("side") == "right";
  const Tensor value_is_nan = is_nan_in_any_dtype(values);
  const auto halve = [&](const Tensor& /*step*/, const Tensors& now) {
    const Tensor half = floordiv(now[0] + 1, 2);
    const Tensor element = gather(table, now[1] + half - 1, {.batch_dims = table.rank() - 1});
    const Tensor is_before = is_after_equal ? (element <= values) | value_is_nan
                                            : (element < values) | (value_is_nan & ~is_nan_in_any_dtype(element));
    return Tensors{now[0] - half, where(is_before, now[1] + half, now[1])};
  };
  Ints powers_of_two = {1};
  while (powers_of_two.back() <= std::numeric_limits<int64_t>::max() / 2) {
    powers_of_two.push_back(powers_of_two.back() * 2);
  }
  const Tensor bits = reduce_sum(cast(length >= constant(powers_of_two), int64));
  const Tensor counts = for_loop(bits, halve, Tensors{length, zeros(shape(values, int64), int64)})[1];
  return ensure(cast(counts, x.call.output().dtype), x[2] == length, "the table is out of order");
}

}  // namespace

Rules reduction_rules() {
  // onnxruntime lacks most of these ops for uint8.
  return {
      {"Sum", in_int64, takes<uint8>},
      {"Sum", integer_totals, takes<int32, int64>},
      {"Sum", [](const Call& call) { return reduced(call, "ReduceSum"); }},
      {"Prod", in_int64, takes<uint8>},
      {"Prod", product_of_few, multiplies_few_integers},
      {"Prod", integer_totals, takes<int32, int64>},
      {"Prod", [](const Call& call) { return reduced(call, "ReduceProd"); }},
      {"Mean", [](const Call& call) { return reduced(call, "ReduceMean"); }, averages_some_floats},
      {"Mean", sum_over_count},
      {"Max", [](const Call& call) { return extreme(call, "ReduceMax"); }},
      {"Min", [](const Call& call) { return extreme(call, "ReduceMin"); }},
      {"Any", [](const Operands& x) { return cast(reduce_max(cast(x[0], uint8), x[1], options_of(x.call)), boolean); }},
      {"All", [](const Operands& x) { return cast(reduce_min(cast(x[0], uint8), x[1], options_of(x.call)), boolean); }},
      {"SumToShape", summed_to_shape},
      {"L2Loss", [](const Operands& x) { return reduce_sum(square(x[0])) / 2; }},
      {"SumOfSquares", [](const Operands& x) { return reduce_sum(square(cast(x[0], float64))); }},
      {"GlobalNorm", global_norm},
      {"ClipToNorm", clipped_to_norm},

      {"Cumsum", in_int64, takes<uint8>},
      {"Cumsum", running_sum},
      {"Cumprod", running_product},
      {"LinearRecurrence", linear_recurrence},

      {"ArgMax", in_int64, takes<boolean>},
      {"ArgMax", [](const Call& call) { return position_of_extreme(call, "ArgMax"); }},
      {"ArgMin", in_int64, takes<boolean>},
      {"ArgMin", [](const Call& call) { return position_of_extreme(call, "ArgMin"); }},
      {"TopKV2", largest},
      {"SortedLength", sorted_length},
      {"SearchSorted", insertion_points},
  };
}

}  // namespace tapeflow::onnx::save
