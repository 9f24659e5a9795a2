// The ops that make tensors, read or change their shapes, or join and split them, and the checks.
#include <algorithm>

#include "lib/onnx/save/call.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::onnx::save {
namespace {

Values pass_on(const Call& call) { return call.inputs(); }

Value shape_of(const Call& call) {
  Writer& out = call.out();
  const Layout layout = call.input(0).full_layout();
  std::string dims = out.add("Shape", {out.arranged(call.input(0), layout)});
  if (const Layout order = inverse(layout); order != plain_layout(call.input(0).rank())) {
    dims = out.add("Gather", {dims, out.ints({order.begin(), order.end()})});
  }
  return call.result(call.output().dtype == int64 ? dims : out.add("Cast", {dims}, {{"to", call.output().dtype}}));
}

Tensor size_of_tensor(const Operands& x) {
  return cast(product_of(extents(x[0], 0, x[0].rank())), x.call.output().dtype);
}

Value filled(const Call& call) {
  const Tensor value = call.input(1).known();
  if (!value.defined()) return call.result(call.out().add("Expand", {call.plain(1), call.int64s(0)}));
  return call.result(call.out().add("ConstantOfShape", {call.int64s(0)}, {{"value", reshape(value, {1})}}));
}

template <int kNumber>
Tensor filled_like(const Operands& x) {
  return fill(shape(x[0], int64), cast(constant(kNumber), x[0].dtype()));
}

// ONNX's Range adds the step again and again, and so drifts.
Tensor floating_range(const Operands& x) {
  const Tensor steps = range(cast(ceil((x[1] - x[0]) / x[2]), int64));
  return cast(cast(x[0], float64) + cast(steps, float64) * cast(x[2], float64), x[0].dtype());
}

bool counts_upward(const Call& call) {
  const Tensor step = call.input(2).known();
  return step.defined() && step.item<int64_t>() > 0;
}

// onnxruntime turns a Gather of a Range into a Slice, which takes a limit of -1 for the last element.
Tensor range_by_steps(const Operands& x) { return x[0] + range(-floordiv(x[0] - x[1], x[2])) * x[2]; }

Value integer_range(const Call& call) {
  return call.result(call.out().add("Range", {call.plain(0), call.plain(1), call.plain(2)}));
}

Ints without_ones(const Shape& shape) {
  Ints others = shape.to_vector();
  std::erase(others, 1);
  return others;
}

// One unknown extent is the same on both sides, since their products are.
bool only_moves_ones(const Call& call) {
  const Ints others = without_ones(call.input(0).shape);
  const auto unknown = std::ranges::count(others, Shape::kUnknown);
  return others == without_ones(call.output().shape) && unknown <= 1 && std::ranges::count(others, 0) == 0;
}

Value with_ones_moved(const Call& call) {
  Value x = call.input(0);
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (x.shape.dim(axis) == 1) x = x.without_axis(axis);
  }
  for (int axis = 0; axis < call.output().rank(); ++axis) {
    if (call.output().shape.dim(axis) == 1) x = x.with_unit_axis(axis);
  }
  return x;
}

// Without allowzero, an extent of 0 would stand for that of the input.
Value reshaped(const Call& call) {
  // If one extent is computed, a trace treats them all as unknown. Recovering the others saves the nodes that would
  // check them.
  Ints dims = call.output().shape.to_vector();
  const Ints& entries = call.input(1).stored->known_entries;
  for (size_t axis = 0; entries.size() == dims.size() && axis < dims.size(); ++axis) {
    dims[axis] = std::max(dims[axis], entries[axis]);
  }
  const bool has_zero = std::ranges::count(dims, 0) > 0;
  const bool is_constant = std::ranges::count(dims, Shape::kUnknown) <= (has_zero ? 0 : 1);
  const Names inputs = {call.plain(0), is_constant ? call.out().ints(dims) : call.int64s(1)};
  Value result = call.result(call.out().add("Reshape", inputs, {{"allowzero", has_zero || !is_constant}}));
  result.shape = dims;
  return result;
}

