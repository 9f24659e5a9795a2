// Resizing, flipping and cropping images.
//
// Each function takes one image, [height, width, channels], or a batch of them, [batch..., height, width, channels], of
// any dtype. A size is `{height, width}`, or an integer tensor of those two.
#pragma once

#include <optional>

#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::image {

/// How `resize` computes a pixel.
enum class ResizeMethod {
  bilinear,  ///< Interpolates between four pixels. The result is float32 unless the images are floating-point.
  nearest,   ///< Copies the nearest pixel, and keeps the dtype.
};

/// The options of `resize`.
struct ResizeOptions {
  ResizeMethod method = ResizeMethod::bilinear;  ///< How a pixel is computed.
  /// Whether the centres of the corner pixels coincide in the input and the output. Otherwise their outer edges do.
  bool align_corners = false;
  /// Whether output pixel i is read at (i + 0.5) * input / output - 0.5. It defaults to the opposite of
  /// `align_corners`. If both are false, pixel i is read at i * input / output, rounded down for `nearest`, as in
  /// PyTorch's mode "nearest".
  std::optional<bool> half_pixel_centers = {};
};

/// Scales images to a new size. There is no antialiasing, so shrinking to less than half skips pixels.
Tensor resize(const Tensor& images, const IntList& size, const ResizeOptions& options = {});

/// Reverses the order of the columns.
Tensor flip_left_right(const Tensor& images);
/// Reverses the order of the rows.
Tensor flip_up_down(const Tensor& images);

/// Reverses the columns of each image with a probability of one half, independently of the other images.
Tensor random_flip_left_right(const Tensor& images);
/// Reverses the rows of each image with a probability of one half, independently of the other images.
Tensor random_flip_up_down(const Tensor& images);

/// Crops a box of the target size, whose top left pixel is at the offsets. Throws unless the box lies within the image.
Tensor crop_to_bounding_box(const Tensor& images, int64_t offset_height, int64_t offset_width, int64_t target_height,
                            int64_t target_width);

/// Crops a box of the given size from the middle of each image. If an odd number of rows or columns is dropped, the
/// bottom or the right loses one more.
Tensor central_crop(const Tensor& images, const IntList& size);
/// The same for a fraction of the height and of the width, above 0 and at most 1. Opposite margins are equal, and are
/// rounded down.
Tensor central_crop(const Tensor& images, double fraction);

/// Crops a box of the given size at a random position, which is drawn for each image. All boxes that fit are equally
/// likely.
Tensor random_crop(const Tensor& images, const IntList& size);

/// The options of `depth_to_space` and `space_to_depth`.
struct BlockOptions {
  /// Whether the depth is ordered as [channel, row in block, column in block], as in PyTorch's PixelShuffle and
  /// PixelUnshuffle. By default it is [row in block, column in block, channel], as in TensorFlow.
  bool channel_major = false;
};

/// Spreads the channels of each pixel over a square of pixels: from [..., height, width, channels * block_size^2] to
/// [..., height * block_size, width * block_size, channels].
Tensor depth_to_space(const Tensor& images, int64_t block_size, const BlockOptions& options = {});

/// The inverse of `depth_to_space`.
Tensor space_to_depth(const Tensor& images, int64_t block_size, const BlockOptions& options = {});

}  // namespace tapeflow::image
#pragma GCC visibility pop
