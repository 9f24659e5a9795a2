#include "lib/onnx/save/value.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace tapeflow::onnx::save {

Layout axis_range(int begin, int end) {
  Layout axes(end - begin);
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

Layout plain_layout(int rank) { return axis_range(0, rank); }

Layout concatenated(std::initializer_list<Layout> parts) {
  Layout whole;
  for (const Layout& part : parts) whole.insert(whole.end(), part.begin(), part.end());
  return whole;
}

int position_in(const Layout& layout, int axis) {
  const auto found = std::ranges::find(layout, axis);
  return found == layout.end() ? kNoAxis : static_cast<int>(found - layout.begin());
}

Tensor Value::known() const {
  return !stored->is_variable && layout == plain_layout(rank()) ? stored->elements : Tensor();
}

Layout Value::full_layout() const {
  Layout full = layout;
  std::erase(full, kNoAxis);
  for (int axis = 0; axis < rank(); ++axis) {
    if (stores(axis)) continue;
    // It goes where it is in the value: before the next axis that is stored, or else last.
    int next = axis + 1;
    while (next < rank() && !stores(next)) ++next;
    full.insert(std::ranges::find(full, next), axis);
  }
  return full;
}

Value Value::transposed(const Layout& permutation) const {
  Value view = *this;
  for (int axis = 0; axis < rank(); ++axis) view.shape.set(axis, shape.dim(permutation[axis]));
  for (int& axis : view.layout) axis = position_in(permutation, axis);
  return view;
}

Value Value::with_unit_axis(int axis) const {
  Value view = *this;
  std::vector<int64_t> extents = shape.to_vector();
  extents.insert(extents.begin() + axis, 1);
  view.shape = extents;
  for (int& other : view.layout) {
    if (other >= axis) ++other;
  }
  return view;
}

Value Value::without_axis(int axis) const {
  Value view = *this;
  std::vector<int64_t> extents = shape.to_vector();
  extents.erase(extents.begin() + axis);
  view.shape = extents;
  for (int& other : view.layout) {
    if (other == axis) other = kNoAxis;
    if (other > axis) --other;
  }
  return view;
}

Value Value::with_rank(int wanted) const { return rank() < wanted ? with_unit_axis(0).with_rank(wanted) : *this; }

const Value& leading_value(std::span<const Value> values, int rank) {
  // Constants and variables are rearranged once, when the model is loaded. Of the others, a value that is out of order
  // comes from a convolution, and most likely leads to another.
  const auto preference = [&](const Value& value) {
    const auto large_axes = std::ranges::count_if(value.shape, [](int64_t extent) { return extent != 1; });
    const bool is_computed = !value.stored->elements.defined();
    return std::tuple(value.rank() == rank, is_computed, large_axes, !std::ranges::is_sorted(value.full_layout()));
  };
  return *std::ranges::max_element(values, {}, preference);
}

}  // namespace tapeflow::onnx::save
