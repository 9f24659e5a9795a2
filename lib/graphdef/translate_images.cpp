// TensorFlow's convolutions, pools and other ops on images, in terms of tapeflow's, whose channels come last.
#include <algorithm>
#include <numeric>

#include "lib/graphdef/stored_call.hpp"
#include "lib/io/support/text.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/convolution.hpp"
#include "tapeflow/image.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::graphdef {
namespace {

// The order of the axes of a call's images, and the way to and from having the channels last.
class Layout {
 public:
  explicit Layout(const StoredCall& call, int rank = 4) : to_last_(rank) {
    const std::string last = rank == 4 ? "NHWC" : "NDHWC";
    const std::string first = rank == 4 ? "NCHW" : "NCDHW";
    const auto format = call.attr<std::string>("data_format", last);
    if (format != last && format != first) fail("the layout {} is neither {} nor {}", io::quote(format), last, first);
    has_channels_first_ = format == first;
    std::iota(to_last_.begin(), to_last_.end(), 0);
    to_first_ = to_last_;
    if (!has_channels_first_) return;
    std::rotate(to_last_.begin() + 1, to_last_.begin() + 2, to_last_.end());
    std::rotate(to_first_.begin() + 1, to_first_.end() - 1, to_first_.end());
  }

  bool has_channels_first() const { return has_channels_first_; }
  Tensor channels_last(const Tensor& x) const { return has_channels_first_ ? transpose(x, to_last_) : x; }
  Tensor restored(const Tensor& x) const { return has_channels_first_ ? transpose(x, to_first_) : x; }

  // Reorders a list that has `width` numbers for each axis.
  Ints channels_last(std::string_view name, const Ints& list, size_t width = 1) const {
    if (list.size() != width * to_last_.size()) {
      fail("{} must have {} numbers, but is {}", name, width * to_last_.size(), list_to_string(list));
    }
    Ints reordered;
    for (const int64_t axis : to_last_) {
      for (size_t i = 0; i < width; ++i) reordered.push_back(list[axis * width + i]);
    }
    return reordered;
  }

  // The attributes of a convolution or a pool of images, for the same images with their channels last.
  Attrs channels_last(Attrs attrs) const {
    attrs["data_format"] = "NHWC";
    for (auto& [name, value] : attrs) {
      if (value.kind() != AttrKind::integer_list || value.get<Ints>().empty()) continue;
      value = channels_last(name, value.get<Ints>(), name == "explicit_paddings" ? 2 : 1);
    }
    return attrs;
  }