Value squeezed(const Call& call) {
  Value x = call.input(0);
  const auto given = call.attr<Ints>("squeeze_dims");
  const auto is_dropped = [&](int axis, int rank) {
    if (given.empty()) return call.input(0).shape.dim(axis) == 1;
    return std::ranges::any_of(given, [&](int64_t listed) { return from_front(listed, rank) == axis; });
  };
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (is_dropped(axis, call.input(0).rank())) x = x.without_axis(axis);
  }
  return x;
}

Value broadcast(const Call& call) {
  const Shape& shape = call.output().shape;
  if (shape.is_fully_defined() && shape == call.input(0).shape) return call.input(0);
  return call.result(call.out().add("Expand", {call.plain(0), call.int64s(1)}));
}

Value tiled(const Call& call) { return call.result(call.out().add("Tile", {call.plain(0), call.int64s(1)})); }

/// The entries of a concatenation of short integer vectors, with -1 for those that are not known.
Ints known_entries(std::span<const Value> parts) {
  Ints entries;
  for (const Value& part : parts) {
    const bool is_short = part.rank() == 1 && part.shape.is_fully_defined() && part.shape[0] <= Shape::kMaxRank;
    if (!is_short || !is_integer(part.dtype)) return {};
    const Tensor known = part.known();
    std::ranges::copy(known.defined() ? known.to_vector<int64_t>() : Ints(part.shape[0], Shape::kUnknown),
                      std::back_inserter(entries));
  }
  return entries;
}

Value joined(const Call& call) {
  const std::span parts = std::span(call.inputs()).first(call.inputs().size() - 1);
  const int rank = call.output().rank();
  const int axis = call.axis(static_cast<int>(parts.size()), rank);
  const Layout layout = leading_value(parts, rank).full_layout();
  Names names;
  for (const Value& part : parts) names.push_back(call.out().arranged(part, layout));
  Value whole = call.result(call.out().add("Concat", names, {{"axis", position_in(layout, axis)}}), layout);
  whole.stored->known_entries = known_entries(parts);
  return whole;
}

Tensor stacked(const Operands& x) {
  const auto axis = x.attr<int64_t>("axis");
  Tensors slices;
  for (const Tensor& slice : x.all) slices.push_back(expand_dims(slice, axis));
  return slices.size() == 1 ? slices[0] : concat(slices, axis);
}

Tensors unstacked(const Operands& x) {
  const auto axis = x.attr<int64_t>("axis");
  if (x.call.outputs().empty()) return {};
  Tensors slices = split(x[0], Ints(x.call.outputs().size(), 1), axis);
  for (Tensor& slice : slices) slice = squeeze(slice, axis);
  return slices;
}

Tensors split_evenly(const Operands& x) {
  const auto count = x.attr<int64_t>("num_split");
  const int axis = x.call.axis(0, x[1].rank());
  return split(x[1], stack(Tensors(count, floordiv(extent(x[1], axis), count))), axis);
}

Values split_by_sizes(const Call& call) {
  const Value& x = call.input(0);
  const int axis = call.axis(2, x.rank());
  const auto fill_in_rest = [&](const Tensors& given) {
    Ints known;
    for (const Value& output : call.outputs()) known.push_back(output.shape.dim(axis));
    if (std::ranges::count(known, Shape::kUnknown) == 0) return Tensors{constant(known)};
    const Tensor sizes = cast(given[1], int64);
    return Tensors{where(sizes < 0, extent(given[0], axis) - reduce_sum(maximum(sizes, 0)), sizes)};
  };
  const Layout layout = x.full_layout();
  const Names inputs = {call.out().arranged(x, layout), call.out().plain(call.compute(call.inputs(), fill_in_rest)[0])};
  const Attrs attrs = {{"axis", position_in(layout, axis)}};
  Values parts;
  for (const std::string& name : call.out().add_with_outputs("Split", inputs, call.outputs().size(), attrs)) {
    parts.push_back(call.result(name, layout, static_cast<int>(parts.size())));
  }
  return parts;
}

