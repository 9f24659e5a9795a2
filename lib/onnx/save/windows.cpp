// Convolutions, pools, and their gradients.
#include <algorithm>
#include <limits>

#include "lib/onnx/save/call.hpp"
#include "tapeflow/activation.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/convolution.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"

namespace tapeflow::onnx::save {
namespace {

constexpr int64_t kUnknown = Shape::kUnknown;

// The axes of images.
enum : uint8_t { kBatch, kHeight, kWidth, kChannels };

/// How the windows lie along one axis of the images.
struct WindowAxis {
  int axis;
  int64_t input;  // The images' extent.
  int64_t taps;
  int64_t stride;
  int64_t dilation;
  // The padding is unknown if it depends on an extent that is.
  int64_t before = 0;
  int64_t after = 0;

  int64_t span() const { return (taps - 1) * dilation + 1; }

  void pad_as_same() {
    const bool is_fixed = stride == 1 || taps == 1;
    if (input == kUnknown && !is_fixed) {
      before = after = kUnknown;
      return;
    }
    const int64_t total = std::max<int64_t>(span() - 1 - (is_fixed ? 0 : (input + stride - 1) % stride), 0);
    before = total / 2;
    after = total - before;
  }

  /// The whole of SAME padding, for an extent that is computed.
  Tensor same_padding(const Tensor& extent) const { return maximum(span() - 1 - floormod(extent - 1, stride), 0); }
};

class Windows {
 public:
  /// `filter` starts with the taps along the height and the width.
  Windows(const Call& call, const Shape& images, const Shape& filter) {
    const Attrs attrs = call.named_attrs();
    const auto entry = [&](const char* list, int index, int64_t fallback) {
      const auto found = attrs.find(list);
      return found == attrs.end() || found->second.get<Ints>().empty() ? fallback : found->second.get<Ints>()[index];
    };
    for (const int axis : {kHeight, kWidth}) {
      WindowAxis along = {.axis = axis,
                          .input = images.dim(axis),
                          .taps = filter.dim(axis - kHeight),
                          .stride = entry("strides", axis, 1),
                          .dilation = entry("dilations", axis, 1),
                          .before = entry("explicit_paddings", 2 * axis, 0),
                          .after = entry("explicit_paddings", 2 * axis + 1, 0)};
      if (call.attr<std::string>("padding") == "SAME") {
        if (along.taps == kUnknown) throw Refusal{"with SAME padding and a filter of unknown size"};
        along.pad_as_same();
      }
      axes.push_back(along);
    }
  }

  /// A sequence is an image whose height of 1 is not stored. It then gets ONNX's 1-D op.
  void drop_height_of_sequences(const Value& images) {
    const WindowAxis& rows = axes[0];
    if (!images.stores(kHeight) && rows.input == 1 && rows.taps == 1 && rows.before + rows.after == 0) {
      axes.erase(axes.begin());
    }
  }

  bool knows_padding() const { return std::ranges::count(axes, kUnknown, &WindowAxis::before) == 0; }

  /// Whether runtimes agree on SAME_UPPER. They do not for dilated windows, or those with gaps between them.
  bool suits_auto_pad() const {
    return std::ranges::all_of(
        axes, [](const WindowAxis& along) { return along.dilation == 1 && along.taps >= along.stride; });
  }

  Ints list(int64_t WindowAxis::*member) const {
    Ints entries;
    for (const WindowAxis& along : axes) entries.push_back(along.*member);
    return entries;
  }

  Attrs attrs() const {
    Attrs attrs = {{"strides", list(&WindowAxis::stride)}, {"dilations", list(&WindowAxis::dilation)}};
    if (std::ranges::count(axes, kUnknown, &WindowAxis::taps) == 0) attrs["kernel_shape"] = list(&WindowAxis::taps);
    if (knows_padding()) {
      Ints pads = list(&WindowAxis::before);
      for (const WindowAxis& along : axes) pads.push_back(along.after);
      attrs["pads"] = pads;
    } else {
      attrs["auto_pad"] = "SAME_UPPER";
    }
    return attrs;
  }

  Layout image_layout() const { return with_spatial_axes({kBatch, kChannels}, 0); }
  /// `channel_axes` are the filter's last two, in the wanted order.
  Layout filter_layout(const Layout& channel_axes) const { return with_spatial_axes(channel_axes, -kHeight); }

