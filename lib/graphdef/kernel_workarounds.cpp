// Workarounds for the dtypes, ranks, shapes and attributes that TensorFlow's CPU kernels do not take.
#include <algorithm>
#include <set>

#include "lib/core/errors/fail.hpp"
#include "lib/graph/known_values.hpp"
#include "lib/graphdef/axes.hpp"
#include "lib/graphdef/tensorflow_ops.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/convolution.hpp"
#include "tapeflow/einsum.hpp"
#include "tapeflow/extend/registry.hpp"

namespace tapeflow::graphdef {
namespace {

template <int kRank>
bool has_rank_above(const Operation& node) {
  return node.input(0).rank() > kRank;
}

// Dtypes.

bool gives_integers(const Operation& node) { return is_integer(node.output().dtype()); }
bool gives_bools(const Operation& node) { return node.output().dtype() == boolean; }
bool gives_bytes(const Operation& node) { return gives_bools(node) || node.output().dtype() == uint8; }

// The cast back wraps a uint8 around, and makes true of any count above 0.
Tensors in_int64(const Operation& node, const Tensors& inputs) {
  Tensors widened;
  for (const Tensor& input : inputs) widened.push_back(cast(input, int64));
  return {cast(run_like(node, widened)[0], node.output().dtype())};
}

// Serves Reciprocal too, which lacks the dividend.
Tensors divide_integers_toward_zero(const Operation& /*node*/, const Tensors& inputs) {
  const Tensor& divisor = inputs.back();
  const Tensor dividend = inputs.size() == 2 ? inputs[0] : ones_like(divisor);
  const Tensor below = floordiv(dividend, divisor);
  return {below + cast((below < 0) & (floormod(dividend, divisor) != 0), below.dtype())};
}

// Broadcasting. TensorFlow merges neighbouring axes that broadcast alike, and then takes up to five.

constexpr int kMostBroadcastAxes = 5;

bool may_differ_in_shape(const Tensors& tensors) {
  const auto may_differ = [&](const Tensor& x) {
    return !x.shape().is_fully_defined() || x.shape() != tensors[0].shape();
  };
  return tensors.size() > 1 && std::ranges::any_of(tensors, may_differ);
}

bool may_broadcast(const Operation& node) { return may_differ_in_shape(node.inputs()); }

bool may_broadcast_more_than_scalars(const Operation& node) {
  Tensors inputs = node.inputs();
  std::erase_if(inputs, [](const Tensor& input) { return input.rank() == 0; });
  return may_differ_in_shape(inputs);
}

bool has_many_axes(const Operation& node) {
  return node.input(0).rank() >= kMostBroadcastAxes && node.output().rank() > kMostBroadcastAxes;
}

bool broadcasts_over_many_axes(const Operation& node) {
  if (node.inputs().size() != 2 || !is_tensorflow_op(node.type())) return false;
  const bool broadcasts =
      node.type() == "Equal" || node.type() == "NotEqual" || find_op(node.type()).has(Trait::broadcasts);
  return broadcasts && has_many_axes(node) && node.input(1).rank() >= kMostBroadcastAxes && may_broadcast(node);
}

Tensor with_rank(Tensor x, int rank) {
  while (x.rank() < rank) x = expand_dims(x, 0);
  return x;
}

// Repeats the axes of extent 1. Tile takes any rank.
Tensor tiled_to(const Tensor& x, const Tensor& extents) { return tile(x, where(shape(x, int64) == 1, extents, 1)); }

Tensors with_broadcast_inputs(const Operation& node, const Tensors& inputs) {
  const Shape known = node.output().shape();
  Tensors expanded;
  Tensor common = ones({known.rank()}, int64);
  for (const Tensor& input : inputs) {
    expanded.push_back(with_rank(input, known.rank()));
    common = where(common == 1, shape(expanded.back(), int64), common);
  }
  for (Tensor& input : expanded) input = ensure_shape(tiled_to(input, common), known);
  return run_like(node, expanded);
}

// The reshape fails unless the input broadcasts.
Tensors broadcast_by_tiling(const Operation& node, const Tensors& inputs) {
  const Tensor extents = cast(inputs[1], int64);
  return {reshape(tiled_to(with_rank(inputs[0], node.output().rank()), extents), extents)};
}

// Ranks.

Extent product(const Extents& extents, int begin, int end) {
  Extent result = 1;
  for (int axis = begin; axis < end; ++axis) result = result * extents[axis];
  return result;
}

// A view as [the axes before, the axis, the axes after].
Tensor around_axis(const Tensor& x, int axis) {
  const Extents extents = extents_of(x);
  return reshape_to(x, {product(extents, 0, axis), extents[axis], product(extents, axis + 1, x.rank())});
}

bool is_not_matrix(const Operation& node) { return node.input(0).rank() != 2; }

// For an op that works along the last axis. Its inputs and outputs have that axis, or one element for each row.
Tensors on_rows(const Operation& node, const Tensors& inputs) {
  const Tensor& x = inputs[0];
  const Extents batch = extents_without(x, 1);
  Tensors rows;
  for (const Tensor& input : inputs)
    rows.push_back(replace_axes(input, 0, x.rank() - 1, {product(batch, 0, x.rank() - 1)}));
  Tensors outputs = run_like(node, rows);
  for (Tensor& output : outputs) output = replace_axes(output, 0, 1, batch);
  return outputs;
}

Tensors find_extreme_in_three_axes(const Operation& node, const Tensors& inputs) {
  const Tensor& x = inputs[0];
  const Tensor given = values_if_known(inputs[1]);
  if (!given.defined()) fail("TensorFlow takes up to 7 axes here, and to merge some the axis must be a constant");
  const int axis = (given.item<int>() + x.rank()) % x.rank();
  Extents others = extents_of(x);
  others.erase(others.begin() + axis);
  return {reshape_to(run_like(node, {around_axis(x, axis), constant(1)})[0], others)};
}

Tensors pad_each_axis(const Operation& node, const Tensors& inputs) {
  Tensor x = inputs[0];
  for (int axis = 0; axis < x.rank(); ++axis) {
    Tensors arguments = inputs;
    arguments[0] = around_axis(x, axis);
    arguments[1] = pad(inputs[1](Slice{axis, axis + 1}), {{1, 1}, {0, 0}});
    const Tensor padded = run_like(node, arguments)[0];
    Extents extents = extents_of(x);
    extents[axis] = extent_at(padded, 1);
    x = reshape_to(padded, extents);
  }
  return {x};
}

// Indices and other arguments.

size_t position_of_indices(const Operation& node) { return node.type() == "ScatterNd" ? 0 : 1; }
Shape shape_of_indices(const Operation& node) {
  return node.input(static_cast<int>(position_of_indices(node))).shape();
}

bool has_unusual_tuples(const Operation& node) {
  const int64_t depth = shape_of_indices(node).dim(-1);
  return depth == Shape::kMaxRank || (depth == 0 && node.type() != "GatherNd");
}

Tensors refuse_tuples(const Operation& node, const Tensors& /*inputs*/) {
  fail("TensorFlow's {} takes tuples of 1 to 7 indices, but the indices have the shape {}", node.type(),
       shape_of_indices(node));
}

// TensorFlow would take a vector for a list of indices, and not for one tuple.
bool scatters_one_tuple(const Operation& node) { return shape_of_indices(node).rank() == 1; }

Tensors scatter_list_of_one(const Operation& node, const Tensors& inputs) {
  Tensors arguments = inputs;
  const size_t indices = position_of_indices(node);
  for (const size_t i : {indices, indices + 1}) arguments[i] = expand_dims(arguments[i], 0);
  return run_like(node, arguments);
}

bool may_ignore_indices_into_nothing(const Operation& node) {
  const auto may_be_empty = [](int64_t extent) { return extent <= 0; };
  return node.attr("bad_indices_policy") == Attr("IGNORE") && std::ranges::any_of(node.input(0).shape(), may_be_empty);
}

bool has_empty_tuples(const Operation& node) { return shape_of_indices(node).dim(-1) == 0; }

// Each tuple names all of the table.
Tensors repeat_table(const Operation& /*node*/, const Tensors& inputs) {
  return {broadcast_to(inputs[0], as_tensor(extents_without(inputs[1], 1, extents_of(inputs[0]))))};
}

// An index that is out of range gives zeros anyway.
Tensors gather_from_padded(const Operation& node, const Tensors& inputs) {
  Tensor table = inputs[0];
  for (int axis = 0; axis < inputs[1].shape()[-1]; ++axis) table = pad_axis(table, axis, 0, 1);
  return run_like(node, {table, inputs[1]});
}

bool has_vector_of_segments(const Operation& node) { return node.input(2).rank() > 0; }

Tensors with_scalar_segments(const Operation& node, const Tensors& inputs) {
  return run_like(node, {inputs[0], inputs[1], reshape(inputs[2], Shape())});
}

// -1 keeps a whole triangle, and 0 none of it, whatever the extents.
bool may_have_wide_band(const Operation& node) {
  return std::ranges::any_of(Tensors{node.input(1), node.input(2)}, [](const Tensor& width) {
    const Tensor known = values_if_known(width);
    return !known.defined() || known.item<int64_t>() > 0;
  });
}

Tensors with_band_inside(const Operation& node, const Tensors& inputs) {
  const Tensor extents = shape(inputs[0], inputs[1].dtype());
  return run_like(node, {inputs[0], minimum(inputs[1], extents(-2)), minimum(inputs[2], extents(-1))});
}

bool counts_axis_from_end(const Operation& node) { return node.attr("axis").get<int64_t>() < -1; }

Tensors with_axis_from_start(const Operation& node, const Tensors& inputs) {
  return run_like(node, inputs, {{"axis", node.attr("axis").get<int64_t>() + node.output().rank()}});
}

bool has_informal_equation(const Operation& node) {
  const auto equation = node.attr("equation").get<std::string>();
  return equation.find("->") == std::string::npos || equation.find(' ') != std::string::npos;
}

// `einsum` writes the equation out.
Tensors with_full_equation(const Operation& node, const Tensors& inputs) {
  return {einsum(node.attr("equation").get<std::string>(), inputs)};
}

bool takes_diagonal_of_many_axes(const Operation& node) {
  constexpr int kMostAxes = 6;
  Tensors tensors = node.inputs();
  tensors.push_back(node.output());
  size_t term = 0;
  std::set<char> labels;
  for (const char c : node.attr("equation").get<std::string>()) {
    if (c == ',' || c == '>') {
      ++term;
      labels.clear();
    } else if (c != '.' && c != ' ' && !labels.insert(c).second && tensors[term].rank() > kMostAxes) {
      return true;
    }
  }
  return false;
}

Tensors refuse_diagonal(const Operation& node, const Tensors& /*inputs*/) {
  fail("\"{}\" repeats a label in a term of over 6 axes, which TensorFlow cannot run",
       node.attr("equation").get<std::string>());
}

// Convolutions.

// The entries for the height and the width in a convolution's `strides` or `dilations`.
Size2D spatial_entries(const Operation& node, std::string_view attr) {
  const auto entries = node.attr(attr).get<std::vector<int64_t>>();
  const int height_axis = node.attr("data_format").get<std::string>() == "NCHW" ? 2 : 1;
  return {entries[height_axis], entries[height_axis + 1]};
}

Shape extents_of_filter(const Tensor& filter) {
  if (filter.shape().is_fully_defined()) return filter.shape();
  fail("TensorFlow needs another filter for these strides or dilations, so the shape {} must be known", filter.shape());
}

// TensorFlow's depthwise kernels need the same stride along both axes. So this runs a plain convolution, with a filter
// that is zero between different channels.
Tensors depthwise_as_plain_convolution(const Operation& node, const Tensors& inputs) {
  const Tensor& filter = inputs[1];  // [height, width, channels, multiplier]
  const Shape extents = extents_of_filter(filter);
  const int64_t height = extents[0];
  const int64_t width = extents[1];
  const int64_t channels = extents[2];
  const Tensor block_diagonal = expand_dims(filter, 3) * expand_dims(eye(channels, filter.dtype()), -1);

  return execute_op("Conv2D", {inputs[0], reshape(block_diagonal, {height, width, channels, -1})}, given_attrs(node));
}

// The filter with zeros between its taps, so that it acts without dilations as the original does with them.
Tensor dilated_filter(const Tensor& filter, Size2D dilations) {
  const Shape extents = extents_of_filter(filter);
  const int64_t height = extents[0];
  const int64_t width = extents[1];

  // Put zeros after every tap, and then cut off those after the last row and the last column.
  const Tensor single_taps = reshape(filter, {height, 1, width, 1, -1});
  const Tensor padded = pad(single_taps, {{0, 0}, {0, dilations.height - 1}, {0, 0}, {0, dilations.width - 1}, {0, 0}});
  const Tensor spread = reshape(padded, {height * dilations.height, width * dilations.width, extents[2], extents[3]});
  return slice(spread, {0, 0, 0, 0}, {(height - 1) * dilations.height + 1, (width - 1) * dilations.width + 1, -1, -1});
}

// On a CPU, TensorFlow ignores or refuses the dilations of depthwise and transposed convolutions.
Tensors without_dilations(const Operation& node, const Tensors& inputs) {
  Tensors new_inputs = inputs;
  new_inputs[1] = dilated_filter(inputs[1], spatial_entries(node, "dilations"));

  return run_like(node, new_inputs, {{"dilations", {1, 1, 1, 1}}});
}

bool has_unequal_strides(const Operation& node) {
  const Size2D strides = spatial_entries(node, "strides");
  return strides.height != strides.width;
}

bool is_dilated(const Operation& node) { return node.attr("dilations") != Attr({1, 1, 1, 1}); }

constexpr Workaround kKernelWorkarounds[] = {
    {"BatchMatMulV2|Einsum|MatMul", in_int64, gives_bytes},
    {"TensorScatterAdd", in_int64, gives_bools},
    {"RealDiv|Reciprocal", divide_integers_toward_zero, gives_integers},

    {"SigmoidGrad|TanhGrad", with_broadcast_inputs, may_broadcast},
    {"Betainc", with_broadcast_inputs, may_broadcast_more_than_scalars},
    {Workaround::kEveryOp, with_broadcast_inputs, broadcasts_over_many_axes},
    {"BroadcastTo", broadcast_by_tiling, has_many_axes},

    {"Softmax", on_rows, has_rank_above<5>},
    {"SparseSoftmaxCrossEntropyWithLogits", on_rows, is_not_matrix},
    {"ArgMax|ArgMin", find_extreme_in_three_axes, has_rank_above<7>},
    {"Pad|PadV2", pad_each_axis, has_rank_above<6>},

    {"GatherNd|ScatterNd|TensorScatterAdd|TensorScatterUpdate", refuse_tuples, has_unusual_tuples},
    {"ScatterNd|TensorScatterAdd|TensorScatterUpdate", scatter_list_of_one, scatters_one_tuple},
    {"GatherNd", repeat_table, has_empty_tuples},
    {"GatherNd", gather_from_padded, may_ignore_indices_into_nothing},
    {"UnsortedSegmentSum", with_scalar_segments, has_vector_of_segments},
    {"MatrixBandPart", with_band_inside, may_have_wide_band},
    {"OneHot", with_axis_from_start, counts_axis_from_end},
    {"Einsum", with_full_equation, has_informal_equation},
    {"Einsum", refuse_diagonal, takes_diagonal_of_many_axes},

    {"DepthwiseConv2dNative", depthwise_as_plain_convolution, has_unequal_strides},
    {"Conv2DBackpropInput|DepthwiseConv2dNative", without_dilations, is_dilated},
};

}  // namespace

std::span<const Workaround> kernel_workarounds() { return kKernelWorkarounds; }

}  // namespace tapeflow::graphdef
