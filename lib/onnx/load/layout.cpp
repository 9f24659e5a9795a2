#include "lib/onnx/load/layout.hpp"

#include <algorithm>
#include <optional>
#include <tuple>

#include "lib/core/errors/fail.hpp"

namespace tapeflow::onnx {
namespace {

// A guess at how large a value is. An unknown extent is a batch or a length, and so probably not 1.
double likely_size(const Value& value) {
  constexpr double kLikelyExtent = 16;
  double size = 1;
  for (const int64_t extent : value.shape()) {
    size *= extent == Shape::kUnknown ? kLikelyExtent : static_cast<double>(extent);
  }
  return size;
}

// A run of axes of a reshape's input, and the run of axes of its result that holds the same elements.
struct Group {
  Order from;
  Order to;
};

// How many axes at the fronts of `rest` make the smallest group, or nothing if the unknown extents hide that.
std::optional<std::pair<size_t, size_t>> measure_group(const Group& rest, const Extents& from, const Extents& to) {
  if (!rest.to.empty() && to[rest.to[0]].is(1)) return std::pair(0, 1);
  if (!rest.to.empty() && !rest.from.empty() && from[rest.from[0]].is_same_as(to[rest.to[0]])) return std::pair(1, 1);

  size_t num_from = 0;
  size_t num_to = 0;
  int64_t from_size = 1;
  int64_t to_size = 1;
  const auto grow = [](const Order& axes, const Extents& extents, size_t& count, int64_t& size) {
    if (count == axes.size()) return false;
    const Extent& extent = extents[axes[count++]];
    return extent.is_known() && extent.number() > 0 && !__builtin_mul_overflow(size, extent.number(), &size);
  };
  do {
    const bool has_grown =
        from_size <= to_size ? grow(rest.from, from, num_from, from_size) : grow(rest.to, to, num_to, to_size);
    if (!has_grown) return std::nullopt;
  } while (from_size != to_size);
  return std::pair(num_from, num_to);
}

// Removes the first axes, and gives them in ascending order.
Order take_axes(Order& axes, size_t count) {
  const auto end = axes.begin() + static_cast<ptrdiff_t>(count);
  Order taken(axes.begin(), end);
  axes.erase(axes.begin(), end);
  std::ranges::sort(taken);
  return taken;
}

// Takes groups from the first axes, and then from the last. The axes that remain, with the unknown ones, are one group.
std::vector<Group> groups_of(const Extents& from, const Extents& to) {
  std::vector<Group> groups;
  Group rest{plain_order(static_cast<int>(from.size())), plain_order(static_cast<int>(to.size()))};
  for (int side = 0; side < 2; ++side) {
    while (const auto counts = measure_group(rest, from, to)) {
      groups.push_back({take_axes(rest.from, counts->first), take_axes(rest.to, counts->second)});
    }
    std::ranges::reverse(rest.from);
    std::ranges::reverse(rest.to);
  }
  groups.push_back(rest);
  return groups;
}

// Replaces an extent of -1, if the others and the value's are known.
void infer_missing_extent(const Value& value, Extents& extents) {
  const auto missing = std::ranges::find_if(extents, [](const Extent& extent) { return extent.is(-1); });
  if (missing == extents.end() || !value.shape().is_fully_defined()) return;
  Shape others = known_shape(extents);
  others.set(missing - extents.begin(), 1);
  if (!others.is_fully_defined() || others.num_elements() == 0) return;
  const int64_t size = value.stored().size();
  if (size % others.num_elements() == 0) *missing = size / others.num_elements();
}

}  // namespace

Order leading_order(const Values& values) {
  const auto weight = [](const Value& value) {
    const bool is_reordered = !std::ranges::is_sorted(value.order());
    return std::tuple(value.rank(), likely_size(value), is_reordered);
  };
  return std::ranges::max_element(values, {}, weight)->order();
}

Tensor aligned(const Value& value, const Order& order) {
  const int64_t missing_axes = std::ssize(order) - value.rank();
  if (missing_axes == 0) return value.in_order(order);

  // NumPy's broadcasting adds the missing axes in front. That suffices if those axes are also stored first.
  Order present;
  Extents extents;
  for (const int64_t axis : order) {
    const bool is_present = axis >= missing_axes;
    if (is_present) present.push_back(axis - missing_axes);
    if (!present.empty()) extents.push_back(is_present ? value.extent(axis - missing_axes) : 1);
  }
  const Tensor tensor = value.in_order(present);
  if (extents.size() == present.size()) return tensor;
  while (!extents.empty() && extents[0].is(1)) extents.erase(extents.begin());
  return reshape_to(tensor, extents);
}

Value elementwise(const Values& values, const std::function<Tensor(const Tensors&)>& function) {
  const Order order = leading_order(values);
  Tensors tensors;
  for (const Value& value : values) tensors.push_back(aligned(value, order));
  return {function(tensors), order};
}

Value reshaped(const Value& value, Extents extents) {
  infer_missing_extent(value, extents);
  const Shape from = value.shape();
  const Shape to = known_shape(extents);
  if (from.is_fully_defined() && to.is_fully_defined() && from.num_elements() != to.num_elements()) {
    fail("cannot reshape {} to {}", from, to);
  }
  if (std::ranges::is_sorted(value.order())) return reshape_to(value.stored(), extents);

  // Only within a group must the axes be in the model's order. Each group stays where its innermost axis is stored.
  std::vector<Group> groups = groups_of(value.extents(), extents);
  std::ranges::stable_sort(groups, {}, [&](const Group& group) {
    int64_t innermost = -1;
    for (const int64_t axis : group.from) {
      if (from.dim(axis) != 1) innermost = std::max(innermost, value.stored_axis(axis));
    }
    return innermost;
  });
  Group all;
  for (const Group& group : groups) {
    all.from.insert(all.from.end(), group.from.begin(), group.from.end());
    all.to.insert(all.to.end(), group.to.begin(), group.to.end());
  }
  Extents stored_extents;
  for (const int64_t axis : all.to) stored_extents.push_back(extents[axis]);
  return {reshape_to(value.in_order(all.from), stored_extents), all.to};
}

}  // namespace tapeflow::onnx