  /// The images with their padding as zeros.
  Tensor padded(const Tensor& images) const {
    Tensors amounts(2 * images.rank(), constant(int64_t{0}));
    for (const WindowAxis& along : axes) {
      const bool is_known = along.before != kUnknown;
      const Tensor total =
          is_known ? constant(along.before + along.after) : along.same_padding(extent(images, along.axis));
      amounts[2 * along.axis] = is_known ? constant(along.before) : floordiv(total, 2);
      amounts[2 * along.axis + 1] = total - amounts[2 * along.axis];
    }
    const auto is_padded = [](const WindowAxis& along) { return along.before != 0 || along.after != 0; };
    if (std::ranges::none_of(axes, is_padded)) return images;
    return pad(images, reshape(stack(amounts), {images.rank(), 2}));
  }

  std::vector<WindowAxis> axes;

 private:
  Layout with_spatial_axes(Layout layout, int shift) const {
    for (const WindowAxis& along : axes) layout.push_back(along.axis + shift);
    return layout;
  }
};

bool is_depthwise(const Call& call) { return call.op().name().starts_with("Depthwise"); }

int64_t groups_of(const Call& call, const Shape& images, const Shape& filter) {
  if (!is_depthwise(call)) return call.op().name().starts_with("Grouped") ? call.attr<int64_t>("groups") : 1;
  const int64_t channels = std::max(images.dim(kChannels), filter.dim(2));
  if (channels == kUnknown) throw Refusal{"with an unknown number of channels"};
  return channels;
}

/// The filter as [filters, channels of a group, taps...], which is also what ConvTranspose takes.
std::string arranged_filter(const Call& call, const Windows& windows) {
  Writer& out = call.out();
  const Value& filter = call.input(1);
  if (!is_depthwise(call)) return out.arranged_as_filter(filter, windows.filter_layout({3, 2}));

  std::string name = out.arranged_as_filter(filter, windows.filter_layout({2, 3}));
  if (filter.shape.dim(3) == 1) return name;
  Ints dims = {-1, 1};
  dims.resize(dims.size() + windows.axes.size(), 0);  // These extents stay.
  return out.add("Reshape", {name, out.ints(dims)});
}

Value convolution(const Call& call) {
  Value images = call.input(0);
  Windows windows(call, images.shape, call.input(1).shape);
  const int64_t groups = groups_of(call, images.shape, call.input(1).shape);
  windows.drop_height_of_sequences(images);
  if (!windows.knows_padding() && !windows.suits_auto_pad()) {
    images = call.compute({images}, [&](const Tensors& x) { return Tensors{windows.padded(x[0])}; })[0];
    for (WindowAxis& along : windows.axes) along.before = along.after = 0;
  }

  Writer& out = call.out();
  Attrs attrs = windows.attrs();
  attrs["group"] = groups;
  const Names inputs = {out.arranged(images, windows.image_layout()), arranged_filter(call, windows)};
  Value result = call.result(out.add("Conv", inputs, attrs), windows.image_layout());
  out.allow_bias(result);
  return result;
}

Tensor fused_convolution(const Operands& x) {
  Attrs attrs = x.call.named_attrs();
  attrs.erase("relu");
  const Tensor y = execute_op("Conv2D", {x[0], x[1]}, attrs)[0] + x[2];
  return x.attr<bool>("relu") ? nn::relu(y) : y;
}

/// The padding that ConvTranspose removes, and what it adds at the end: the pixels that no window reached.
Attrs attrs_for_known_size(Windows windows) {
  Ints unreached;
  for (WindowAxis& along : windows.axes) {
    const int64_t left_over = (along.before + along.input + along.after - along.span()) % along.stride;
    unreached.push_back(std::max<int64_t>(left_over - along.after, 0));
    along.after = std::max<int64_t>(along.after - left_over, 0);
  }
  Attrs attrs = windows.attrs();
  attrs["output_padding"] = unreached;
  return attrs;
}

/// With these ConvTranspose gives all that images of any size could need.
Attrs attrs_for_any_size(Windows windows) {
  Ints unreached;
  for (WindowAxis& along : windows.axes) {
    unreached.push_back(along.stride - 1);
    along.before = along.after = 0;
  }
  Attrs attrs = windows.attrs();
  attrs["output_padding"] = unreached;
  return attrs;
}

/// Cuts images of the `sizes` out of the result of that. `sizes` has all four extents, or the height and the width.
Tensor cropped(const Windows& windows, const Tensor& whole, const Tensor& sizes) {
  Tensors begin(whole.rank(), constant(int64_t{0}));
  Tensors end(whole.rank(), constant(std::numeric_limits<int64_t>::max()));
  for (const WindowAxis& along : windows.axes) {
    const Tensor size = cast(sizes(sizes.shape()[0] == whole.rank() ? along.axis : along.axis - kHeight), int64);
    const bool is_known = along.before != kUnknown;
    begin[along.axis] = is_known ? constant(along.before) : floordiv(along.same_padding(size), 2);
    end[along.axis] = begin[along.axis] + size;
  }
  return strided_slice(whole, stack(begin), stack(end));
}

Value transposed_convolution(const Call& call) {
  const Shape& images = call.output().shape;
  Windows windows(call, images, call.input(1).shape);
  windows.drop_height_of_sequences(call.input(2));
  const auto is_known = [](const WindowAxis& along) { return along.input != kUnknown && along.taps != kUnknown; };
  const bool knows_size = std::ranges::all_of(windows.axes, is_known);

  Writer& out = call.out();
  Attrs attrs = knows_size ? attrs_for_known_size(windows) : attrs_for_any_size(windows);
  attrs["group"] = groups_of(call, images, call.input(1).shape);
  const Names inputs = {out.arranged(call.input(2), windows.image_layout()), arranged_filter(call, windows)};
  Value result = call.result(out.add("ConvTranspose", inputs, attrs), windows.image_layout());
  if (knows_size) {
    out.allow_bias(result);
    return result;
  }
  for (const WindowAxis& along : windows.axes) result.shape.set(along.axis, kUnknown);
  return call.compute({result, call.input(0)},
                      [&](const Tensors& x) { return Tensors{cropped(windows, x[0], x[1])}; })[0];
}

// It is a convolution too, in which the batch and the channels trade places, as do the strides and the dilations.
Tensor filter_gradient(const Operands& x) {
  const Shape& filter = x.call.output().shape;
  const Windows windows(x.call, x[0].shape(), filter);
  const int64_t groups = groups_of(x.call, x[0].shape(), filter);
  const Tensor padded = windows.padded(x[0]);
  const Tensor channels = floordiv(extent(padded, kChannels), groups);
  const Tensor by_group = reshape(padded, list_of({extents(padded, kBatch, kChannels), {constant(groups), channels}}));
  const Tensor dims = list_of({{channels}, extents(padded, kHeight, kChannels), {extent(padded, kBatch) * groups}});
  const Tensor images = reshape(transpose(by_group, {4, 1, 2, 3, 0}), dims);

  const auto [rows, columns] = std::pair(windows.axes[0], windows.axes[1]);
  const nn::Conv2DOptions options = {.strides = {rows.dilation, columns.dilation},
                                     .padding = Padding::valid,
                                     .dilations = {rows.stride, columns.stride},
                                     .groups = groups};
  const Tensor sums = transpose(nn::conv2d(images, transpose(x[2], {1, 2, 0, 3}), options), {1, 2, 0, 3});
  return reshape(strided_slice(sums, constant({0, 0}), x[1](Slice{0, 2})), x[1]);
}

Windows pool_windows(const Call& call, const Shape& images) {
  const auto size = call.attr<Ints>("ksize");
  return {call, images, {size[kHeight], size[kWidth]}};
}

/// Adds the node of a pool, and gives its outputs and their layout.
std::pair<Names, Layout> add_pool(const Call& call, std::string_view op, size_t num_outputs) {
  Windows windows = pool_windows(call, call.input(0).shape);
  windows.drop_height_of_sequences(call.input(0));
  if (!windows.knows_padding() && !windows.suits_auto_pad()) {
    throw Refusal{"with SAME padding, a stride beyond its window, and images of unknown size"};
  }
  const std::string images = call.out().arranged(call.input(0), windows.image_layout());
  return {call.out().add_with_outputs(op, {images}, num_outputs, windows.attrs()), windows.image_layout()};
}

Value pool(const Call& call, std::string_view op) {
  const auto [names, layout] = add_pool(call, op, 1);
  return call.result(names[0], layout);
}

Tensor max_pool_in_float64(const Operands& x) {
  return cast(execute_op("MaxPool", {cast(x[0], float64)}, x.call.named_attrs())[0], x[0].dtype());
}

// MaxPool's second output has the position of each maximum among all elements of the images.
Value scattered_to_maxima(const Call& call) {
  Writer& out = call.out();
  const auto [names, layout] = add_pool(call, "MaxPool", 2);
  const auto flat = [&](const std::string& name) { return out.add("Reshape", {name, out.ints({-1})}); };
  const std::string dims = out.add("Shape", {out.arranged(call.input(0), layout)});
  const std::string nothing = out.add("ConstantOfShape", {dims}, {{"value", zeros({1}, call.output().dtype)}});
  const Names inputs = {flat(nothing), flat(names[1]), flat(out.arranged(call.input(2), layout))};
  const std::string sums = out.add("ScatterElements", inputs, {{"reduction", "add"}});
  return call.result(out.add("Reshape", {sums, dims}, {{"allowzero", true}}), layout);
}

Value gathered_from_maxima(const Call& call) {
  Writer& out = call.out();
  const auto [names, layout] = add_pool(call, "MaxPool", 2);
  const std::string elements = out.add("Reshape", {out.arranged(call.input(2), layout), out.ints({-1})});
  return call.result(out.add("Gather", {elements, names[1]}), layout);
}

// A transposed convolution with ones spreads each share over its window. Each channel is an image of its own for that.
Tensor average_pool_gradient(const Operands& x) {
  const auto size = x.attr<Ints>("ksize");
  const Attrs attrs = {{"strides", x.attr<Ints>("strides")}, {"padding", x.attr<std::string>("padding")}};
  const Tensor one = constant(1);
  const Tensor image_size = x[0](Slice{kHeight, kChannels});
  const Tensors sides = {image_size(0), image_size(1)};
  const Tensor filter = ones({size[kHeight], size[kWidth], 1, 1}, x[1].dtype());
  const Tensor counts = execute_op("Conv2D", {ones(list_of({{one}, sides, {one}}), x[1].dtype()), filter}, attrs)[0];

  const Tensors planes = {extent(x[1], kBatch), extent(x[1], kChannels)};
  const Tensor dims = list_of({{product_of(planes)}, extents(x[1], kHeight, kChannels), {one}});
  const Tensor shares = reshape(transpose(x[1] / counts, {0, 3, 1, 2}), dims);
  const Tensor spread = execute_op("Conv2DBackpropInput", {image_size, filter, shares}, attrs)[0];
  return transpose(reshape(spread, list_of({planes, sides})), {0, 2, 3, 1});
}

bool gives_floats(const Call& call) { return is_floating(call.output().dtype); }

}  // namespace

Rules window_rules() {
  return {
      {"Conv2D", convolution, gives_floats},
      {"GroupedConv2D", convolution, gives_floats},
      {"DepthwiseConv2dNative", convolution},
      {"FusedConv2D", fused_convolution},
      {"Conv2DBackpropInput", transposed_convolution, gives_floats},
      {"GroupedConv2DBackpropInput", transposed_convolution, gives_floats},
      {"DepthwiseConv2dNativeBackpropInput", transposed_convolution},
      {"Conv2DBackpropFilter", filter_gradient},
      {"GroupedConv2DBackpropFilter", filter_gradient},
      {"DepthwiseConv2dNativeBackpropFilter", filter_gradient},

      {"MaxPool", max_pool_in_float64, takes<int32>},
      {"MaxPool", [](const Call& call) { return pool(call, "MaxPool"); }, takes<float32, float64, uint8>},
      {"MaxPoolGrad", scattered_to_maxima},
      {"MaxPoolGradGrad", gathered_from_maxima},
      {"AvgPool", [](const Call& call) { return pool(call, "AveragePool"); }},
      {"AvgPoolGrad", average_pool_gradient},
  };
}

}  // namespace tapeflow::onnx::save
