// NumPy-style indexing, as in `x(1, tf::Slice{0, 2}, mask)`, and `boolean_mask`. These have no ops of their own.
//
// Indexing has two stages. One strided slice applies the positions, slices, new axes and the ellipsis (NumPy's "basic
// indexing"). Then one gather applies the tensors of positions and the masks ("advanced indexing").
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

// A position for every axis of the input, a new axis for every axis of the result, and an ellipsis.
constexpr size_t kMaxIndices = 2 * Shape::kMaxRank + 1;

bool is_mask(const Index& index) { return index.kind == Kind::tensor && index.tensor->dtype() == boolean; }

/// Whether the first stage leaves the index's axes as they are.
bool keeps_axes_whole(const Index& index) {
  if (index.kind == Kind::position || index.kind == Kind::new_axis) return false;
  return !index.slice.start && !index.slice.stop && index.slice.step == 1;
}

/// How many axes of the input an index consumes. An ellipsis gets those that the others leave, and counts as none.
int axes_used_by(const Index& index) {
  if (index.kind == Kind::new_axis || index.kind == Kind::ellipsis) return 0;
  return is_mask(index) ? index.tensor->rank() : 1;
}

/// How many entries of the strided slice an index becomes: one, or for a mask one for each of its axes.
int entries_for(const Index& index) { return std::max(axes_used_by(index), 1); }

/// The first stage. The axes that tensors and masks index are kept whole.
Tensor apply_basic_indices(const Tensor& x, std::span<const Index> indices) {
  std::vector<int64_t> begin;
  std::vector<int64_t> end;
  std::vector<int64_t> strides;
  StridedSliceOptions masks;
  for (const Index& index : indices) {
    for (int i = 0; i < entries_for(index); ++i) {
      const int64_t bit = int64_t{1} << begin.size();
      if (index.kind == Kind::position) {
        begin.push_back(index.position);
        masks.shrink_axis_mask |= bit;
      } else {
        begin.push_back(index.slice.start.value_or(0));
        if (!index.slice.start) masks.begin_mask |= bit;
        if (!index.slice.stop) masks.end_mask |= bit;
      }
      end.push_back(index.slice.stop.value_or(0));
      strides.push_back(index.slice.step);
      if (index.kind == Kind::new_axis) masks.new_axis_mask |= bit;
      if (index.kind == Kind::ellipsis) masks.ellipsis_mask |= bit;
    }
  }
  return strided_slice(x, begin, end, strides, masks);
}

/// The input of the second stage: `positions[i]` holds int64 positions along `axes[i]`. They broadcast together.
struct AdvancedIndices {
  Tensors positions;
  std::vector<int64_t> axes;
};

void add_positions(AdvancedIndices& advanced, const Tensor& x, int axis, const Tensor& index) {
  if (!is_integer(index.dtype())) fail("indexing: an index must be an integer or bool, not {}", describe(index));
  const Tensor wide = cast(index, int64);
  const Tensor extent = extent_of(x, axis);
  // A negative position counts from the end. One below -extent stays as it is, so that the gather's error shows it.
  advanced.positions.push_back(where(logical_and(less(wide, 0), greater_equal(wide, -extent)), wide + extent, wide));
  advanced.axes.push_back(axis);
}

/// A mask stands for the positions of its true elements, with one vector for each of its axes.
void add_mask(AdvancedIndices& advanced, const Tensor& x, int axis, const Tensor& mask, std::string_view function) {
  if (mask.rank() == 0 || !sub_shape(x.shape(), axis, axis + mask.rank()).is_compatible_with(mask.shape())) {
    fail("{}: a mask of shape {} does not fit {} from axis {} on", function, mask.shape(), x.shape(), axis);
  }
  const Tensor checked = require_shape_at_run_time(mask, dims_between(x, axis, axis + mask.rank()));
  Tensors positions = unstack(where(checked), 1);
  for (int i = 0; i < mask.rank(); ++i) {
    advanced.positions.push_back(std::move(positions[i]));
    advanced.axes.push_back(axis + i);
  }
}

/// Collects the tensors and masks among `indices`, with their axes in `sliced`, the result of the first stage.
AdvancedIndices advanced_indices_of(const Tensor& sliced, std::span<const Index> indices, int ellipsis_axes) {
  AdvancedIndices advanced;
  int axis = 0;
  for (const Index& index : indices) {
    if (is_mask(index)) {
      add_mask(advanced, sliced, axis, *index.tensor, "indexing");
    } else if (index.kind == Kind::tensor) {
      add_positions(advanced, sliced, axis, *index.tensor);
    }

    // The first stage dropped the axis of a position.
    if (index.kind == Kind::ellipsis) {
      axis += ellipsis_axes;
    } else if (index.kind != Kind::position) {
      axis += entries_for(index);
    }
  }
  return advanced;
}

