#include "lib/ops/support/axis.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/folding.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

/// Whether a transposition changes the order of the axes whose extent may differ from 1.
bool reorders_elements(const Shape& shape, std::vector<int64_t> permutation) {
  std::erase_if(permutation, [&](int64_t axis) { return shape.dim(axis) == 1; });
  return !std::ranges::is_sorted(permutation);
}

}  // namespace

kernels::AroundAxis around_axis(const Shape& shape, int64_t axis) {
  const int middle = normalize_axis(axis, shape.rank());
  kernels::AroundAxis extents = {.outer = 1, .extent = shape[middle], .inner = 1};
  for (int before = 0; before < middle; ++before) extents.outer *= shape[before];
  for (int after = middle + 1; after < shape.rank(); ++after) extents.inner *= shape[after];
  return extents;
}

std::optional<int> axis_input(const OpCall& call, int input) {
  const auto axis = int_input(call, input, "the axis");
  if (!axis) return std::nullopt;
  return normalize_axis(*axis, call.shape(0).rank());
}

Shape without_axis(const Shape& shape, int64_t axis) {
  const int dropped = normalize_axis(axis, shape.rank());
  Shape rest;
  for (int other = 0; other < shape.rank(); ++other) {
    if (other != dropped) rest.push_back(shape.dim(other));
  }
  return rest;
}

void require_room_for_positions(int64_t extent, DType index_type) {
  if (index_type == int32 && extent > std::numeric_limits<int32_t>::max()) {
    fail("positions among {} elements do not fit in int32; ask for int64, if the function has such an option", extent);
  }
}

Tensor swap_with_last(const OpDef& op, const Tensor& x, int64_t axis) {
  const int other = axis_of(op.name(), axis, x);
  if (other == x.rank() - 1) return x;
  std::vector<int64_t> order = axes_between(0, x.rank());
  std::swap(order[other], order.back());
  return transpose(x, order);
}

Tensor with_axis_moved(const Tensor& x, int from, int to) {
  if (from == to) return x;
  std::vector<int64_t> order = axes_between(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  if (reorders_elements(x.shape(), order)) return transpose(x, order);

  // A reshape copies nothing.
  Tensors extents;
  for (const int64_t axis : order) extents.push_back(extent_of(x, static_cast<int>(axis)));
  return reshape_to_extents(x, extents);
}

Tensor with_trailing_axes(Tensor x, int rank) {
  while (x.rank() < rank) x = expand_dims(x, -1);
  return x;
}

std::vector<int64_t> axes_between(int begin, int end) {
  std::vector<int64_t> axes(end - begin);
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

}  // namespace tapeflow
