// Resizing images, [..., height, width, channels]. Bilinear resizing is linear, so its two ops are each other's
// gradient.
#include "lib/ops/nn/resize.hpp"

#include <algorithm>

#include "kernels/nn/resize.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/folding.hpp"
#include "lib/ops/support/slicing.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"

namespace tapeflow {
namespace {

constexpr int kRowAxis = -3;
constexpr int kColumnAxis = -2;

/// Where pixels of a resized axis lie in the original, as exact fractions. In floating point, a position on the border
/// between two pixels could round to either. `Integer` is a number in a kernel, and else a tensor.
template <class Integer>
struct SourcePosition {
  Integer below;
  Integer remainder;
  Integer denominator;
};

// These let the formula below take numbers too. The numerator is never negative.
int64_t maximum(int64_t a, int64_t b) { return std::max(a, b); }
int64_t minimum(int64_t a, int64_t b) { return std::min(a, b); }
int64_t floordiv(int64_t numerator, int64_t denominator) { return numerator / denominator; }

template <class Integer>
SourcePosition<Integer> position_of(const Integer& pixel, const Integer& input, const Integer& output, PixelGrid grid) {
  const auto clamped = [&](const Integer& unclamped, const Integer& denominator) -> SourcePosition<Integer> {
    const Integer numerator = minimum(maximum(unclamped, 0), (input - 1) * denominator);
    const Integer below = floordiv(numerator, denominator);
    return {below, numerator - below * denominator, denominator};
  };
  if (grid.align_corners) return clamped(pixel * (input - 1), maximum(output - 1, 1));
  if (!grid.half_pixel_centers) return clamped(pixel * input, output);
  // (pixel + 1/2) * input / output - 1/2
  return clamped((2 * pixel + 1) * input - output, 2 * output);
}

Tensor nearest_along(const Tensor& images, int axis, const Tensor& output, PixelGrid grid) {
  const auto [below, remainder, denominator] = position_of(range(output), extent_of(images, axis), output, grid);
  const bool rounds_down = !grid.align_corners && !grid.half_pixel_centers;
  return gather(images, rounds_down ? below : below + cast(2 * remainder >= denominator, int64), axis);
}

PixelGrid grid_of(const OpAttributes& call) {
  return {.align_corners = call.attr<bool>("align_corners"),
          .half_pixel_centers = call.attr<bool>("half_pixel_centers")};
}

DType interpolated_dtype(DType pixels) { return is_floating(pixels) ? pixels : float32; }

// Both ops give their first input another height and width.
Shape with_new_size(const OpCall& call) {
  Shape shape = call.shape(0);
  if (shape.rank() < 3) fail("the images must be [..., height, width, channels], but have shape {}", shape);
  const Shape size = shape_input(call, 1);
  if (size.rank() != 2) fail("the size must be a height and a width, but is {}", size);
  const PixelGrid grid = grid_of(call);
  if (grid.align_corners && grid.half_pixel_centers) fail("align_corners and half_pixel_centers cannot both be true");

  shape.set(shape.rank() + kRowAxis, size.dim(0));
  shape.set(shape.rank() + kColumnAxis, size.dim(1));
  return shape;
}

void require_pixels(const Shape& original, const Shape& resized) {
  const bool lacks_pixels = original.dim(kRowAxis) == 0 || original.dim(kColumnAxis) == 0;
  if (lacks_pixels && resized.is_fully_defined() && resized.num_elements() > 0) {
    fail("the images {} have no pixels to read", original);
  }
}

Shape resize_shape(const OpCall& call) {
  const DType given = call.attr<DType>("DstT");
  const DType expected = interpolated_dtype(call.dtype(0));
  if (given != expected) fail("images of {} give {}, not {}", call.dtype(0), expected, given);
  const Shape resized = with_new_size(call);
  require_pixels(call.shape(0), resized);
  return resized;
}

Shape resize_grad_shape(const OpCall& call) {
  const Shape original = with_new_size(call);
  require_pixels(original, call.shape(0));
  return original;
}

// A position on a pixel's centre reads only that pixel, so that a NaN beside it does not spread.
template <class T>
std::vector<kernels::Between<T>> pixels_between(int64_t input, int64_t output, PixelGrid grid) {
  std::vector<kernels::Between<T>> pixels;
  pixels.reserve(output);
  for (int64_t pixel = 0; pixel < output; ++pixel) {
    const auto [below, remainder, denominator] = position_of(pixel, input, output, grid);
    pixels.push_back(
        {below, remainder > 0 ? below + 1 : below, static_cast<T>(remainder) / static_cast<T>(denominator)});
  }
  return pixels;
}

template <class T>
kernels::Resizing<T> resizing_of(const Shape& original, const Shape& resized, PixelGrid grid) {
  return {.images = sub_shape(original, 0, original.rank() + kRowAxis).num_elements(),
          .height = original[kRowAxis],
          .width = original[kColumnAxis],
          .channels = original[-1],
          .rows = pixels_between<T>(original[kRowAxis], resized[kRowAxis], grid),
          .columns = pixels_between<T>(original[kColumnAxis], resized[kColumnAxis], grid)};
}

template <class Pixel, class T>
Kernel resize_kernel_for(const OpCall& call) {
  return [resizing = resizing_of<T>(call.shape(0), call.output_shape(), grid_of(call))](Buffers buffers) {
    kernels::resize_bilinear(resizing, buffers.in<Pixel>(0), buffers.out<T>());
  };
}

Kernel resize_kernel(const OpCall& call) {
  if (call.dtype(0) == uint8) return resize_kernel_for<uint8_t, float>(call);
  return visit_floating(call.dtype(0), [&]<class T>() { return resize_kernel_for<T, T>(call); });
}

Kernel resize_grad_kernel(const OpCall& call) {
  // An empty gradient has no pixels to list, though one of its extents may be huge.
  const Shape resized = call.shape(0).num_elements() == 0 ? Shape{0, 0, 0} : call.shape(0);
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [resizing = resizing_of<T>(call.output_shape(), resized, grid_of(call))](Buffers buffers) {
      kernels::resize_bilinear_gradient(resizing, buffers.in<T>(0), buffers.out<T>());
    };
  });
}

