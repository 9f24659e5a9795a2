// The ops that read images at computed points, and those that move pixels in blocks.
#include <algorithm>

#include "lib/onnx/load/ops/resize.hpp"
#include "lib/onnx/load/ops/windows.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/ensure.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/image.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::onnx {
namespace {

// A point reads 2 or 4 pixels along each axis, so the work grows exponentially with the number of axes.
constexpr size_t kMostSampledAxes = 3;

// One of the pixels that each point reads. A negative position stands for a pixel of zeros.
struct Tap {
  Tensor positions;
  Tensor weights;
};

using Taps = std::vector<Tap>;

// From whole numbers, which may be huge or NaN.
Tensor as_positions(const Tensor& whole) {
  constexpr double kFar = 0x1p40;
  return cast(where(is_nan(whole), -kFar, clip_by_value(stop_gradient(whole), -kFar, kFar)), int64);
}

// The taps along one axis, for points at the given coordinates in pixels. They may lie outside the image.
Taps taps_at(const Tensor& coordinates, std::string_view mode) {
  if (mode == "nearest") return {{as_positions(round(coordinates)), ones({}, coordinates.dtype())}};
  const Tensor whole = stop_gradient(floor(coordinates));
  const Tensor below = as_positions(whole);
  const Tensor fraction = coordinates - whole;
  if (mode == "linear") return {{below, 1 - fraction}, {below + 1, fraction}};
  Taps taps;
  for (const int offset : {-1, 0, 1, 2}) taps.push_back({below + offset, cubic_weights(fraction - offset, -0.75)});
  return taps;
}

// The weighted pixels whose sums are the samples of channels-last images. `batch_positions` says which image each point
// reads, and broadcasts against the taps. The channels are the last axis of each term.
Tensors weighted_pixels(const Tensor& images, const Tensor& batch_positions, const std::vector<Taps>& taps_by_axis) {
  if (taps_by_axis.size() > kMostSampledAxes) fail("it supports at most {} spatial axes", kMostSampledAxes);
  const Extents extents = extents_of(images);
  Taps combined = {{batch_positions, ones({}, images.dtype())}};
  for (size_t axis = 0; axis < taps_by_axis.size(); ++axis) {
    const Tensor extent = extents[axis + 1].tensor();
    Taps longer;
    for (const Tap& outer : combined) {
      for (const Tap& tap : taps_by_axis[axis]) {
        const Tensor is_inside = (outer.positions >= 0) & (tap.positions >= 0) & (tap.positions < extent);
        longer.push_back({where(is_inside, outer.positions * extent + tap.positions, -1), outer.weights * tap.weights});
      }
    }
    combined = std::move(longer);
  }

  const Extent count = product(extents, 0, extents.size() - 1);
  const Tensor pixels_and_zeros = pad(reshape_to(images, {count, extents.back()}), {{0, 1}, {0, 0}});
  Tensors terms;
  for (const Tap& tap : combined) {
    const Tensor pixels = gather(pixels_and_zeros, where(tap.positions < 0, count.tensor(), tap.positions));
    terms.push_back(pixels * expand_dims(tap.weights, -1));
  }
  return terms;
}

Tensor sum_of(const Tensors& terms) {
  Tensor sum = terms[0];
  for (const Tensor& term : std::span(terms).subspan(1)) sum = sum + term;
  return sum;
}

// Mirrors positions into an axis, about the centres of its end pixels or about their outer edges.
Tensor reflected(const Tensor& positions, const Extent& extent, bool about_centers) {
  const Tensor period = max(about_centers ? 2 * (extent - 1) : 2 * extent, 1).tensor();
  const Tensor phase = floormod(positions, period);
  return minimum(phase, about_centers ? period - phase : period - 1 - phase);
}

Translation grid_sample(Attributes& attributes) {
  std::string mode = attributes.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  if (mode.starts_with("bi")) mode.erase(0, 2);  // The names before opset 20.
  const std::string padding = attributes.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool aligns_corners = attributes.flag("align_corners");
  return [=](const Call& call) {
    const Extents extents = spatial_extents(call[0]);
    const int rank = call[0].rank();
    if (call[1].rank() != rank || !call[1].extent(-1).is(rank - 2)) {
      fail("{} cannot be read at a grid of {}", call[0].shape(), call[1].shape());
    }
    const Tensor grid =
        ensure(cast(call.tensor(1), call[0].dtype()), call[1].extent(0).tensor() == call[0].extent(0).tensor(),
               "GridSample: the input and the grid differ in their batch");

    std::vector<Taps> taps_by_axis;
    for (const Extent& extent : extents) {
      // The grid lists the last axis first, with coordinates from -1 to 1.
      const Tensor unit = grid(ellipsis, rank - 3 - std::ssize(taps_by_axis)) + 1;
      const Tensor length = cast(extent.tensor(), grid.dtype());
      Taps taps = taps_at(aligns_corners ? unit / 2 * (length - 1) : (unit * length - 1) / 2, mode);
      for (Tap& tap : taps) {
        if (padding == "border") tap.positions = minimum(maximum(tap.positions, 0), (extent - 1).tensor());
        if (padding == "reflection") tap.positions = reflected(tap.positions, extent, aligns_corners);
      }
      taps_by_axis.push_back(taps);
    }
    const Tensor batch = along_axis(positions_up_to(call[0].extent(0)), 0, rank - 1);
    return Value::from_channels_last(sum_of(weighted_pixels(call[0].channels_last(), batch, taps_by_axis)));
  };
}

Translation affine_grid(Attributes& attributes) {
  return [aligns_corners = attributes.flag("align_corners")](const Call& call) {
    const Tensor theta = call.tensor(0);
    Extents extents = call[1].integers();
    const int64_t num_axes = std::ssize(extents) - 2;
    if ((num_axes != 2 && num_axes != 3) || !theta.shape().is_compatible_with({-1, num_axes, num_axes + 1})) {
      fail("theta of {} does not suit a size of {} numbers", theta.shape(), extents.size());
    }
    const Extents spatial(extents.begin() + 2, extents.end());

    // Each point is its coordinates from the last axis to the first, and a 1.
    Tensors columns;
    for (int64_t axis = num_axes - 1; axis >= 0; --axis) {
      const Extent& extent = spatial[axis];
      const Tensor doubled = cast(2 * positions_up_to(extent) - (extent - 1).tensor(), theta.dtype());
      const Tensor coordinates = doubled / cast(max(aligns_corners ? extent - 1 : extent, 1).tensor(), theta.dtype());
      columns.push_back(expand_to(along_axis(coordinates, axis, static_cast<int>(num_axes)), spatial));
    }
    columns.push_back(ones_like(columns[0]));
    const Tensor points = reshape_to(stack(columns, -1), {product(spatial, 0, num_axes), num_axes + 1});

    extents.erase(extents.begin() + 1);
    extents.emplace_back(num_axes);
    return reshape_to(matmul(points, theta, {.transpose_b = true}), extents);
  };
}

// Where each tap of each window lies along one of the axes, as [windows, taps] with both flattened over all axes.
Tensor flat_tap_positions(const WindowAxes& axes, size_t along) {
  const size_t count = axes.size();
  Extents own(2 * count, 1);
  Extents all(2 * count, 1);
  for (size_t i = 0; i < count; ++i) {
    all[i] = axes[i].output();
    all[count + i] = axes[i].taps;
  }
  own[along] = all[along];
  own[count + along] = all[count + along];
  const Tensor positions = expand_to(reshape_to(axes[along].positions(), own), all);
  return reshape_to(positions, {product(all, 0, count), product(all, count, 2 * count)});
}

// It samples the taps of each window into a row, and convolves those rows.
Translation deformable_convolution(Attributes& attributes) {
  const Windows windows = Windows::with_kernel(attributes);
  const int64_t groups = read_size(attributes, "group", 1);
  const int64_t offset_groups = read_size(attributes, "offset_group", 1);
  return [=](const Call& call) {
    const WindowAxes axes = windows.over(call[0], taps_of(call[1]));
    require_room(axes);
    const int64_t num_axes = std::ssize(axes);
    const Extent batch = call[0].extent(0);
    const Extent num_taps = product(call[1].extents(), 2, num_axes + 2);
    Extents result = {batch};
    for (const WindowAxis& axis : axes) result.push_back(axis.output());
    const Extent num_windows = product(result, 1, result.size());

    // Each group of offsets is treated as an image of its own.
    const auto by_group = [&](const Value& value, const Extent& depth) {
      Extents extents = result;
      extents.push_back(offset_groups * depth);
      const Tensor checked = ensure_shape(value.channels_last(), known_shape(extents));
      return reshape_to(checked, {batch, num_windows, offset_groups, num_taps, depth / num_taps});
    };
    const Tensor offsets = by_group(call[2], num_taps * num_axes);
    Extents split_extents = call[0].extents();
    split_extents[0] = batch * offset_groups;
    split_extents[1] = split_extents[1] / offset_groups;
    const Tensor images = reshaped(call[0], split_extents).channels_last();

    std::vector<Taps> taps_by_axis;
    for (int64_t axis = 0; axis < num_axes; ++axis) {
      const Tensor regular = expand_dims(cast(flat_tap_positions(axes, axis), offsets.dtype()), 1);
      taps_by_axis.push_back(taps_at(regular + offsets(ellipsis, axis), "linear"));
    }
    const Tensor image_positions = reshape_to(positions_up_to(split_extents[0]), {batch, 1, offset_groups, 1});
    Tensor samples = sum_of(weighted_pixels(images, image_positions, taps_by_axis));
    if (call.has(4)) samples = samples * by_group(call[4], num_taps);

    const Tensor rows =
        reshape_to(Value(samples).in_order({0, 1, 3, 2, 4}), {batch, num_windows, num_taps, call[0].extent(1)});
    const Tensor filters =
        reshape_to(call[1].in_order(filter_order(call[1].rank())), {1, num_taps, call[1].extent(1), call[1].extent(0)});
    result.push_back(call[1].extent(0));
    return with_bias(reshape_to(nn::conv2d(rows, filters, {.groups = groups}), result), call[3]);
  };
}

// The points at which RoiAlign samples its regions along one axis.
struct RegionAxis {
  Taps taps;       // [regions, bins, points], with as many points in a bin as any region has.
  Tensor is_used;  // [regions, 1, points]
};

RegionAxis sample_regions(const Tensor& starts, const Tensor& lengths, int64_t bins, int64_t points_in_bin,
                          const Extent& extent) {
  const DType dtype = starts.dtype();
  const Tensor bin_lengths = reshape(lengths, {-1, 1, 1}) / bins;
  const Tensor counts = points_in_bin > 0 ? ones_like(bin_lengths) * points_in_bin : stop_gradient(ceil(bin_lengths));
  const Extent most = points_in_bin > 0 ? points_in_bin : max(Extent(reduce_max(as_positions(counts))), 1);
  const Tensor points = cast(positions_up_to(most), dtype);
  const Tensor steps = expand_dims(cast(positions_up_to(bins), dtype), 1) + (points + 0.5) / maximum(counts, 1);
  const Tensor coordinates = reshape(starts, {-1, 1, 1}) + steps * bin_lengths;

  // A point up to a pixel outside the image reads its edge, and one beyond that reads zero.
  const Tensor length = cast(extent.tensor(), dtype);
  const Tensor is_used = points < counts;
  const Tensor is_read = is_used & (coordinates >= -1) & (coordinates <= length);
  Taps taps = taps_at(minimum(maximum(coordinates, 0), length - 1), "linear");
  for (Tap& tap : taps) tap.positions = where(is_read, tap.positions, -1);
  return {taps, is_used};
}

Translation align_regions(Attributes& attributes) {
  const bool has_half_pixels =
      attributes.opset() >= 16 &&
      attributes.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const bool averages = attributes.choice("mode", {"avg", "max"}) == "avg";
  const int64_t height = read_size(attributes, "output_height", 1);
  const int64_t width = read_size(attributes, "output_width", 1);
  const int64_t points_in_bin = read_size(attributes, "sampling_ratio", 0, /*least=*/0);
  const double scale = attributes.real("spatial_scale", 1);
  return [=](const Call& call) {
    const Tensor images = ensure_shape(call[0].channels_last(), {-1, -1, -1, -1});
    const Tensor corners = ensure_shape(call.tensor(1), {-1, 4}) * scale - (has_half_pixels ? 0.5 : 0);
    const Tensor indices = cast(ensure_shape(call.tensor(2), {corners.shape().dim(0)}), int64);
    const Tensor batch = ensure(indices, (indices >= 0) & (indices < call[0].extent(0).tensor()),
                                "RoiAlign: a batch index is out of range");

    // The samples are [regions, rows, points, columns, points, channels].
    const auto along = [&](int64_t coordinate, int64_t bins, const Extent& extent, int64_t spare_axis) {
      const Tensor starts = corners(all, coordinate);
      const Tensor lengths = corners(all, coordinate + 2) - starts;
      RegionAxis axis =
          sample_regions(starts, has_half_pixels ? lengths : maximum(lengths, 1), bins, points_in_bin, extent);
      const auto spread = [&](Tensor& x) { x = expand_dims(expand_dims(x, spare_axis), spare_axis); };
      for (Tap& tap : axis.taps) {
        spread(tap.positions);
        spread(tap.weights);
      }
      spread(axis.is_used);
      return axis;
    };
    const RegionAxis rows = along(1, height, call[0].extent(2), 3);
    const RegionAxis columns = along(0, width, call[0].extent(3), 1);
    const Tensors terms = weighted_pixels(images, along_axis(batch, 0, 5), {rows.taps, columns.taps});
    const Tensor is_used = expand_dims(rows.is_used & columns.is_used, -1);
    const Tensor counts = reduce_sum(cast(is_used, images.dtype()), {2, 4});
    if (averages) return Value::from_channels_last(reduce_sum(sum_of(terms), {2, 4}) / maximum(counts, 1));

    // ONNX takes the largest of the weighted pixels, and not of the interpolated values.
    const Tensor candidates = where(is_used, stack(terms), -std::numeric_limits<double>::infinity());
    return Value::from_channels_last(where(counts > 0, reduce_max(candidates, {0, 3, 5}), 0));
  };
}

// It adds up the windows, where they overlap.
Translation columns_to_image(Attributes& attributes) {
  return [windows = Windows(attributes)](const Call& call) {
    const Value& x = call[0];
    Extents extents = call[1].integers();
    if (x.rank() != 3 || extents.empty()) fail("it cannot make images with {} axes from {}", extents.size(), x.shape());
    const WindowAxes axes = windows.declared(extents, call[2].known_integers());
    require_room(axes);
    Extent num_taps = 1;
    Extent num_windows = 1;
    for (const WindowAxis& axis : axes) {
      num_taps = num_taps * axis.taps;
      num_windows = num_windows * axis.output();
    }
    const Extent batch = x.extent(0);
    const Extent channels = x.extent(1) / num_taps;
    const Tensor columns = reshaped(x, {batch, channels, num_taps, num_windows}).in_order({3, 2, 0, 1});

    Tensor pixels = constant(int64_t{0});
    for (size_t i = 0; i < axes.size(); ++i) {
      const Tensor positions = flat_tap_positions(axes, i);
      const Tensor extent = extents[i].tensor();
      pixels = where((pixels >= 0) & (positions >= 0) & (positions < extent), pixels * extent + positions, -1);
    }
    const Tensor sums = unsorted_segment_sum(columns, pixels, product(extents, 0, extents.size()).tensor());
    extents.insert(extents.begin(), batch);
    extents.push_back(channels);
    return Value::from_channels_last(reshape_to(Value(sums).in_order({1, 0, 2}), extents));
  };
}

template <Tensor (*kMove)(const Tensor&, int64_t, const image::BlockOptions&)>
Translation move_blocks(Attributes& attributes) {
  const int64_t size = read_size(attributes, "blocksize", std::nullopt);
  const image::BlockOptions options{.channel_major = attributes.choice("mode", {"DCR", "CRD"}) == "CRD"};
  return [=](const Call& call) {
    if (call[0].rank() != 4) {
      fail("the input must be [batch, channels, height, width], but has shape {}", call[0].shape());
    }
    return Value::from_channels_last(kMove(call[0].channels_last(), size, options));
  };
}

constexpr Row kSamplingRows[] = {
    {"AffineGrid", 2, affine_grid},
    {"Col2Im", 3, columns_to_image},
    {"DeformConv", {3, 5}, deformable_convolution},
    {"DepthToSpace", 1, move_blocks<image::depth_to_space>},
    {"GridSample", 2, grid_sample},
    {"RoiAlign", 3, align_regions},
    {"SpaceToDepth", 1, move_blocks<image::space_to_depth>},
};

}  // namespace

Rows sampling_rows() { return kSamplingRows; }

}  // namespace tapeflow::onnx
