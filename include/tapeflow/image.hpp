// Resizing, flipping and cropping images. Each function takes one image, [height, width, channels], or a batch of them,
// [batch..., height, width, channels], of any dtype. A size is `{height, width}`, or an integer tensor of those two.
#pragma once

#include <optional>

#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::image {

/// How `resize` computes a pixel.
enum class ResizeMethod {
  bilinear,  ///< Interpolates between four pixels. Images that are not floating give float32.
  nearest,   ///< Copies one pixel, and keeps the dtype.
};

/// The options of `resize`.
struct ResizeOptions {
  ResizeMethod method = ResizeMethod::bilinear;  ///< How a pixel is computed.
  /// Whether the centres of the corner pixels coincide in the input and the output. Otherwise their outer edges do.
  bool align_corners = false;
  /// By default true, unless `align_corners` is. If both are false, pixel i is read at i * input / output, rounded down
  /// for `nearest`, which is how PyTorch's mode "nearest" reads it.
  std::optional<bool> half_pixel_centers = {};
};

/// Scales images to a new size. It does not blur them first, so shrinking to less than half skips pixels.
Tensor resize(const Tensor& images, const IntList& size, const ResizeOptions& options = {});

/// Reverses the order of the columns, or of the rows.
Tensor flip_left_right(const Tensor& images);
Tensor flip_up_down(const Tensor& images);

/// Flips each image by itself, with a probability of one half.
Tensor random_flip_left_right(const Tensor& images);
Tensor random_flip_up_down(const Tensor& images);

/// The box of the target size whose top left pixel is at the offsets.
Tensor crop_to_bounding_box(const Tensor& images, int64_t offset_height, int64_t offset_width, int64_t target_height,
                            int64_t target_width);

/// The middle of each image, of a given size. Of an odd number of rows or columns to drop, the end loses one more.
Tensor central_crop(const Tensor& images, const IntList& size);
/// The same for a fraction of the height and of the width, above 0 and at most 1. The margins are equal, and are
/// rounded down.
Tensor central_crop(const Tensor& images, double fraction);

/// A box of the given size, drawn for each image by itself. All boxes that fit are equally likely.
Tensor random_crop(const Tensor& images, const IntList& size);

/// The options of `depth_to_space` and `space_to_depth`.
struct BlockOptions {
  /// The depth is ordered as [row in block, column in block, channel], as in TensorFlow. With this option it is ordered
  /// as [channel, row in block, column in block], as in PyTorch's PixelShuffle and PixelUnshuffle.
  bool channel_major = false;
};

/// Spreads the channels of each pixel over a square of pixels: from [..., height, width, channels * block_size^2] to
/// [..., height * block_size, width * block_size, channels].
Tensor depth_to_space(const Tensor& images, int64_t block_size, const BlockOptions& options = {});

/// The inverse of `depth_to_space`.
Tensor space_to_depth(const Tensor& images, int64_t block_size, const BlockOptions& options = {});

}  // namespace tapeflow::image
#pragma GCC visibility pop
