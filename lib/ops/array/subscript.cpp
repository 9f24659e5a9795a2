// NumPy-style indexing and masks, made of slices and gathers.
#include <algorithm>
#include <numeric>

#include "lib/ops/array/broadcast.hpp"
#include "lib/ops/support/extents.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"

namespace tapeflow {
namespace {

using detail::Index;
using Kind = Index::Kind;

bool is_mask(const Index& index) { return index.kind == Kind::tensor && index.tensor->dtype() == boolean; }

/// Whether `slice_by` leaves the index's axes as they are.
bool keeps_axes_whole(const Index& index) {
  if (index.kind == Kind::position || index.kind == Kind::new_axis) return false;
  return !index.slice.start && !index.slice.stop && index.slice.step == 1;
}

int axes_used_by(const Index& index) {
  if (index.kind == Kind::new_axis || index.kind == Kind::ellipsis) return 0;
  return is_mask(index) ? index.tensor->rank() : 1;
}

/// Applies all indices but the tensors, whose axes it keeps whole.
Tensor slice_by(const Tensor& x, std::span<const Index> indices) {
  std::vector<int64_t> begin;
  std::vector<int64_t> end;
  std::vector<int64_t> strides;
  StridedSliceOptions masks;
  for (const Index& index : indices) {
    for (int i = 0; i < std::max(axes_used_by(index), 1); ++i) {
      const int64_t bit = int64_t{1} << begin.size();
      const bool is_position = index.kind == Kind::position;
      begin.push_back(is_position ? index.position : index.slice.start.value_or(0));
      end.push_back(index.slice.stop.value_or(0));
      strides.push_back(index.slice.step);
      if (is_position) masks.shrink_axis_mask |= bit;
      if (!is_position && !index.slice.start) masks.begin_mask |= bit;
      if (!is_position && !index.slice.stop) masks.end_mask |= bit;
      if (index.kind == Kind::new_axis) masks.new_axis_mask |= bit;
      if (index.kind == Kind::ellipsis) masks.ellipsis_mask |= bit;
    }
  }
  return strided_slice(x, begin, end, strides, masks);
}

/// Tensors of positions, and the axis along which each picks.
struct Pickers {
  Tensors positions;
  std::vector<int64_t> axes;
};

void add_positions(Pickers& pickers, const Tensor& x, int axis, const Tensor& index) {
  if (!is_integer(index.dtype())) fail("indexing: an index must be an integer or bool, not {}", describe(index));
  const Tensor wide = cast(index, int64);
  const Tensor extent = extent_of(x, axis);
  // One that is too negative stays as it is, so that the error shows it.
  pickers.positions.push_back(where(logical_and(less(wide, 0), greater_equal(wide, -extent)), wide + extent, wide));
  pickers.axes.push_back(axis);
}

void add_mask(Pickers& pickers, const Tensor& x, int axis, const Tensor& mask, std::string_view function) {
  if (mask.rank() == 0 || !sub_shape(x.shape(), axis, axis + mask.rank()).is_compatible_with(mask.shape())) {
    fail("{}: a mask of shape {} does not fit {} from axis {} on", function, mask.shape(), x.shape(), axis);
  }
  const Tensor checked = checked_when_run(mask, dims_between(x, axis, axis + mask.rank()));
  for (Tensor& positions : unstack(where(checked), 1)) {
    pickers.positions.push_back(std::move(positions));
    pickers.axes.push_back(axis++);
  }
}

/// Replaces the picked axes by those of the broadcast positions, which go after `place` of the other axes.
Tensor pick(const Tensor& x, const Pickers& pickers, int64_t place) {
  if (pickers.axes.size() == 1 && place == pickers.axes[0]) return gather(x, pickers.positions[0], place);
  Tensor zero = zeros_like(pickers.positions[0]);
  for (size_t i = 1; i < pickers.positions.size(); ++i) zero = zero * pickers.positions[i];
  Tensors broadcast;
  for (const Tensor& positions : pickers.positions) broadcast.push_back(positions + zero);

  std::vector<int64_t> order = pickers.axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::find(order.begin(), order.end(), axis) == order.end()) order.push_back(axis);
  }
  const bool in_order = std::is_sorted(order.begin(), order.end());
  Tensor picked = gather_nd(in_order ? x : transpose(x, order), stack(broadcast, -1));
  if (place == 0) return picked;
  order.resize(picked.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + zero.rank(), order.begin() + zero.rank() + place);
  return transpose(picked, order);
}

/// NumPy puts the picked axes first unless all tensors and positions stand side by side.
bool picks_in_place(std::span<const Index> indices) {
  const auto picks = [](const Index& index) { return index.kind == Kind::tensor || index.kind == Kind::position; };
  const auto after_first_run =
      std::find_if_not(std::find_if(indices.begin(), indices.end(), picks), indices.end(), picks);
  return std::none_of(after_first_run, indices.end(), picks);
}

}  // namespace

Tensor Tensor::subscript(std::initializer_list<Index> indices) const {
  int used = 0;
  for (const Index& index : indices) used += axes_used_by(index);
  if (used > rank()) fail("indexing: {} indices are too many for {}", used, shape());
  if (indices.size() > 2 * Shape::kMaxRank + 1)
    fail("indexing: {} indices are too many for any tensor", indices.size());
  const auto tensors =
      std::count_if(indices.begin(), indices.end(), [](const Index& i) { return i.kind == Kind::tensor; });
  const auto ellipses =
      std::count_if(indices.begin(), indices.end(), [](const Index& i) { return i.kind == Kind::ellipsis; });
  // A slice that takes everything would copy the whole tensor, for a gather that may take little of it.
  const bool only_gathers =
      tensors > 0 && ellipses <= 1 && std::all_of(indices.begin(), indices.end(), keeps_axes_whole);
  Tensor sliced = only_gathers ? *this : slice_by(*this, indices);
  if (tensors == 0) return sliced;

  Pickers pickers;
  int axis = 0;
  for (const Index& index : indices) {
    if (is_mask(index)) {
      add_mask(pickers, sliced, axis, *index.tensor, "indexing");
    } else if (index.kind == Kind::tensor) {
      add_positions(pickers, sliced, axis, *index.tensor);
    }
    if (index.kind == Kind::ellipsis) {
      axis += rank() - used;
    } else if (index.kind != Kind::position) {
      axis += std::max(axes_used_by(index), 1);
    }
  }
  return pick(sliced, pickers, picks_in_place(indices) ? pickers.axes[0] : 0);
}

Tensor boolean_mask(const Tensor& x, const Tensor& mask, int64_t axis) {
  if (mask.dtype() != boolean) fail("boolean_mask: the mask must be bool, not {}", describe(mask));
  const int first = axis_of("boolean_mask", axis, x);
  Pickers pickers;
  add_mask(pickers, x, first, mask, "boolean_mask");
  return pick(x, pickers, first);
}

}  // namespace tapeflow
