#include "lib/ops/support/slicing.hpp"

#include <algorithm>

#include "lib/dispatch/op_access.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/op.hpp"

namespace tapeflow {

Slicings slicings_of(const OpCall& call) {
  if (const auto rule = behaviour(call.op()).slicing) return rule(call);
  return is_elementwise(call.op()) ? slice_by_broadcasting(call) : Slicings{};
}

Slicing along_axis(const OpCall& call, int axis, std::initializer_list<int> cut_inputs) {
  Slicing way{.inputs = std::vector(call.num_inputs(), Slicing::kWhole),
              .outputs = std::vector(call.num_outputs(), axis)};
  for (const int input : cut_inputs) way.inputs[input] = axis;
  return way;
}

int axis_before_broadcast(const Shape& input, int result_rank, int result_axis) {
  const int axis = result_axis - (result_rank - input.rank());
  return axis < 0 || input[axis] == 1 ? Slicing::kWhole : axis;
}

Slicings slice_by_broadcasting(const OpCall& call) {
  const int rank = call.output_shape().rank();
  Slicings slicings;
  for (int axis = 0; axis < rank; ++axis) {
    Slicing way{.outputs = {axis}};
    for (int input = 0; input < call.num_inputs(); ++input) {
      way.inputs.push_back(axis_before_broadcast(call.shape(input), rank, axis));
    }
    slicings.ways.push_back(std::move(way));
  }
  return slicings;
}

Slicings slice_leading_axes(const OpCall& call, int count) {
  Slicings slicings;
  for (int axis = 0; axis < count; ++axis) {
    slicings.ways.push_back(
        {.inputs = std::vector(call.num_inputs(), axis), .outputs = std::vector(call.num_outputs(), axis)});
  }
  return slicings;
}

Slicings slice_along_other_axes(const OpCall& call, int64_t axis, int begin, int end) {
  const int rank = call.shape(begin).rank();
  Slicings slicings;
  for (int other = 0; other < rank; ++other) {
    if (other == normalize_axis(axis, rank)) continue;
    Slicing way = along_axis(call, other, {});
    std::fill(way.inputs.begin() + begin, way.inputs.begin() + end, other);
    slicings.ways.push_back(std::move(way));
  }
  return slicings;
}

Slicings slice_along_unchanged_axes(const OpCall& call) {
  Slicings slicings;
  for (int axis = 0; axis < call.shape(0).rank(); ++axis) {
    if (call.shape(0)[axis] == call.output_shape()[axis]) slicings.ways.push_back(along_axis(call, axis, {0}));
  }
  return slicings;
}

Slicings slice_reduction(const OpCall& call, uint32_t reduced_axes, bool is_sum) {
  const int rank = call.shape(0).rank();
  const bool keeps_axes = call.output_shape().rank() == rank;
  Slicings slicings;
  int output_axis = 0;
  for (int axis = 0; axis < rank; ++axis) {
    const bool is_reduced = (reduced_axes >> axis & 1U) != 0;
    Slicing way = along_axis(call, axis, {0});
    way.outputs = {is_reduced ? Slicing::kSummed : output_axis};
    if (!is_reduced || is_sum) slicings.ways.push_back(std::move(way));
    if (!is_reduced || keeps_axes) ++output_axis;
  }
  return slicings;
}

Slicings with_output_shape_at(int input, Slicings slicings) {
  for (Slicing& way : slicings.ways) way.inputs[input] = Slicing::kOutputShape;
  return slicings;
}

}  // namespace tapeflow
