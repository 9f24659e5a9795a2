#include "lib/ops/support/slicing.hpp"

#include <algorithm>

#include "lib/dispatch/checked_call.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/op.hpp"

namespace tapeflow {
namespace {

/// Whether the call is a batch of valid calls, each of which lacks the first `count` axes of every input and output.
bool is_batch_of_calls(const OpCall& call, ListOf<Input> inputs, int count) {
  const auto has_batch_axes = [&](const Shape& shape) {
    return shape.rank() >= count && sub_shape(shape, 0, count) == sub_shape(call.shape(0), 0, count);
  };
  Tensors examples;
  for (const Input& input : inputs) {
    const TensorImpl& batch = impl(*input);
    if (!has_batch_axes(batch.shape)) return false;
    examples.push_back(bare_tensor(batch.dtype, sub_shape(batch.shape, count)));
    impl(examples.back()).symbolic = true;
  }

  try {
    const std::vector<Input> example_inputs = inputs_of(examples);
    const CheckedCall example(call.op(), example_inputs, call.attrs());
    for (int output = 0; output < call.num_outputs(); ++output) {
      const Shape& shape = call.output_shape(output);
      if (!has_batch_axes(shape) || sub_shape(shape, count) != example.outputs[output].shape) return false;
    }
    return example.is_static();
  } catch (const Error&) {
    return false;
  }
}

/// Trait::maps_leading_axes does not say how many of a call's axes are such, but the shape rule does.
Slicings slice_leading_axes(const OpCall& call, ListOf<Input> inputs) {
  Slicings slicings;
  for (int axis = 0; !inputs.empty() && is_batch_of_calls(call, inputs, axis + 1); ++axis) {
    slicings.ways.push_back(
        {.inputs = std::vector(inputs.size(), axis), .outputs = std::vector(call.num_outputs(), axis)});
  }
  return slicings;
}

}  // namespace

Slicings slicings_of(const OpCall& call, ListOf<Input> inputs) {
  const OpDef& op = call.op();
  if (const auto rule = behaviour(op).slicing) return rule(call);
  if (is_elementwise(op)) return slice_by_broadcasting(call);
  if (op.has(Trait::maps_leading_axes)) return slice_leading_axes(call, inputs);
  return {};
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
