// The functions of tf::image. Apart from `resize`, they are written with ops that move elements.
#include "tapeflow/image.hpp"

#include <algorithm>

#include "lib/dispatch/tracer.hpp"
#include "lib/ops/nn/resize.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extent_formula.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/folding.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/ensure.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/random.hpp"

namespace tapeflow::image {
namespace {

constexpr int kRows = -3;
constexpr int kColumns = -2;
constexpr int kChannels = -1;

/// Two int64 scalars, each of which is concrete unless a graph does not know it.
struct Extents {
  Tensor height;
  Tensor width;
};

std::string_view name_of_spatial_axis(int axis) { return axis == kRows ? "height" : "width"; }

/// How many axes come before the height. Throws unless `images` has an image's three.
int batch_rank(std::string_view function, const Tensor& images) {
  if (images.rank() < 3) {
    fail("{}: the images must be [..., height, width, channels], but have shape {}", function, images.shape());
  }
  return images.rank() - 3;
}

Extents size_of_images(std::string_view function, const Tensor& images) {
  const int rows = batch_rank(function, images);
  return {.height = extent_of(images, rows), .width = extent_of(images, rows + 1)};
}

Extents read_size(std::string_view function, const IntList& list) {
  const Tensor& size = list.tensor();
  if (!is_integer(size.dtype()) || size.shape() != Shape{2}) {
    fail("{}: the size must be two integers, a height and a width, but is {}", function, describe(size));
  }
  if (const Tensor* known = known_value(size)) {
    const auto numbers = known->to_vector<int64_t>();
    if (std::min(numbers[0], numbers[1]) < 1) {
      fail("{}: the size must be positive, but is {} by {}", function, numbers[0], numbers[1]);
    }
    return {.height = scalar(numbers[0], int64), .width = scalar(numbers[1], int64)};
  }
  const std::string message = std::string(function) + ": the size must be positive, but is {} by {}";
  const Tensor checked = ensure(cast(size, int64), size > 0, message, {size(0), size(1)});
  return {.height = checked(0), .width = checked(1)};
}

Tensor flip(std::string_view function, const Tensor& images, int axis) {
  batch_rank(function, images);  // Called only for its check.
  return reverse(images, axis);
}

Tensor flip_at_random(std::string_view function, const Tensor& images, int axis) {
  const Tensor coins = random::uniform(dims_between(images, 0, batch_rank(function, images))) < 0.5;
  return with_known_shape(where(with_trailing_axes(coins, images.rank()), reverse(images, axis), images),
                          images.shape());
}

/// How many more positions an axis has than a crop takes. It throws if that is negative, at the latest when a graph
/// runs.
Tensor room_along(std::string_view function, const Tensor& images, int axis, const Tensor& taken) {
  const Tensor extent = extent_of(images, axis);
  Tensor room = compute_extent({extent, taken}, [&] { return extent - taken; });
  if (!room.is_symbolic() && room.item<int64_t>() >= 0) return room;

  const std::string message = fmt::format("{}: the crop needs a {} of {{}}, but that of the images is {{}}", function,
                                          name_of_spatial_axis(axis));
  return compute_extent({room}, [&] { return ensure(room, room >= 0, message, {taken, extent}); });
}

Tensor crop(const Tensor& images, const Extents& offset, const Extents& size) {
  Tensors begin(images.rank(), scalar(0, int64));
  Tensors extents = extents_between(images, 0);
  Shape known = images.shape();
  const auto cut = [&](int axis, const Tensor& start, const Tensor& extent) {
    const int position = images.rank() + axis;
    begin[position] = start;
    extents[position] = extent;
    known.set(position, known_extent(extent));
  };
  cut(kRows, offset.height, size.height);
  cut(kColumns, offset.width, size.width);
  return with_known_shape(slice(images, dims_from_extents(begin), dims_from_extents(extents)), known);
}

Tensor crop_axis_at_random(const Tensor& images, int axis, const Tensor& size) {
  const int batch = batch_rank("random_crop", images);
  const Tensor choices = room_along("random_crop", images, axis, size) + 1;
  // The number of choices may be unknown, so this reduces a much larger draw. The bias is at most choices / 2^62.
  const Tensor draws = random::integers(dims_between(images, 0, batch), 0, int64_t{1} << 62, int64);
  const Tensor positions = expand_dims(floormod(draws, choices), -1) + range(size);
  return gather(images, positions, {.axis = axis, .batch_dims = batch});
}

/// An extent of the images over `divisor`. It throws if there is a remainder, at the latest when a graph runs.
Tensor divided_extent(std::string_view function, const Tensor& images, int axis, int64_t divisor) {
  const std::string_view name = axis == kChannels ? "depth" : name_of_spatial_axis(axis);
  return divide_extent(extent_of(images, axis), divisor, fmt::format("{}: the {} of the images", function, name));
}

Tensor read_block_size(std::string_view function, int64_t block_size) {
  if (block_size < 1) fail("{}: block_size must be positive, but is {}", function, block_size);
  return scalar(block_size, int64);
}

/// Views the axes of each image as `parts`, puts those in another order, and views them as `result`.
Tensor rearrange(const Tensor& images, const Tensors& parts, const std::vector<int64_t>& order, const Tensors& result) {
  const int batch = images.rank() - 3;
  const auto after_batch = [&](const Tensors& extents) {
    Tensors all = extents_between(images, 0, batch);
    all.insert(all.end(), extents.begin(), extents.end());
    return all;
  };
  std::vector<int64_t> permutation = axes_between(0, batch);
  for (const int64_t part : order) permutation.push_back(batch + part);
  return reshape_to_extents(transpose(reshape_to_extents(images, after_batch(parts)), permutation),
                            after_batch(result));
}

}  // namespace

Tensor resize(const Tensor& images, const IntList& size, const ResizeOptions& options) {
  const int rows = batch_rank("resize", images);
  const Extents output = read_size("resize", size);
  const auto empty_spatial_axes = std::ranges::count(sub_shape(images.shape(), rows, rows + 2), 0);
  const bool result_is_empty = std::ranges::count(images.shape(), 0) > empty_spatial_axes;
  if (empty_spatial_axes > 0 && !result_is_empty) {
    fail("resize: the images {} have no pixels to read", images.shape());
  }
  const PixelGrid grid = {options.align_corners, options.half_pixel_centers.value_or(!options.align_corners)};
  if (grid.align_corners && grid.half_pixel_centers) {
    fail("resize: align_corners and half_pixel_centers cannot both be true");
  }
  if (options.method == ResizeMethod::nearest) return resize_nearest(images, output.height, output.width, grid);
  return resize_bilinear(images, output.height, output.width, grid);
}

Tensor flip_left_right(const Tensor& images) { return flip("flip_left_right", images, kColumns); }

Tensor flip_up_down(const Tensor& images) { return flip("flip_up_down", images, kRows); }

Tensor random_flip_left_right(const Tensor& images) {
  return flip_at_random("random_flip_left_right", images, kColumns);
}

Tensor random_flip_up_down(const Tensor& images) { return flip_at_random("random_flip_up_down", images, kRows); }

Tensor crop_to_bounding_box(const Tensor& images, int64_t offset_height, int64_t offset_width, int64_t target_height,
                            int64_t target_width) {
  constexpr std::string_view kName = "crop_to_bounding_box";
  const Extents input = size_of_images(kName, images);
  const Extents size = read_size(kName, {target_height, target_width});
  const auto fits = [](int64_t offset, int64_t target, const Tensor& extent) {
    return offset >= 0 && (extent.is_symbolic() || offset <= known_extent(extent) - target);
  };
  if (!fits(offset_height, target_height, input.height) || !fits(offset_width, target_width, input.width)) {
    fail("{}: a box of {} by {} at row {} and column {} does not lie within the images {}", kName, target_height,
         target_width, offset_height, offset_width, images.shape());
  }
  return crop(images, {.height = scalar(offset_height, int64), .width = scalar(offset_width, int64)}, size);
}

Tensor central_crop(const Tensor& images, const IntList& size) {
  batch_rank("central_crop", images);  // Called only for its check.
  const Extents output = read_size("central_crop", size);
  const auto margin = [&](int axis, const Tensor& taken) {
    const Tensor room = room_along("central_crop", images, axis, taken);
    return compute_extent({room}, [&] { return floordiv(room, 2); });
  };
  return crop(images, {.height = margin(kRows, output.height), .width = margin(kColumns, output.width)}, output);
}

Tensor central_crop(const Tensor& images, double fraction) {
  if (!(fraction > 0 && fraction <= 1)) {
    fail("central_crop: the fraction must be above 0 and at most 1, but is {}; write a size as {{height, width}}",
         fraction);
  }
  const auto margin = [&](const Tensor& extent) {
    return compute_extent({extent}, [&] {
      const Tensor whole = cast(extent, float64);
      return cast((whole - whole * fraction) / 2, int64);
    });
  };
  const auto between_margins = [](const Tensor& extent, const Tensor& each) {
    return compute_extent({extent, each}, [&] { return extent - 2 * each; });
  };
  const auto [height, width] = size_of_images("central_crop", images);
  const Extents offset = {.height = margin(height), .width = margin(width)};
  return crop(images, offset,
              {.height = between_margins(height, offset.height), .width = between_margins(width, offset.width)});
}

Tensor random_crop(const Tensor& images, const IntList& size) {
  const Extents output = read_size("random_crop", size);
  return crop_axis_at_random(crop_axis_at_random(images, kRows, output.height), kColumns, output.width);
}

Tensor depth_to_space(const Tensor& images, int64_t block_size, const BlockOptions& options) {
  constexpr std::string_view kName = "depth_to_space";
  const auto [height, width] = size_of_images(kName, images);
  const Tensor side = read_block_size(kName, block_size);
  const Tensor channels = divided_extent(kName, images, kChannels, multiply_extents(block_size, block_size));

  const Tensors result = {product_of_extents({height, side}), product_of_extents({width, side}), channels};
  if (options.channel_major) return rearrange(images, {height, width, channels, side, side}, {0, 3, 1, 4, 2}, result);
  return rearrange(images, {height, width, side, side, channels}, {0, 2, 1, 3, 4}, result);
}

Tensor space_to_depth(const Tensor& images, int64_t block_size, const BlockOptions& options) {
  constexpr std::string_view kName = "space_to_depth";
  const Tensor channels = extent_of(images, batch_rank(kName, images) + 2);
  const Tensor side = read_block_size(kName, block_size);
  const Tensor height = divided_extent(kName, images, kRows, block_size);
  const Tensor width = divided_extent(kName, images, kColumns, block_size);

  const Tensors parts = {height, side, width, side, channels};
  const Tensors result = {height, width, product_of_extents({side, side, channels})};
  if (options.channel_major) return rearrange(images, parts, {0, 2, 4, 1, 3}, result);
  return rearrange(images, parts, {0, 2, 1, 3, 4}, result);
}

}  // namespace tapeflow::image
