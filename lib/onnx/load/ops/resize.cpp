// Resize and Upsample. Each axis is resized by itself, with positions and weights that are computed in float64.
#include "lib/onnx/load/ops/resize.hpp"

#include <algorithm>
#include <cmath>

#include "lib/onnx/load/ops/windows.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/ensure.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/image.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::onnx {
namespace {

struct Method {
  std::string mode = "nearest";
  std::string coordinates = "asymmetric";
  std::string rounding = "floor_unless_shrinking";  // That of the opsets before 11, as onnxruntime has it.
  double cubic_slope = -0.75;
  bool excludes_outside = false;
  bool antialiases = false;
  double extrapolation = 0;

  bool crops() const { return coordinates == "tf_crop_and_resize"; }
};

// How one axis changes. The tensors are float64 scalars, which are concrete if a trace can know them.
struct Change {
  int64_t axis;
  Extent input;
  Extent output;
  Tensor scale = {};  // Left out if it is output / input.
  Tensor start = {};  // The part to crop to, as fractions of the input.
  Tensor end = {};
};

// Runs `function` at once if it reads no symbolic tensor, so that the trace knows what it gives.
template <class Function>
auto at_once_if_known(const Tensors& reads, const Function& function) {
  if (std::ranges::any_of(reads, [](const Tensor& tensor) { return tensor.defined() && tensor.is_symbolic(); })) {
    return function();
  }
  const ScopeGuard at_once = init_scope();
  return function();
}

Tensor as_real(const Extent& extent) {
  return extent.is_known() ? constant(static_cast<double>(extent.number()), float64) : cast(extent.tensor(), float64);
}

Tensors reals_in(const Value& value, std::string_view name, int64_t count) {
  if (!is_floating(value.dtype()) || !value.shape().is_compatible_with({count})) {
    fail("{} must be {} floating numbers, but is {}", name, count, describe(value.dtype(), value.shape()));
  }
  return at_once_if_known({value.stored()},
                          [&] { return unstack(cast(stop_gradient(value.stored()), float64), 0, count); });
}

// A scale such as 0.7 is stored as float32, so 10 times it falls just short of 7, and would round down to 6. Rounding
// to float32 repairs that. It would spoil large numbers.
Tensor without_error_of_scale(const Tensor& x) { return where(abs(x) < 65536, cast(cast(x, float32), float64), x); }

Extent whole_extent(const Tensor& real) {
  constexpr double kLargest = 0x1p53;
  const Tensor checked =
      ensure(real, (real >= 0) & (real < kLargest), "Resize: its result cannot have an extent of {}", {real});
  return Extent(cast(checked, int64));
}

Change change_by_scale(int64_t axis, const Extent& input, const Tensor& scale) {
  if (!scale.is_symbolic()) {
    const auto factor = scale.item<double>();
    if (!(factor > 0 && factor <= std::numeric_limits<int32_t>::max())) fail("a scale cannot be {}", factor);
    if (factor == std::floor(factor)) return {axis, input, input * static_cast<int64_t>(factor)};
  }
  return at_once_if_known({input.tensor(), scale}, [&] {
    const Tensor exact = as_real(input) * scale;
    Change change{axis, input, whole_extent(without_error_of_scale(exact))};
    if (exact.is_symbolic() || exact.item<double>() != static_cast<double>(change.output.number())) {
      change.scale = scale;
    }
    return change;
  });
}

// Gives all axes the smallest of their scales, or the largest.
void keep_aspect_ratio(std::vector<Change>& changes, bool takes_smallest) {
  Tensors extents;
  for (const Change& change : changes) extents.insert(extents.end(), {change.input.tensor(), change.output.tensor()});
  at_once_if_known(extents, [&] {
    Tensors scales;
    for (const Change& change : changes) scales.push_back(as_real(change.output) / as_real(change.input));
    const Tensor scale = takes_smallest ? reduce_min(stack(scales)) : reduce_max(stack(scales));
    for (Change& change : changes) {
      change.scale = scale;
      change.output = whole_extent(as_real(change.input) * scale + 0.5);
    }
  });
}

Tensor scale_of(const Change& change) {
  return change.scale.defined() ? change.scale : as_real(change.output) / as_real(change.input);
}

// Where in the input each pixel of the output lies.
Tensor source_positions(const Change& change, const Method& method) {
  const Tensor input = as_real(change.input);
  const Tensor output = as_real(change.output);
  const Tensor pixels = cast(positions_up_to(change.output), float64);
  // For the nearest pixel, a position on the border between two must be exact.
  const auto unscaled = [&](const Tensor& x) {
    if (!change.scale.defined()) return x * input / output;
    return method.mode == "nearest" ? without_error_of_scale(x / change.scale) : x / change.scale;
  };

  if (method.coordinates == "asymmetric") return unscaled(pixels);
  if (method.coordinates == "tf_half_pixel_for_nn") return unscaled(pixels + 0.5);
  if (method.coordinates == "align_corners" || method.crops()) {
    Tensor spread = pixels * (input - 1) / maximum(output - 1, 1);
    if (change.scale.defined()) {
      // ONNX's reference spreads the pixels over the fractional extent, and onnxruntime over the whole one.
      const Tensor exact = input * change.scale;
      const std::string message =
          "Resize: " + method.coordinates + " is not supported with a scale that gives an extent of {}";
      spread = ensure(spread, without_error_of_scale(exact) == output, message, {exact});
    }
    if (!method.crops()) return spread;
    return change.start * (input - 1) + (change.end - change.start) * where(output > 1, spread, (input - 1) / 2);
  }

  if (method.coordinates == "half_pixel_symmetric") return unscaled(pixels - (output - 1) / 2) + (input - 1) / 2;
  const Tensor centers = unscaled(pixels + 0.5) - 0.5;
  return method.coordinates == "pytorch_half_pixel" ? where(output > 1, centers, 0) : centers;
}

Tensor rounded(const Tensor& x, const Change& change, const std::string& rounding) {
  if (rounding == "round_prefer_floor") return ceil(x - 0.5);
  if (rounding == "round_prefer_ceil") return floor(x + 0.5);
  if (rounding == "floor") return floor(x);
  if (rounding == "ceil") return ceil(x);
  return where(scale_of(change) < 1, ceil(x), floor(x));
}

// The pixels that each output pixel reads along one axis.
struct AxisTaps {
  Tensor pixels;        // [output] if there are no weights, or else [output, taps].
  Tensor weights = {};  // [output, taps]
  Tensor is_cut = {};   // [output]: whether it lies outside the input, if that matters.
};

AxisTaps find_taps(const Change& change, const Method& method, DType dtype) {
  const Tensor positions = source_positions(change, method);
  const Tensor last = as_real(change.input - 1);
  const auto inside = [&](const Tensor& pixels) { return cast(minimum(maximum(pixels, 0), last), int64); };
  const Tensor is_cut = method.crops() ? (positions < 0) | (positions > last) : Tensor();
  if (method.mode == "nearest") {
    return {.pixels = inside(rounded(positions, change, method.rounding)), .is_cut = is_cut};
  }

  // Antialiasing widens the filter by as much as the axis shrinks.
  const int64_t radius = method.mode == "linear" ? 1 : 2;
  const Tensor narrowing = method.antialiases ? minimum(scale_of(change), 1) : as_real(1);
  const Extent reach = method.antialiases ? whole_extent(ceil(radius / narrowing)) : radius;
  const Tensor column = expand_dims(positions, 1);
  const Tensor pixels = floor(column) + cast(positions_up_to(2 * reach) - (reach - 1).tensor(), float64);
  const Tensor distances = (pixels - column) * narrowing;

  Tensor weights = radius == 1 ? maximum(1 - abs(distances), 0) : cubic_weights(distances, method.cubic_slope);
  if (method.excludes_outside) weights = where((pixels >= 0) & (pixels <= last), weights, 0);
  weights = divide_no_nan(weights, reduce_sum(weights, 1, {.keepdims = true}));
  // A tap without weight reads the nearest pixel, so that a NaN does not spread.
  return {inside(where(weights == 0, round(column), pixels)), cast(weights, dtype), is_cut};
}

Value resize_axis(const Value& x, const Change& change, const Method& method) {
  const AxisTaps taps =
      at_once_if_known({change.input.tensor(), change.output.tensor(), change.scale, change.start, change.end},
                       [&] { return find_taps(change, method, x.dtype()); });
  const int64_t axis = x.stored_axis(change.axis);
  Tensor result = gather(x.stored(), taps.pixels, axis);
  if (taps.weights.defined()) {
    Extents extents = extents_of(taps.weights);
    extents.resize(result.rank() - axis, 1);
    result = reduce_sum(result * reshape_to(taps.weights, extents), axis + 1);
  }
  if (taps.is_cut.defined()) result = where(along_axis(taps.is_cut, axis, x.rank()), method.extrapolation, result);
  return x.with_stored(result);
}

// The options with which `image::resize` makes the same change, if there are any.
std::optional<image::ResizeOptions> image_options(const Change& change, const Method& method) {
  if (change.scale.defined() || method.antialiases || method.mode == "cubic") return std::nullopt;
  const bool is_nearest = method.mode == "nearest";
  const bool aligns_corners = method.coordinates == "align_corners";
  const bool has_several_pixels = change.output.is_known() && change.output.number() > 1;
  const bool has_half_pixels =
      method.coordinates == "half_pixel" || (method.coordinates == "pytorch_half_pixel" && has_several_pixels);
  const bool is_asymmetric = method.coordinates == "asymmetric";
  if (!aligns_corners && !has_half_pixels && !is_asymmetric) return std::nullopt;
  if (is_nearest && method.rounding != (is_asymmetric ? "floor" : "round_prefer_ceil")) return std::nullopt;
  return image::ResizeOptions{.method = is_nearest ? image::ResizeMethod::nearest : image::ResizeMethod::bilinear,
                              .align_corners = aligns_corners,
                              .half_pixel_centers = has_half_pixels};
}

// Whether a trace can tell that the axis stays as it is.
bool changes_nothing(const Change& change) {
  const auto is = [](const Tensor& real, double number) {
    return !real.defined() || (!real.is_symbolic() && real.item<double>() == number);
  };
  const bool keeps_extent = change.input.is_known() && change.output.is(change.input.number());
  return keeps_extent && is(change.scale, 1) && is(change.start, 0) && is(change.end, 1);
}

// Exporters compute sizes from the input's shape, so with an unknown batch a trace cannot tell that the batch is kept.
// It takes that for granted, and checks it when it runs.
Value with_batch_kept(const Value& x, const Change& change) {
  const Tensor keeps_scale = change.scale.defined() ? change.scale == 1 : constant(true);
  return x.with_stored(ensure(x.stored(), (change.input.tensor() == change.output.tensor()) & keeps_scale,
                              "Resize: to change the first axis, trace the model for known extents and sizes"));
}

Value resized(Value x, std::vector<Change> changes, const Method& method) {
  if (method.mode != "nearest" && !is_floating(x.dtype())) fail("it cannot interpolate {}", x.dtype());
  std::erase_if(changes, changes_nothing);
  std::ranges::sort(changes, {}, &Change::axis);
  if (!changes.empty() && changes[0].axis == 0 && x.rank() > 2 && !changes[0].output.is_known() && !method.crops()) {
    x = with_batch_kept(x, changes[0]);
    changes.erase(changes.begin());
  }
  for (const Change& change : changes) {
    if (change.input.is(0) || (change.output.is_known() && change.output.number() < 1)) {
      fail("it cannot resize the axis {} of {} to {}", change.axis, x.shape(), known_shape({change.output}));
    }
  }

  if (x.rank() == 4 && changes.size() == 2 && changes[0].axis == 2 && image_options(changes[0], method)) {
    if (const auto options = image_options(changes[1], method)) {
      const Tensor size = as_tensor({changes[0].output, changes[1].output});
      return Value::from_channels_last(image::resize(x.channels_last(), size, *options));
    }
  }
  if (x.rank() == 3 && changes.size() == 1 && changes[0].axis == 2 && method.mode == "linear") {
    if (const auto options = image_options(changes[0], method)) {
      const Tensor row = expand_dims(x.channels_last(), 1);
      const Tensor result = squeeze(image::resize(row, as_tensor({1, changes[0].output}), *options), 1);
      return Value::from_channels_last(result);
    }
  }
  for (const Change& change : changes) x = resize_axis(x, change, method);
  return x;
}

// Axes with a scale of 1 are left out.
std::vector<Change> changes_by_scales(const Value& x, const Integers& axes, const Value& given) {
  const Tensors scales = reals_in(given, "scales", std::ssize(axes));
  std::vector<Change> changes;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (!scales[i].is_symbolic() && scales[i].item<double>() == 1) continue;
    changes.push_back(change_by_scale(axes[i], x.extent(axes[i]), scales[i]));
  }
  return changes;
}