// ONNX lists the amounts before all axes, and then those after them.
Value padded(const Call& call) {
  if (call.input(0).rank() == 0) return call.input(0);
  const Layout layout = call.input(0).full_layout();
  Ints positions;
  for (const int side : {0, 1}) {
    for (const int axis : layout) positions.push_back(2 * axis + side);
  }
  const auto in_order = [&](const Tensors& x) {
    return Tensors{gather(reshape(cast(x[0], int64), {positions.size()}), constant(positions))};
  };
  Names inputs = {call.out().arranged(call.input(0), layout),
                  call.out().plain(call.compute({call.input(1)}, in_order)[0])};
  if (call.inputs().size() > 2) inputs.push_back(call.plain(2));
  return call.result(call.out().add("Pad", inputs), layout);
}

// Cuts the elements off or adds zeros, to fill a shape.
Tensor refitted(const Operands& x) {
  const Tensor length = reduce_prod(x[1]);
  const Tensor missing = maximum(length - size(x[0], int64), 0);
  const Tensor elements = concat({reshape(x[0], {-1}), zeros(list_of({{missing}}), x[0].dtype())}, 0);
  return reshape(slice(elements, {0}, list_of({{length}})), x[1]);
}

// ONNX has no op that checks, but a Gather fails for an index that is out of range.
Tensor checked(const Tensor& x, const Tensor& conditions) {
  const Tensor index = cast(~reduce_all(conditions), int64);
  if (x.rank() < Shape::kMaxRank) return gather(expand_dims(x, 0), index);
  return reshape(x, checked(shape(x, int64), conditions));
}

Tensor with_checked_shape(const Operands& x) {
  const auto wanted = x.attr<Shape>("shape");
  Tensors matches;
  for (int axis = 0; axis < wanted.rank(); ++axis) {
    const bool is_in_doubt = wanted.dim(axis) != Shape::kUnknown && x[0].shape().dim(axis) != wanted.dim(axis);
    if (is_in_doubt) matches.push_back(extent(x[0], axis) == wanted.dim(axis));
  }
  return matches.empty() ? x[0] : checked(x[0], stack(matches));
}

Tensor common_length(const Operands& x) {
  Tensors lengths;
  for (const Tensor& sequence : x.all) lengths.push_back(extent(sequence, 0));
  return lengths.size() == 1 ? lengths[0] : checked(lengths[0], stack(lengths) == lengths[0]);
}

bool is_known_to_hold(const Call& call) {
  const Tensor condition = call.input(1).known();
  return condition.defined() && reduce_all(condition).item<bool>();
}

}  // namespace

Rules array_rules() {
  return {
      {"Identity", pass_on},
      {"IdentityN", pass_on},
      {"StopGradient", pass_on},
      {"NoOp", pass_on},

      // Shapes and new tensors.
      {"Shape", shape_of},
      {"Size", size_of_tensor},
      {"Rank", [](const Operands& x) { return constant(x[0].rank()); }},
      {"Fill", filled},
      {"ZerosLike", filled_like<0>},
      {"OnesLike", filled_like<1>},
      {"Range", floating_range, takes<float32, float64>},
      {"Range", integer_range, counts_upward},
      {"Range", range_by_steps},

      // Moving elements.
      {"Reshape", with_ones_moved, only_moves_ones},
      {"Reshape", reshaped},
      {"ExpandDims", [](const Call& call) { return call.input(0).with_unit_axis(call.axis(1, call.output().rank())); }},
      {"Squeeze", squeezed},
      {"Transpose", [](const Call& call) { return call.input(0).transposed(call.axes(1, call.output().rank())); }},
      {"BroadcastTo", broadcast},
      {"Tile", tiled},
      {"ConcatV2", joined},
      {"Pack", stacked},
      {"Unpack", unstacked},
      {"Split", split_evenly},
      {"SplitV", split_by_sizes},
      {"Pad", padded},
      {"PadV2", padded},
      {"Refit", refitted},

      // Checks.
      {"Ensure", [](const Call& call) { return call.input(0); }, is_known_to_hold},
      {"Ensure", [](const Operands& x) { return checked(x[0], x[1]); }},
      {"EnsureShape", with_checked_shape},
      {"CheckNumerics", [](const Operands& x) { return checked(x[0], is_finite(x[0])); }},
      {"CommonLength", common_length},
  };
}

}  // namespace tapeflow::onnx::save
