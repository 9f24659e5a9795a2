#include "lib/onnx/load/ops/windows.hpp"

#include <algorithm>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow::onnx {
namespace {

constexpr int64_t kLargestSize = std::numeric_limits<int32_t>::max();

// From the amounts before and after each axis in turn. Known ones stay concrete, so that a trace knows the padded
// shape.
Tensor as_paddings(const Extents& amounts) {
  const Tensor list = as_tensor(amounts);
  return list.is_symbolic() ? reshape(list, {-1, 2}) : constant(list.to_vector<int64_t>(), {-1, 2});
}

}  // namespace

Tensor WindowAxis::starts() const { return positions_up_to(output()) * stride - before.tensor(); }

Tensor WindowAxis::positions() const { return expand_dims(starts(), 1) + positions_up_to(taps) * dilation; }

Windows::Windows(Attributes& attributes)
    : strides_(read_sizes(attributes, "strides", 1)),
      dilations_(read_sizes(attributes, "dilations", 1)),
      pads_(read_sizes(attributes, "pads", 0)) {}

Windows Windows::with_kernel(Attributes& attributes) {
  Windows windows(attributes);
  windows.kernel_shape_ = read_sizes(attributes, "kernel_shape", 1);
  windows.auto_pad_ = attributes.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
  const bool has_pads = std::ranges::any_of(windows.pads_, [](int64_t amount) { return amount > 0; });
  if (has_pads && windows.auto_pad_ != "NOTSET") fail("pads together with auto_pad = '{}'", windows.auto_pad_);
  return windows;
}

void Windows::share_padding(WindowAxis& axis, const Extent& total) const {
  axis.before = auto_pad_ == "SAME_UPPER" ? total / 2 : total - total / 2;
  axis.after = total - axis.before;
}

WindowAxes Windows::declared(const Extents& extents, const Integers& taps) const {
  const size_t count = extents.size();
  const auto is_size = [](int64_t size) { return size >= 1 && size <= kLargestSize; };
  if (taps.size() != count || !std::ranges::all_of(taps, is_size)) {
    fail("a window of {} does not suit {} spatial axes", list_to_string(taps), count);
  }
  if (!kernel_shape_.empty() && kernel_shape_ != taps) {
    fail("kernel_shape is {}, but the filters have {}", list_to_string(kernel_shape_), list_to_string(taps));
  }
  require_length("strides", strides_, count);
  require_length("dilations", dilations_, count);
  require_length("pads", pads_, 2 * count);

  WindowAxes axes;
  for (size_t i = 0; i < count; ++i) {
    axes.push_back({.input = extents[i],
                    .taps = taps[i],
                    .stride = strides_.empty() ? 1 : strides_[i],
                    .dilation = dilations_.empty() ? 1 : dilations_[i],
                    .before = pads_.empty() ? 0 : pads_[i],
                    .after = pads_.empty() ? 0 : pads_[count + i]});
  }
  return axes;
}

WindowAxes Windows::over(const Value& x, const Integers& taps) const {
  WindowAxes axes = declared(spatial_extents(x), taps);
  if (!pads_to_same_size()) return axes;
  for (WindowAxis& axis : axes) {
    const Extent after_last_start = (axis.input - 1) % axis.stride;
    share_padding(axis, max(axis.span() - 1 - after_last_start, 0));
  }
  return axes;
}

Integers read_sizes(Attributes& attributes, const std::string& name, int64_t least) {
  Integers sizes = attributes.integers(name);
  if (sizes.size() > size_t{2} * Shape::kMaxRank) fail("{} with {} numbers", name, sizes.size());
  for (const int64_t size : sizes) {
    if (size < least || size > kLargestSize) fail("{} = {}", name, list_to_string(sizes));
  }
  return sizes;
}

