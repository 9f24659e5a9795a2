// The two methods of `image::resize`, which has checked their arguments. The extents are int64 scalars.
#pragma once

#include "tapeflow/tensor.hpp"

namespace tapeflow {

/// Where the pixels of a resized image lie in the original. `image::ResizeOptions` explains the two.
struct PixelGrid {
  bool align_corners;
  bool half_pixel_centers;
};

Tensor resize_nearest(const Tensor& images, const Tensor& height, const Tensor& width, PixelGrid grid);
Tensor resize_bilinear(const Tensor& images, const Tensor& height, const Tensor& width, PixelGrid grid);

}  // namespace tapeflow
