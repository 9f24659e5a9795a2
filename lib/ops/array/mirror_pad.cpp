// Mirrored padding, as a gather along each padded axis.
#include "tapeflow/mirror_pad.hpp"

#include <algorithm>

#include "lib/ops/support/extent_formula.hpp"
#include "lib/ops/support/extents.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"

namespace tapeflow {
namespace {

// For each position of the padded axis, the position of the input that it shows. The pattern is periodic: the axis
// forwards, and then backwards.
Tensor mirrored_positions(const Tensor& extent, int64_t before, int64_t after, MirrorMode mode) {
  const bool repeats_edges = mode == MirrorMode::symmetric;
  const Tensor period = maximum(2 * extent - (repeats_edges ? 0 : 2), 1);
  const Tensor padded_extent = compute_extent({extent}, [&] { return extent + before + after; });
  const Tensor phase = floormod(range(padded_extent) - before, period);
  return where(phase < extent, phase, period - phase - (repeats_edges ? 1 : 0));
}

}  // namespace

Tensor mirror_pad(const Tensor& x, const Paddings& paddings, MirrorMode mode) {
  const Tensor given = paddings.tensor();
  if (!is_integer(given.dtype()) || given.shape() != Shape{x.rank(), 2}) {
    fail("mirror_pad: the paddings must be a pair of integers for each axis of {}, but are {}", x.shape(),
         describe(given));
  }
  const std::vector<int64_t> amounts = fixed_ints(given);

  // From the last axis to the first, so that the gathers of short runs work on the least data.
  Tensor padded = x;
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    const int64_t before = amounts[2 * int64_t{axis}];
    const int64_t after = amounts[2 * int64_t{axis} + 1];
    if (before == 0 && after == 0) continue;

    constexpr int64_t kMostPadding = int64_t{1} << 40;  // It keeps the sums of extents from overflowing.
    if (std::min(before, after) < 0 || std::max(before, after) > kMostPadding) {
      fail("mirror_pad: the amounts must be from 0 to 2^40, but axis {} has {} and {}", axis, before, after);
    }
    const bool is_only_empty_axis = x.shape().dim(axis) == 0 && std::ranges::count(padded.shape(), 0) == 1;
    if (is_only_empty_axis) {
      fail("mirror_pad: axis {} of {} is empty, so there is nothing to mirror", axis, x.shape());
    }
    padded = gather(padded, mirrored_positions(extent_of(x, axis), before, after, mode), axis);
  }
  return padded;
}

}  // namespace tapeflow
