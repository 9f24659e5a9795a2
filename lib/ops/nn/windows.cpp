#include "lib/ops/nn/windows.hpp"

#include <algorithm>
#include <limits>

#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/op.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

// The limit on window sizes, strides, dilations and padding. It keeps the positions of taps from overflowing an int64.
constexpr int64_t kMaxAmount = std::numeric_limits<int32_t>::max();

// Empty for an op that lacks the attribute, as the average pools do.
std::vector<int64_t> explicit_paddings_attr(const OpAttributes& call) {
  for (const AttrDef& def : call.op().signature().attrs) {
    if (def.name == "explicit_paddings") return call.attr<std::vector<int64_t>>(def.name);
  }
  return {};
}

// The list has the amounts before and after each of the four axes. The batch and the channels cannot be padded.
bool is_valid_padding_list(const std::vector<int64_t>& list) {
  const auto in_range = [](int64_t amount) { return amount >= 0 && amount <= kMaxAmount; };
  if (list.size() != 8 || !std::all_of(list.begin(), list.end(), in_range)) return false;
  return list[0] == 0 && list[1] == 0 && list[6] == 0 && list[7] == 0;
}

Padding padding_attr(const OpAttributes& call) {
  const auto name = call.attr<std::string>("padding");
  const std::vector<int64_t> list = explicit_paddings_attr(call);
  if (name != "EXPLICIT") {
    if (!list.empty()) fail("explicit_paddings is {}, but padding is {}, not EXPLICIT", list_to_string(list), name);
    return name == "SAME" ? Padding::same : Padding::valid;
  }
  if (!is_valid_padding_list(list)) {
    fail("explicit_paddings must be [0, 0, top, bottom, left, right, 0, 0] with amounts from 0 to {}, but is {}",
         kMaxAmount, list_to_string(list));
  }
  return Padding::exactly(list[2], list[3], list[4], list[5]);
}

// An axis whose output extent and padding are still to be set.
kernels::WindowAxis unplaced_axis(int64_t input, int64_t taps, int64_t stride, int64_t dilation) {
  return {.input = input, .output = kUnknown, .taps = taps, .stride = stride, .dilation = dilation};
}

// Sets the output extent and the padding of an axis for Padding::same, unless its input extent is unknown.
void place_with_same_padding(kernels::WindowAxis& axis) {
  if (axis.input == kUnknown) return;
  axis.output = (axis.input + axis.stride - 1) / axis.stride;
  axis.padding = std::max<int64_t>(0, axis.span(axis.output) - axis.input) / 2;
}

// Likewise for given amounts of padding. Returns false if not even one window fits.
bool place_with_padding(kernels::WindowAxis& axis, int64_t before, int64_t after) {
  if (axis.input == kUnknown || axis.taps == kUnknown) return true;
  const int64_t room_to_slide = before + axis.input + after - axis.span(1);
  axis.output = room_to_slide / axis.stride + 1;
  axis.padding = before;
  return room_to_slide >= 0;
}

}  // namespace

Size2D spatial_attr(const OpAttributes& call, std::string_view name) {
  const auto layout = call.attr<std::string>("data_format");
  if (layout != "NHWC") fail("the layout {} is not supported; transpose the images to NHWC", layout);
  const auto list = call.attr<std::vector<int64_t>>(name);
  const auto in_range = [](int64_t amount) { return amount >= 1 && amount <= kMaxAmount; };
  const bool is_valid = list.size() == 4 && list[0] == 1 && in_range(list[1]) && in_range(list[2]) && list[3] == 1;
  if (!is_valid) {
    fail("{} must be [1, height, width, 1] with numbers from 1 to {}, but is {}", name, kMaxAmount,
         list_to_string(list));
  }
  return {list[1], list[2]};
}

kernels::Windows windows_over(const OpAttributes& call, const Shape& images, Size2D taps, Size2D dilations) {
  if (images.rank() != 4) fail("the input must be [batch, height, width, channels], but has shape {}", images);
  if (taps.height == 0 || taps.width == 0 || std::max(taps.height, taps.width) > kMaxAmount) {
    fail("a window must have from 1 to {} taps each way, but has {} by {}", kMaxAmount, taps.height, taps.width);
  }

  const Size2D strides = spatial_attr(call, "strides");
  const Padding padding = padding_attr(call);
  kernels::Windows windows = {.batch = images.dim(0),
                              .rows = unplaced_axis(images.dim(1), taps.height, strides.height, dilations.height),
                              .columns = unplaced_axis(images.dim(2), taps.width, strides.width, dilations.width),
                              .channels = images.dim(3)};
  if (padding == Padding::same) {
    place_with_same_padding(windows.rows);
    place_with_same_padding(windows.columns);
    return windows;
  }

  const auto [top, bottom, left, right] = padding.amounts();
  if (!place_with_padding(windows.rows, top, bottom) || !place_with_padding(windows.columns, left, right)) {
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