std::vector<Change> changes_by_sizes(const Value& x, const Integers& axes, const Value& given) {
  const Extents sizes = given.integers();
  if (sizes.size() != axes.size()) fail("it has {} sizes for {} axes", sizes.size(), axes.size());
  std::vector<Change> changes;
  for (size_t i = 0; i < axes.size(); ++i) changes.push_back({axes[i], x.extent(axes[i]), sizes[i]});
  return changes;
}

// Upsample, and Resize in opset 10.
Translation resize_by_scales(Attributes& attributes) {
  const Method method{.mode = attributes.choice("mode", {"nearest", "linear"})};
  const Value old_scales = attributes.opset() < 9 ? constant(attributes.required<Reals>("scales"), float32) : Value();
  return [=](const Call& call) {
    if (old_scales.defined() == call.has(1)) fail("it needs one list of scales");
    const Value& scales = old_scales.defined() ? old_scales : call[1];
    if (call.inputs().size() > 2) fail("it has {} inputs, but its opset defines 2", call.inputs().size());
    return resized(call[0], changes_by_scales(call[0], plain_order(call[0].rank()), scales), method);
  };
}

Method read_method(Attributes& attributes) {
  const Method method{
      .mode = attributes.choice("mode", {"nearest", "linear", "cubic"}),
      .coordinates = attributes.choice("coordinate_transformation_mode",
                                       {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                        "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
      .rounding = attributes.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      .cubic_slope = attributes.real("cubic_coeff_a", -0.75),
      .excludes_outside = attributes.flag("exclude_outside"),
      .antialiases = attributes.flag("antialias"),
      .extrapolation = attributes.real("extrapolation_value", 0)};
  if (method.antialiases && method.mode == "nearest") fail("antialias = 1 with mode = 'nearest'");
  return method;
}

// Opset 11 leaves an input out by giving an empty one.
bool is_given(const Value& value) { return value.defined() && value.shape() != Shape{0}; }

Translation resize(Attributes& attributes) {
  if (attributes.opset() < 11) return resize_by_scales(attributes);
  const Method method = read_method(attributes);
  const Integers given_axes = attributes.integers("axes");
  const std::string policy = attributes.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  return [=](const Call& call) {
    const Value& x = call[0];
    Integers axes = given_axes.empty() ? plain_order(x.rank()) : given_axes;
    for (int64_t& axis : axes) axis = x.axis(axis);
    for (const int64_t axis : axes) {
      if (std::ranges::count(axes, axis) > 1) fail("the axes {} repeat", list_to_string(given_axes));
    }
    if (is_given(call[2]) == is_given(call[3])) fail("it needs either scales or sizes");
    if (is_given(call[2])) {
      // ONNX's text takes the crop into account in the result's shape, and its reference does not.
      if (method.crops()) fail("tf_crop_and_resize is supported with sizes, but not with scales");
      return resized(x, changes_by_scales(x, axes, call[2]), method);
    }

    std::vector<Change> changes = changes_by_sizes(x, axes, call[3]);
    if (policy != "stretch") keep_aspect_ratio(changes, policy == "not_larger");
    if (method.crops()) {
      const Tensors bounds = reals_in(call[1], "roi", 2 * std::ssize(axes));
      for (size_t i = 0; i < axes.size(); ++i) {
        changes[i].start = bounds[i];
        changes[i].end = bounds[axes.size() + i];
      }
    }
    return resized(x, changes, method);
  };
}

constexpr Row kResizeRows[] = {
    {"Resize", {1, 4}, resize},
    {"Upsample", {1, 2}, resize_by_scales},
};

}  // namespace

Tensor cubic_weights(const Tensor& distances, double a) {
  const Tensor d = abs(distances);
  const Tensor near = ((a + 2) * d - (a + 3)) * square(d) + 1;
  const Tensor far = a * (d - 1) * square(d - 2);
  return where(d >= 2, 0, where(d >= 1, far, near));
}

Rows resize_rows() { return kResizeRows; }

}  // namespace tapeflow::onnx
