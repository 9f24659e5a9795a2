// Splitting, merging and padding axes whose extents a graph may not know yet.
#pragma once

#include <string>

#include "lib/io/support/extent.hpp"
#include "lib/ops/support/extent_formula.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow::graphdef {

/// The same extent. It throws if that is below `least`, at the latest when the graph runs.
inline Extent at_least(const Extent& extent, int64_t least, const std::string& what) {
  const std::string message = what + " must be at least " + std::to_string(least) + ", but is {}";
  const Tensor number = extent.tensor();
  return Extent(compute_extent({number}, [&] { return ensure(number, number >= least, message, {number}); }));
}

/// The extents of all but the last `dropped` axes of `x`, and then `last`.
inline Extents extents_without(const Tensor& x, int dropped, const Extents& last = {}) {
  Extents extents;
  for (int axis = 0; axis < x.rank() - dropped; ++axis) extents.push_back(extent_at(x, axis));
  extents.insert(extents.end(), last.begin(), last.end());
  return extents;
}

/// Views `count` axes from `first` on as others, whose extents are `parts`.
inline Tensor replace_axes(const Tensor& x, int first, int count, const Extents& parts) {
  Extents extents = extents_without(x, x.rank() - first, parts);
  for (int axis = first + count; axis < x.rank(); ++axis) extents.push_back(extent_at(x, axis));
  return reshape_to(x, extents);
}

/// Views an axis and the next as one.
inline Tensor merge_with_next(const Tensor& x, int axis) {
  return replace_axes(x, axis, 2, {extent_at(x, axis) * extent_at(x, axis + 1)});
}

/// Pads one axis with zeros.
inline Tensor pad_axis(const Tensor& x, int axis, const Extent& before, const Extent& after) {
  Extents amounts(2 * int64_t{x.rank()}, 0);
  amounts[2 * int64_t{axis}] = before;
  amounts[2 * int64_t{axis} + 1] = after;
  Extents extents = extents_of(x);
  extents[axis] = before + extents[axis] + after;
  return with_shape(pad(x, reshape(as_tensor(amounts), {x.rank(), 2})), known_shape(extents));
}

}  // namespace tapeflow::graphdef