 private:
  bool has_channels_first_;
  Ints to_last_;
  Ints to_first_;
};

bool has_channels_first(const StoredCall& call) { return Layout(call).has_channels_first(); }

// For an op whose first input and only output are images.
TensorList with_channels_last(const StoredCall& call) {
  const Layout layout(call);
  Tensors inputs = call.inputs();
  inputs[0] = layout.channels_last(inputs[0]);
  return layout.restored(run_op(call.op(), inputs, layout.channels_last(call.attrs_for(find_op(call.op())))));
}

// A file does not list the number of groups: a filter for fewer channels than the images have implies it.
int64_t groups_of(const StoredCall& call) {
  const int64_t channels = call.input_of_rank(0, 4, 4).shape().dim(has_channels_first(call) ? 1 : 3);
  const int64_t channels_of_filter = call.input_of_rank(1, 4, 4).shape().dim(2);
  return channels > 0 && channels_of_filter > 0 ? std::max<int64_t>(channels / channels_of_filter, 1) : 1;
}

bool is_grouped_or_has_channels_first(const StoredCall& call) {
  return groups_of(call) > 1 || has_channels_first(call);
}

TensorList convolve(const StoredCall& call) {
  if (groups_of(call) == 1) return with_channels_last(call);
  const Layout layout(call);
  Attrs attrs = layout.channels_last(call.attrs_for(find_op("Conv2D")));
  attrs["groups"] = groups_of(call);
  return layout.restored(run_op("GroupedConv2D", {layout.channels_last(call.input(0)), call.input(1)}, attrs));
}

TensorList convolve_transposed(const StoredCall& call) {
  const Layout layout(call);
  const bool has_all_extents = call.input(0).shape() != Shape{2};
  const Tensor sizes = has_all_extents ? gather(call.input(0), IntList({0, 2, 3, 1}).tensor()) : call.input(0);
  const Attrs attrs = layout.channels_last(call.attrs_for(find_op(call.op())));
  return layout.restored(run_op(call.op(), {sizes, call.input(1), layout.channels_last(call.input(2))}, attrs));
}

TensorList max_pool_with_window_as_input(const StoredCall& call) {
  const Layout layout(call);
  const Attrs attrs = {
      {"ksize", call.ints(1)}, {"strides", call.ints(2)}, {"padding", call.attr<std::string>("padding")}};
  return layout.restored(run_op("MaxPool", {layout.channels_last(call.input(0))}, layout.channels_last(attrs)));
}

// An attribute with a number for each axis, which must be 1 for the batch and the channels.
Ints window_attr(const StoredCall& call, const Layout& layout, std::string_view name,
                 const std::optional<Ints>& default_value = {}) {
  Ints list = layout.channels_last(name, call.attr<Ints>(name, default_value));
  const auto is_in_range = [](int64_t n) { return n >= 1 && std::in_range<int32_t>(n); };
  if (list.front() == 1 && list.back() == 1 && std::ranges::all_of(list, is_in_range)) return list;
  fail("{} must be positive, and 1 for the batch and the channels, but is {}", name, list_to_string(list));
}

Padding padding_of(const StoredCall& call) {
  const auto name = call.attr<std::string>("padding");
  if (name != "SAME" && name != "VALID") fail("the padding {} is neither SAME nor VALID", io::quote(name));
  return name == "SAME" ? Padding::same : Padding::valid;
}

// Replaces an axis by two: one for the windows along it, and one for their taps.
Tensor windows_along(Tensor x, int axis, const Extent& taps, int64_t stride, int64_t dilation, Padding padding) {
  const Extent span = (taps - 1) * dilation + 1;
  if (padding == Padding::same) {
    const Extent input = extent_at(x, axis);
    const Extent amount = max((input - 1) / stride * stride + span - input, 0);
    x = pad_axis(x, axis, amount / 2, amount - amount / 2);
  }
  const Extent count = at_least((extent_at(x, axis) - span) / stride + 1, 0, "the number of windows");
  const Tensor starts = expand_dims(range(count.tensor()) * stride, 1);
  return gather(x, starts + range(taps.tensor()) * dilation, axis);
}

TensorList extract_patches(const StoredCall& call) {
  const Layout layout(call);
  const Ints window = window_attr(call, layout, "ksizes");
  const Ints strides = window_attr(call, layout, "strides");
  const Ints dilations = window_attr(call, layout, "rates");
  Tensor x = call.input_of_rank(0, 4, 4);
  for (const int axis : {2, 1})
    x = windows_along(x, axis, window[axis], strides[axis], dilations[axis], padding_of(call));
  return merge_with_next(merge_with_next(transpose(x, {0, 1, 3, 2, 4, 5}), 4), 3);
}

// The taps along the depth join the channels, and the positions along it join the batch.
TensorList convolve_volumes(const StoredCall& call) {
  const Layout layout(call, 5);
  const Ints strides = window_attr(call, layout, "strides");
  const Ints dilations = window_attr(call, layout, "dilations", Ints(5, 1));
  const Tensor& filter = call.input_of_rank(1, 5, 5);
  const Tensor volumes = layout.channels_last(call.input_of_rank(0, 5, 5));

  const Tensor windows = windows_along(volumes, 1, extent_at(filter, 0), strides[1], dilations[1], padding_of(call));
  const Tensor images = merge_with_next(merge_with_next(transpose(windows, {0, 1, 3, 4, 2, 5}), 4), 0);
  const Tensor outputs = nn::conv2d(
      images, merge_with_next(transpose(filter, {1, 2, 0, 3, 4}), 2),
      {.strides = {strides[2], strides[3]}, .padding = padding_of(call), .dilations = {dilations[2], dilations[3]}});
  return layout.restored(replace_axes(outputs, 0, 1, {extent_at(windows, 0), extent_at(windows, 1)}));
}

// Pools each image of a volume, and then along the depth.
TensorList pool_volumes(const StoredCall& call) {
  const Layout layout(call, 5);
  const Ints window = window_attr(call, layout, "ksize");
  const Ints strides = window_attr(call, layout, "strides");
  const auto pool = call.op() == "MaxPool3D" ? nn::max_pool : nn::avg_pool;
  const Tensor volumes = layout.channels_last(call.input_of_rank(0, 5, 5));

  const Tensor images = pool(merge_with_next(volumes, 0), {window[2], window[3]},
                             {.strides = {strides[2], strides[3]}, .padding = padding_of(call)});
  const Tensor stacks = replace_axes(merge_with_next(images, 1), 0, 1, {extent_at(volumes, 0), extent_at(volumes, 1)});
  const Tensor pooled = pool(stacks, {window[1], 1}, {.strides = {strides[1], 1}, .padding = padding_of(call)});
  return layout.restored(replace_axes(pooled, 2, 1, {extent_at(images, 1), extent_at(images, 2)}));
}

TensorList move_blocks(const StoredCall& call) {
  const Layout layout(call);
  const auto move = call.op() == "DepthToSpace" ? image::depth_to_space : image::space_to_depth;
  const Tensor images = layout.channels_last(call.input_of_rank(0, 4, 4));
  return layout.restored(move(images, call.attr<int64_t>("block_size"), {}));
}

TensorList normalize_local_response(const StoredCall& call) {
  const Tensor& x = call.input_of_rank(0, 4, 4);
  const auto radius = call.attr<int64_t>("depth_radius", 5);
  if (radius < 0 || !std::in_range<int32_t>(radius)) fail("depth_radius is {}, which is out of range", radius);

  const Extent taps = min(Extent(radius), extent_at(x, 3)) * 2 + 1;
  const Tensor squares = expand_dims(merge_with_next(square(x), 1), -1);
  const Tensor sums = nn::conv2d(squares, ones(as_tensor({1, taps, 1, 1}), x.dtype()), {.padding = Padding::same});
  const Tensor base = call.attr<double>("bias", 1) + call.attr<double>("alpha", 1) * reshape_to(sums, extents_of(x));
  return x * pow(base, -call.attr<double>("beta", 0.5));
}

TensorList normalize_with_given_moments(const StoredCall& call) {
  Tensor factor = rsqrt(call.input(2) + call.attr<double>("variance_epsilon"));
  if (call.attr<bool>("scale_after_normalization")) factor *= call.input(4);
  return (call.input_of_rank(0, 4, 4) - call.input(1)) * factor + call.input(3);
}

image::ResizeOptions resize_options(const StoredCall& call) {
  const bool align_corners = call.attr<bool>("align_corners", false);
  const bool half_pixel_centers = call.attr<bool>("half_pixel_centers", false);
  if (align_corners && half_pixel_centers) fail("align_corners and half_pixel_centers cannot both be true");
  return {.align_corners = align_corners, .half_pixel_centers = half_pixel_centers};
}

TensorList resize_bilinear(const StoredCall& call) {
  return image::resize(cast(call.input_of_rank(0, 4, 4), float32), call.input(1), resize_options(call));
}

// Resamples one axis of the images. `positions` are those of the new pixels, measured from the edge of the images if
// pixels have their centres at halves, and otherwise from the first pixel's centre.
using Resample = Tensor (*)(const Tensor& images, int axis, const Tensor& positions, const image::ResizeOptions&);

// The positions are rounded to float32 as TensorFlow rounds them, since on a border that decides which pixel is read.
Tensor resize_with(Resample resample, const StoredCall& call, Tensor images) {
  const image::ResizeOptions options = resize_options(call);
  const Extents size = call.extents(1, 2);
  for (const int axis : {2, 1}) {
    const Extent output = at_least(size[axis - 1], 1, call.op() + ": the size");
    const Extent ends = options.align_corners ? min(output - 1, 1) : 0;
    const Tensor scale =
        cast((extent_at(images, axis) - ends).tensor(), float32) / cast((output - ends).tensor(), float32);
    const Tensor pixels = cast(range(output.tensor()), float32) + (options.half_pixel_centers == true ? 0.5 : 0);
    images = resample(images, axis, pixels * scale, options);
  }
  return images;
}

Tensor nearest_pixels(const Tensor& images, int axis, const Tensor& positions, const image::ResizeOptions& options) {
  const Tensor below = cast(cast(positions, float64) + (options.align_corners ? 0.5 : 0), int64);
  return gather(images, minimum(below, (extent_at(images, axis) - 1).tensor()), axis);
}

// Keys's cubic convolution, whose parameter `a` is its slope at a distance of 1.
Tensor cubic_weights(const Tensor& distances, double a) {
  const Tensor near = ((a + 2) * distances - (a + 3)) * square(distances) + 1;
  const Tensor far = a * (((distances - 5) * distances + 8) * distances - 4);
  return where(distances <= 1, near, far);
}

Tensor cubic_pixels(const Tensor& images, int axis, const Tensor& positions, const image::ResizeOptions& options) {
  constexpr int kTableSize = 1024;  // TensorFlow looks the weights up, for this many fractions of a pixel.
  const bool has_half_pixels = options.half_pixel_centers == true;
  const Tensor centres = expand_dims(positions - (has_half_pixels ? 0.5 : 0), 1);
  const Tensor fractions = round((centres - floor(centres)) * kTableSize) / kTableSize;
  const Tensor offsets = constant({-1.0F, 0.0F, 1.0F, 2.0F});
  const Tensor taps = cast(floor(centres) + offsets, int64);
  const Tensor inside = minimum(maximum(taps, 0), (extent_at(images, axis) - 1).tensor());

  Tensor weights = cubic_weights(abs(fractions - offsets), has_half_pixels ? -0.5 : -0.75);
  if (has_half_pixels) {  // Pixels beyond the edge are left out. Otherwise they repeat the edge.
    weights = where(taps == inside, weights, 0);
    weights /= reduce_sum(weights, 1, {.keepdims = true});
  }
  for (int later = axis + 1; later < images.rank(); ++later) weights = expand_dims(weights, -1);
  return reduce_sum(gather(images, inside, axis) * weights, axis + 1);
}

TensorList resize_nearest(const StoredCall& call) {
  return resize_with(nearest_pixels, call, call.input_of_rank(0, 4, 4));
}

TensorList resize_bicubic(const StoredCall& call) {
  return resize_with(cubic_pixels, call, cast(call.input_of_rank(0, 4, 4), float32));
}

constexpr Translation kImageTranslations[] = {
    {"AvgPool", 1, with_channels_last, has_channels_first},
    {"AvgPool3D", 1, pool_volumes},
    {"BatchNormWithGlobalNormalization", 5, normalize_with_given_moments},
    {"Conv2D", 2, convolve, is_grouped_or_has_channels_first},
    {"Conv2DBackpropInput", 3, convolve_transposed, has_channels_first},
    {"Conv3D", 2, convolve_volumes},
    {"DepthToSpace", 1, move_blocks},
    {"DepthwiseConv2dNative", 2, with_channels_last, has_channels_first},
    {"DepthwiseConv2dNativeBackpropInput", 3, convolve_transposed, has_channels_first},
    {"ExtractImagePatches", 1, extract_patches},
    {"LRN", 1, normalize_local_response},
    {"MaxPool", 1, with_channels_last, has_channels_first},
    {"MaxPool3D", 1, pool_volumes},
    {"MaxPoolV2", 3, max_pool_with_window_as_input},
    {"ResizeBicubic", 2, resize_bicubic},
    {"ResizeBilinear", 2, resize_bilinear},
    {"ResizeNearestNeighbor", 2, resize_nearest},
    {"SpaceToDepth", 1, move_blocks},
};

}  // namespace

std::span<const Translation> image_translations() { return kImageTranslations; }

}  // namespace tapeflow::graphdef