/// Broadcasts integer tensors to their common shape by adding zeros of that shape, which works for unknown extents too.
Tensors broadcast_together(const Tensors& tensors) {
  Tensor common_zeros = zeros_like(tensors[0]);
  for (size_t i = 1; i < tensors.size(); ++i) common_zeros = common_zeros * tensors[i];
  Tensors broadcast;
  for (const Tensor& tensor : tensors) broadcast.push_back(tensor + common_zeros);
  return broadcast;
}

/// A permutation that puts `front` first, and keeps the other axes in order.
std::vector<int64_t> axes_first(const std::vector<int64_t>& front, int rank) {
  std::vector<int64_t> order = front;
  for (int axis = 0; axis < rank; ++axis) {
    if (std::ranges::find(front, axis) == front.end()) order.push_back(axis);
  }
  return order;
}

/// The second stage. The indexed axes are replaced by those of the broadcast positions, which start at `result_axis`.
Tensor apply_advanced_indices(const Tensor& x, const AdvancedIndices& advanced, int64_t result_axis) {
  const bool is_plain_gather = advanced.axes.size() == 1 && result_axis == advanced.axes[0];
  if (is_plain_gather) return gather(x, advanced.positions[0], result_axis);

  // `gather_nd` indexes the leading axes of its input, and puts the axes of the positions first in its result.
  const Tensors positions = broadcast_together(advanced.positions);
  const Tensor tuples = stack(positions, -1);
  const std::vector<int64_t> input_order = axes_first(advanced.axes, x.rank());
  Tensor gathered = gather_nd(std::ranges::is_sorted(input_order) ? x : transpose(x, input_order), tuples);
  if (result_axis == 0) return gathered;

  std::vector<int64_t> result_order(gathered.rank());
  std::iota(result_order.begin(), result_order.end(), 0);
  const auto first_other_axis = result_order.begin() + positions[0].rank();
  std::rotate(result_order.begin(), first_other_axis, first_other_axis + result_axis);
  return transpose(gathered, result_order);
}

/// Whether no slice, new axis or ellipsis separates the tensors and positions. If none does, NumPy leaves their axes
/// where they are in the result. Otherwise it moves them to the front.
bool are_advanced_indices_adjacent(std::span<const Index> indices) {
  const auto is_advanced = [](const Index& index) {
    return index.kind == Kind::tensor || index.kind == Kind::position;
  };
  const auto first = std::find_if(indices.begin(), indices.end(), is_advanced);
  const auto end_of_run = std::find_if_not(first, indices.end(), is_advanced);
  return std::none_of(end_of_run, indices.end(), is_advanced);
}

}  // namespace

Tensor Tensor::subscript(std::initializer_list<Index> indices) const {
  int used_axes = 0;
  for (const Index& index : indices) used_axes += axes_used_by(index);
  if (used_axes > rank()) fail("indexing: {} indices are too many for {}", used_axes, shape());
  if (indices.size() > kMaxIndices) fail("indexing: {} indices are too many for any tensor", indices.size());

  const bool has_tensors = std::ranges::count(indices, Kind::tensor, &Index::kind) > 0;
  if (!has_tensors) return apply_basic_indices(*this, indices);

  // A slice that takes everything would copy the whole tensor, although the gather may read little of it. With two
  // ellipses the slice runs anyway, to refuse them.
  const auto ellipses = std::ranges::count(indices, Kind::ellipsis, &Index::kind);
  const bool can_skip_slice = ellipses <= 1 && std::ranges::all_of(indices, keeps_axes_whole);
  const Tensor sliced = can_skip_slice ? *this : apply_basic_indices(*this, indices);

  const AdvancedIndices advanced = advanced_indices_of(sliced, indices, /*ellipsis_axes=*/rank() - used_axes);
  const int64_t result_axis = are_advanced_indices_adjacent(indices) ? advanced.axes[0] : 0;
  return apply_advanced_indices(sliced, advanced, result_axis);
}

Tensor boolean_mask(const Tensor& x, const Tensor& mask, int64_t axis) {
  if (mask.dtype() != boolean) fail("boolean_mask: the mask must be bool, not {}", describe(mask));
  const int first_axis = axis_of("boolean_mask", axis, x);
  AdvancedIndices advanced;
  add_mask(advanced, x, first_axis, mask, "boolean_mask");
  return apply_advanced_indices(x, advanced, first_axis);
}

}  // namespace tapeflow