// What `pixels_between` gives, as vectors.
struct Neighbours {
  Tensor below;
  Tensor above;
  Tensor weights;
};

Neighbours neighbours_of(const Tensor& input, const Tensor& output, PixelGrid grid, DType dtype) {
  const auto [below, remainder, denominator] = position_of(range(output), input, output, grid);
  return {below, below + cast(remainder > 0, int64), cast(remainder, dtype) / cast(denominator, dtype)};
}

Tensor interpolate_along(const Tensor& images, int axis, const Tensor& output, PixelGrid grid) {
  const DType dtype = interpolated_dtype(images.dtype());
  const auto [below, above, weights] = neighbours_of(extent_of(images, axis), output, grid, dtype);
  const auto pixels_at = [&](const Tensor& positions) {
    const Tensor pixels = gather(images, positions, axis);
    return pixels.dtype() == dtype ? pixels : cast(pixels, dtype);
  };
  const Tensor first = pixels_at(below);
  return (pixels_at(above) - first) * with_trailing_axes(weights, -axis) + first;
}

Tensor spread_along(const Tensor& resized, int axis, const Tensor& input, PixelGrid grid) {
  const auto [below, above, weights] = neighbours_of(input, extent_of(resized, axis), grid, resized.dtype());
  const Tensor slices = with_axis_moved(resized, resized.rank() + axis, 0);
  const Tensor for_above = slices * with_trailing_axes(weights, slices.rank());
  const Tensor sums =
      unsorted_segment_sum(slices - for_above, below, input) + unsorted_segment_sum(for_above, above, input);
  return with_axis_moved(sums, 0, resized.rank() + axis);
}

template <Tensor (*kAlongAxis)(const Tensor&, int, const Tensor&, PixelGrid)>
Tensors decompose(const FusedCall& call) {
  const Tensor& size = call.input(1);
  const auto extent = [&](int position) {
    return size.is_symbolic() ? size(position) : scalar(size.to_vector<int64_t>()[position], int64);
  };
  const PixelGrid grid = grid_of(call);
  return {kAlongAxis(kAlongAxis(call.input(0), kColumnAxis, extent(1), grid), kRowAxis, extent(0), grid)};
}

Tensors batch_images(const BatchedCall& call) { return call.is_batched(1) ? call.in_loop() : batch_unchanged(call); }

Slicings slice_images(const OpCall& call) { return call.shape(0).rank() > 3 ? slice_first_axis<0>(call) : Slicings(); }

constexpr OpDef resizing_op(const OpDef& op) {
  return op.input("size", int64)
      .attr("align_corners", false)
      .attr("half_pixel_centers", false)
      .batching(batch_images)
      .slicing(slice_images);
}

// The height and the width of the first input.
Tensor input_size(const Backward& b) {
  const Shape& shape = b.input_shape(0);
  const Shape size = {shape.dim(kRowAxis), shape.dim(kColumnAxis)};
  return size.is_fully_defined() ? IntList(size).tensor() : b.input_dims(0)(Slice{kRowAxis, kColumnAxis + 1});
}

Tensor resize_upstream(const Backward& b);

constexpr OpDef kResizeGrad =
    resizing_op(OpDef("BilinearResizeGrad").input("grad", "T").output("output", "T").type("T", kFloating))
        .shape(resize_grad_shape)
        .kernel(resize_grad_kernel)
        .decomposition(decompose<spread_along>)
        .gradient(0, kNothing, resize_upstream);

Tensor spread_upstream(const Backward& b) {
  const PixelGrid grid = grid_of(b);
  return execute(kResizeGrad, {b.upstream(), input_size(b)}, {grid.align_corners, grid.half_pixel_centers});
}

// TensorFlow's ResizeBilinear differs: it takes just one batch axis, and always gives float32.
constexpr OpDef kResize = resizing_op(OpDef("BilinearResize")
                                          .input("images", "SrcT")
                                          .output("output", "DstT")
                                          .type("SrcT", DTypes{float32, float64, uint8})
                                          .type("DstT", kFloating))
                              .shape(resize_shape)
                              .kernel(resize_kernel)
                              .decomposition(decompose<interpolate_along>)
                              .gradient(0, kNothing, spread_upstream);

Tensor run_resize(const Tensor& images, const Tensor& size, PixelGrid grid) {
  return execute(kResize, {images, size},
                 {interpolated_dtype(images.dtype()), grid.align_corners, grid.half_pixel_centers});
}

Tensor resize_upstream(const Backward& b) { return run_resize(b.upstream(), input_size(b), grid_of(b)); }

}  // namespace

OpList resize_ops() {
  static constexpr const OpDef* kOps[] = {&kResize, &kResizeGrad};
  return kOps;
}

Tensor resize_nearest(const Tensor& images, const Tensor& height, const Tensor& width, PixelGrid grid) {
  return nearest_along(nearest_along(images, kColumnAxis, width, grid), kRowAxis, height, grid);
}

Tensor resize_bilinear(const Tensor& images, const Tensor& height, const Tensor& width, PixelGrid grid) {
  const bool has_kernel = is_floating(images.dtype()) || images.dtype() == uint8;
  return run_resize(has_kernel ? images : cast(images, float32), dims_from_extents({height, width}), grid);
}

}  // namespace tapeflow
