#include "lib/ops/nn/windows.hpp"

#include <algorithm>
#include <limits>

#include "lib/core/tensor_impl.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/op.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

// With no number above this, the positions of taps cannot overflow.
constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();

Padding padding_attr(const OpAttributes& call) {
  const auto name = call.attr<std::string>("padding");
  const auto& defs = call.op().signature().attrs;
  const bool has_list =
      std::any_of(defs.begin(), defs.end(), [](auto& def) { return def.name == "explicit_paddings"; });
  const auto list = has_list ? call.attr<std::vector<int64_t>>("explicit_paddings") : std::vector<int64_t>();
  if (name != "EXPLICIT") {
    if (!list.empty()) fail("explicit_paddings is {}, but padding is {}, not EXPLICIT", list_to_string(list), name);
    return name == "SAME" ? Padding::same : Padding::valid;
  }
  const auto in_range = [](int64_t amount) { return amount >= 0 && amount <= kLargest; };
  if (list.size() != 8 || !std::all_of(list.begin(), list.end(), in_range) ||
      list[0] + list[1] + list[6] + list[7] != 0) {
    fail("explicit_paddings must be [0, 0, top, bottom, left, right, 0, 0] with amounts from 0 to {}, but is {}",
         kLargest, list_to_string(list));
  }
  return Padding::exactly(list[2], list[3], list[4], list[5]);
}

// Fills in the padding and output of an axis, or gives false if the window does not fit.
bool place_windows(kernels::WindowAxis& axis, bool same, int64_t before, int64_t after) {
  if (axis.input == Shape::kUnknown || (!same && axis.taps == Shape::kUnknown)) return true;
  if (same) {
    axis.output = (axis.input + axis.stride - 1) / axis.stride;
    axis.padding = std::max<int64_t>(0, axis.span(axis.output) - axis.input) / 2;
    return true;
  }
  const int64_t room = before + axis.input + after - axis.span(1);
  axis.output = room / axis.stride + 1;
  axis.padding = before;
  return room >= 0;
}

}  // namespace

Size2D spatial_attr(const OpAttributes& call, std::string_view name) {
  const auto layout = call.attr<std::string>("data_format");
  if (layout != "NHWC") fail("the layout {} is not supported; transpose the images to NHWC", layout);
  const auto list = call.attr<std::vector<int64_t>>(name);
  if (list.size() != 4 || list[0] != 1 || list[3] != 1 || std::min(list[1], list[2]) < 1 ||
      std::max(list[1], list[2]) > kLargest) {
    fail("{} must be [1, height, width, 1] with numbers from 1 to {}, but is {}", name, kLargest, list_to_string(list));
  }
  return {list[1], list[2]};
}

kernels::Windows windows_over(const OpAttributes& call, const Shape& images, Size2D taps, Size2D dilations) {
  if (images.rank() != 4) fail("the input must be [batch, height, width, channels], but has shape {}", images);
  if (taps.height == 0 || taps.width == 0 || std::max(taps.height, taps.width) > kLargest) {
    fail("a window must have from 1 to {} taps each way, but has {} by {}", kLargest, taps.height, taps.width);
  }
  const Size2D strides = spatial_attr(call, "strides");
  const Padding padding = padding_attr(call);
  const auto [top, bottom, left, right] = padding.amounts();
  kernels::Windows windows = {images.dim(0),
                              {images.dim(1), Shape::kUnknown, taps.height, strides.height, dilations.height},
                              {images.dim(2), Shape::kUnknown, taps.width, strides.width, dilations.width},
                              images.dim(3)};
  const bool same = padding == Padding::same;
  if (!place_windows(windows.rows, same, top, bottom) || !place_windows(windows.columns, same, left, right)) {
    fail("a window that spans {} by {} does not fit in an input of shape {}; use a smaller window or more padding",
         windows.rows.span(1), windows.columns.span(1), images);
  }
  return windows;
}

Shape shape_of_outputs(const kernels::Windows& windows, int64_t channels) {
  return {windows.batch, windows.rows.output, windows.columns.output, channels};
}

Attr spatial_list(Size2D size) { return std::vector<int64_t>{1, size.height, size.width, 1}; }

Attr padding_name(const Padding& padding) {
  if (padding == Padding::same) return "SAME";
  return padding == Padding::valid ? "VALID" : "EXPLICIT";
}

Attr padding_list(const Padding& padding) {
  if (padding == Padding::same || padding == Padding::valid) return std::vector<int64_t>();
  const auto [top, bottom, left, right] = padding.amounts();
  return std::vector<int64_t>{0, 0, top, bottom, left, right, 0, 0};
}

Tensor int32_sizes(const Tensor& extents) { return narrow_extents("a convolution's or a pool's shape", extents); }

Tensor sequences_as_images(std::string_view function, const Tensor& sequences) {
  if (sequences.shape().rank() != 3) {
    fail("{}: the input must be [batch, length, channels], but has shape {}", function, sequences.shape());
  }
  return expand_dims(sequences, 1);
}

Tensor filter_as_row(std::string_view function, const Tensor& filter) {
  if (filter.shape().rank() != 3) {
    fail("{}: the filters must be [width, channels, channels], but have shape {}", function, filter.shape());
  }
  return expand_dims(filter, 0);
}

Tensor images_as_sequences(const Tensor& images) { return squeeze(images, 1); }

Padding padding_along_row(std::string_view function, const Padding& padding) {
  const auto [top, bottom, left, right] = padding.amounts();
  if (top != left || bottom != right) {
    fail("{}: a sequence has two ends, but the padding has four sides; use Padding::exactly(before, after)", function);
  }
  return padding == Padding::same ? padding : Padding::exactly(0, 0, left, right);
}

}  // namespace tapeflow
