// Along which axes a call divides into independent parts. A plan uses that to run many ops on one slice of a batch
// after another (lib/plan/slices/).
#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "tapeflow/extend/op_def.hpp"

namespace tapeflow {
namespace detail {

/// One way to divide a call. For each input and output it has the axis that is cut, or one of the constants below. The
/// op, run on the same fraction of each input's cut axis, must give that fraction of each output's.
struct Slicing {
  /// An input that every slice reads all of.
  static constexpr int kWhole = -1;
  /// A floating value that is the sum of a term from each slice, as the gradient of a weight is.
  static constexpr int kSummed = -2;
  /// A constant input that holds the shape of the first output. Each slice gets its own.
  static constexpr int kOutputShape = -3;

  std::vector<int> inputs = {};
  std::vector<int> outputs = {};

  /// For an op whose results depend on their flat positions: the op that runs on a slice in its place. It takes two
  /// more int64 scalars, whose product is the position of the slice's first element.
  const OpDef* op_at_position = nullptr;
};

struct Slicings {
  std::vector<Slicing> ways = {};  // The one that is most likely to be along a batch comes first.
  double multiply_adds = 0;        // Only for ops whose time goes into matrix products.
};

}  // namespace detail

using detail::Slicing;
using detail::Slicings;

/// From the op's rule, or by broadcasting if it runs on the elementwise loops. The shapes must be known.
Slicings slicings_of(const OpCall& call);

/// Cuts the listed inputs and all outputs along one axis. The other inputs stay whole.
Slicing along_axis(const OpCall& call, int axis, std::initializer_list<int> cut_inputs);

/// The axis of an input that broadcasts to an axis of a result of that rank, or kWhole if the input repeats along it.
int axis_before_broadcast(const Shape& input, int result_rank, int result_axis);

/// The rule of an op whose output has an element for each position to which its inputs broadcast.
Slicings slice_by_broadcasting(const OpCall& call);

/// For an op whose inputs and outputs all start with the same `count` batch axes.
Slicings slice_leading_axes(const OpCall& call, int count);

/// The rule of such an op if it works on the last axes of its first input: one for rows, two for matrices.
template <int kLastAxes>
Slicings slice_before_last(const OpCall& call) {
  return slice_leading_axes(call, call.shape(0).rank() - kLastAxes);
}

/// For an op that works along one axis of the inputs [begin, end) and of its outputs, which all have the same rank.
Slicings slice_along_other_axes(const OpCall& call, int64_t axis, int begin, int end);

/// The rule of an op that crops or pads its first input, and so leaves alone each axis whose extent it keeps.
Slicings slice_along_unchanged_axes(const OpCall& call);

/// For an op that reduces some axes of its first input, given by one bit each, and drops them or leaves an extent of 1.
/// If it `is_sum`, it divides along those axes too.
Slicings slice_reduction(const OpCall& call, uint32_t reduced_axes, bool is_sum);

/// The rule of an op whose listed inputs, and whose outputs, have the batch as their first axis.
template <int... kInputs>
Slicings slice_first_axis(const OpCall& call) {
  return {.ways = {along_axis(call, 0, {kInputs...})}};
}

/// The same `slicings`, for an op that is given the shape of its output at that input.
Slicings with_output_shape_at(int input, Slicings slicings);

}  // namespace tapeflow
