// Convolutions and pooling. Images are [batch, height, width, channels], and sequences [batch, length, channels].
#pragma once

#include <array>
#include <cstdint>

#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// A height and a width, written `{3, 5}`, or `3` for both.
struct Size2D {
  /// From one number for both, or from a height and a width.
  constexpr Size2D(int64_t both) : height(both), width(both) {}
  constexpr Size2D(Integer rows, Integer columns) : height(rows.value), width(columns.value) {}

  int64_t height;  ///< In pixels.
  int64_t width;   ///< In pixels.
};

/// How far windows reach past the edges of the input. A convolution pads with zeros, and a pool ignores the padding.
class Padding {
 public:
  /// No padding.
  static const Padding valid;
  /// Enough padding for ceil(input / stride) outputs. If the total is odd, the end gets one more than the start.
  static const Padding same;

  /// The same amount on every side.
  static constexpr Padding exactly(int64_t amount) { return exactly(amount, amount); }
  /// These amounts before and after each spatial axis. `exactly(width - 1, 0)` makes a `conv1d` causal.
  static constexpr Padding exactly(int64_t before, int64_t after) { return exactly(before, after, before, after); }
  /// An amount for each side of an image.
  static constexpr Padding exactly(int64_t top, int64_t bottom, int64_t left, int64_t right) {
    return {/*is_same=*/false, {top, bottom, left, right}};
  }

  /// The amounts at the top, bottom, left and right. Those of `same` depend on the input, and read as zero.
  constexpr std::array<int64_t, 4> amounts() const { return amounts_; }

  /// Whether the two pad alike. `valid` equals `exactly(0)`.
  friend constexpr bool operator==(const Padding&, const Padding&) = default;

 private:
  constexpr Padding(bool is_same, std::array<int64_t, 4> amounts) : is_same_(is_same), amounts_(amounts) {}

  bool is_same_;
  std::array<int64_t, 4> amounts_;
};

inline constexpr Padding Padding::valid = {/*is_same=*/false, {}};
inline constexpr Padding Padding::same = {/*is_same=*/true, {}};

namespace nn {

/// The options of the convolutions of images.
struct Conv2DOptions {
  Size2D strides = 1;                ///< The distance between windows.
  Padding padding = Padding::valid;  ///< How far windows reach past the edges.
  Size2D dilations = 1;              ///< The distance between the taps of a window.
  int64_t groups = 1;                ///< Cuts the channels and the filters into this many separate convolutions.
};

/// The options of the convolutions of sequences.
struct Conv1DOptions {
  int64_t stride = 1;                ///< The distance between windows.
  Padding padding = Padding::valid;  ///< How far windows reach past the ends.
  int64_t dilation = 1;              ///< The distance between the taps of a window.
  int64_t groups = 1;                ///< Cuts the channels and the filters into this many separate convolutions.
};

/// The options of the pools of images.
struct Pool2DOptions {
  Size2D strides = 0;                ///< The distance between windows; 0 stands for the window's own extent.
  Padding padding = Padding::valid;  ///< An exact amount must be less than the window, and is for `max_pool` only.
};

/// The options of the pools of sequences.
struct Pool1DOptions {
  int64_t stride = 0;                ///< The distance between windows; 0 stands for the window's own extent.
  Padding padding = Padding::valid;  ///< An exact amount must be less than the window, and is for `max_pool1d` only.
};

/// Slides `filters`, [height, width, in_channels / groups, out_channels], over images. The filters are not flipped.
Tensor conv2d(const Tensor& input, const Tensor& filters, const Conv2DOptions& options = {});

/// Slides `filters`, [width, in_channels / groups, out_channels], over sequences.
Tensor conv1d(const Tensor& input, const Tensor& filters, const Conv1DOptions& options = {});

/// Convolves each channel on its own. `filter` is [height, width, channels, multiplier], and the result's channel
/// `c * multiplier + m` comes from channel `c`.
Tensor depthwise_conv2d(const Tensor& input, const Tensor& filter, const Conv2DOptions& options = {});

/// The same for sequences, with a `filter` of [width, channels, multiplier].
Tensor depthwise_conv1d(const Tensor& input, const Tensor& filter, const Conv1DOptions& options = {});

/// The transpose of the `conv2d` with these options that takes `output_shape` to the shape of `input`, so `filters` is
/// [height, width, out_channels / groups, in_channels]. `output_shape` has all four extents, or the height and width.
Tensor conv2d_transpose(const Tensor& input, const Tensor& filters, const IntList& output_shape,
                        const Conv2DOptions& options = {});

/// The transpose of `conv1d`. `filters` is [width, out_channels / groups, in_channels], and `output_shape` has all
/// three extents, or just the length.
Tensor conv1d_transpose(const Tensor& input, const Tensor& filters, const IntList& output_shape,
                        const Conv1DOptions& options = {});

/// The largest value of each window, channel by channel, or NaN if the window holds one. In a tie the first of the
/// values gets the gradient.
Tensor max_pool(const Tensor& input, Size2D window, const Pool2DOptions& options = {});
Tensor max_pool1d(const Tensor& input, int64_t window, const Pool1DOptions& options = {});

/// The mean of the part of each window that lies inside the input, channel by channel.
Tensor avg_pool(const Tensor& input, Size2D window, const Pool2DOptions& options = {});
Tensor avg_pool1d(const Tensor& input, int64_t window, const Pool1DOptions& options = {});

}  // namespace nn
}  // namespace tapeflow
#pragma GCC visibility pop