int64_t read_size(Attributes& attributes, const std::string& name, std::optional<int64_t> otherwise, int64_t least) {
  const int64_t size = otherwise ? attributes.integer(name, *otherwise) : attributes.required<int64_t>(name);
  if (size < least || size > kLargestSize) fail("{} = {}", name, size);
  return size;
}

void require_length(std::string_view name, const Integers& list, size_t length) {
  if (list.empty() || list.size() == length) return;
  fail("{} is {}, but the input needs {} numbers", name, list_to_string(list), length);
}

Extents spatial_extents(const Value& x) {
  if (x.rank() < 3) fail("the input must be [batch, channels, spatial axes...], but has shape {}", x.shape());
  Extents extents;
  for (int axis = 2; axis < x.rank(); ++axis) extents.push_back(x.extent(axis));
  return extents;
}

Integers taps_of(const Value& filters) {
  if (std::ranges::count(filters.shape(), 0) > 0) fail("the filters {} are empty", filters.shape());
  Integers taps;
  for (const Extent& extent : spatial_extents(filters)) taps.push_back(extent.number());
  return taps;
}

Value with_bias(const Tensor& images, const Value& bias) {
  if (!bias.defined()) return Value::from_channels_last(images);
  const Shape expected = {images.shape().dim(-1)};
  if (!bias.shape().is_compatible_with(expected)) fail("the bias has shape {}, not {}", bias.shape(), expected);
  return Value::from_channels_last(images + bias.tensor());
}

void require_room(const WindowAxes& axes) {
  for (const WindowAxis& axis : axes) {
    if (!axis.input.is_known() || axis.output().number() > 0) continue;
    fail("a window that spans {} does not fit in an extent of {} with a padding of {}", axis.span(),
         axis.input.number(), (axis.before + axis.after).number());
  }
}

bool has_known_padding(const WindowAxes& axes) {
  return std::ranges::all_of(axes,
                             [](const WindowAxis& axis) { return axis.before.is_known() && axis.after.is_known(); });
}

Padding padding_of(const WindowAxes& axes) {
  const WindowAxis rows = axes.size() == 2 ? axes.front() : WindowAxis{.input = 1};
  const WindowAxis& columns = axes.back();
  return Padding::exactly(rows.before.number(), rows.after.number(), columns.before.number(), columns.after.number());
}

Size2D size_of(const WindowAxes& axes, int64_t WindowAxis::*member) {
  return {axes.size() == 2 ? axes.front().*member : 1, axes.back().*member};
}

Tensor pad_with_zeros(const Tensor& images, WindowAxes& axes) {
  Extents amounts = {0, 0};
  Shape shape = images.shape();
  for (size_t i = 0; i < axes.size(); ++i) {
    WindowAxis& axis = axes[i];
    amounts.insert(amounts.end(), {axis.before, axis.after});
    axis.input = axis.before + axis.input + axis.after;
    axis.before = 0;
    axis.after = 0;
    shape.set(static_cast<int64_t>(i) + 1, known_shape({axis.input}).dim(0));
  }
  if (std::ranges::all_of(amounts, [](const Extent& amount) { return amount.is(0); })) return images;
  amounts.insert(amounts.end(), {0, 0});
  return with_shape(pad(images, as_paddings(amounts)), shape);
}

Tensor gather_or_zeros(const Tensor& x, const Tensor& positions, int64_t axis) {
  Extents amounts(size_t{2} * x.rank(), 0);
  amounts[2 * axis + 1] = 1;
  const Tensor end = extent_at(x, axis).tensor();
  return gather(pad(x, as_paddings(amounts)), where((positions >= 0) & (positions < end), positions, end), axis);
}

Tensor positions_up_to(const Extent& count) { return with_shape(range(count.tensor()), known_shape({count})); }

Tensor along_axis(const Tensor& vector, int64_t axis, int rank) {
  Extents extents(rank - axis, 1);
  extents[0] = extent_at(vector, 0);
  return reshape_to(vector, extents);
}

}  // namespace tapeflow::onnx
