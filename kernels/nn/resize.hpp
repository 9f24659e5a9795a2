// Bilinear resizing of images, [images, height, width, channels].
#pragma once

#include <cstdint>
#include <vector>

namespace tapeflow::kernels {

/// Where a pixel of the result lies along one axis of the original: `weight` of the way from one pixel to another.
template <class T>
struct Between {
  int64_t below;
  int64_t above;  ///< The next pixel, or the same if the weight is zero.
  T weight;
};

template <class T>
struct Resizing {
  int64_t images;
  int64_t height;  ///< Of the original.
  int64_t width;
  int64_t channels;
  std::vector<Between<T>> rows;  ///< One for each row of the result, in ascending order.
  std::vector<Between<T>> columns;
};

/// Interpolates along the rows, and then between them. `Pixel` is `T`, or uint8_t if `T` is float.
template <class Pixel, class T>
void resize_bilinear(const Resizing<T>& resizing, const Pixel* original, T* resized);

/// Its transpose.
template <class T>
void resize_bilinear_gradient(const Resizing<T>& resizing, const T* resized, T* original);

}  // namespace tapeflow::kernels
