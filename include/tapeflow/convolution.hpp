// Convolutions and pooling, as functions.
//
// Images are [batch, height, width, channels], and sequences are [batch, length, channels]. nn/convolution_layers.hpp
// has the layers, and docs/guide/convolution.md has examples.
#pragma once

#include <array>
#include <cstdint>

#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// A height and a width, written `{3, 5}`, or `3` for both.
struct Size2D {
  /// Converts from one number for both, or from a height and a width.
  constexpr Size2D(int64_t both) : height(both), width(both) {}
  constexpr Size2D(Integer rows, Integer columns) : height(rows.value), width(columns.value) {}

  int64_t height;  ///< The vertical size.
  int64_t width;   ///< The horizontal size.
};

/// How far the windows of a convolution or a pool reach past the edges of the input. A convolution pads with zeros, and
/// a pool ignores the padding.
class Padding {
 public:
  /// No padding. An axis has (input - span) / stride + 1 outputs, where span is (window - 1) * dilation + 1.
  static const Padding valid;
  /// Enough padding for ceil(input / stride) outputs. If the total is odd, the end gets one more than the start.
  static const Padding same;

  /// Pads every side by the same amount.
  static constexpr Padding exactly(int64_t amount) { return exactly(amount, amount); }
  /// Pads by these amounts before and after each spatial axis. `exactly(width - 1, 0)` makes a `nn::conv1d` causal.
  static constexpr Padding exactly(int64_t before, int64_t after) { return exactly(before, after, before, after); }
  /// Pads each side of an image by its own amount.
  static constexpr Padding exactly(int64_t top, int64_t bottom, int64_t left, int64_t right) {
    return {/*is_same=*/false, {top, bottom, left, right}};
  }

  /// The amounts at the top, bottom, left and right. For `same` they depend on the input, and this returns zeros.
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

/// The options of `conv2d`, `conv2d_transpose` and `depthwise_conv2d`.
struct Conv2DOptions {
  Size2D strides = 1;                ///< The distance between windows.
  Padding padding = Padding::valid;  ///< How far windows reach past the edges.
  Size2D dilations = 1;              ///< The distance between the input elements that a window reads.
  /// Splits the input channels and the filters into this many groups. Each filter sees only the channels of its group.
  int64_t groups = 1;
};

/// The options of `conv1d`, `conv1d_transpose` and `depthwise_conv1d`.
struct Conv1DOptions {
  int64_t stride = 1;                ///< The distance between windows.
  Padding padding = Padding::valid;  ///< How far windows reach past the ends.
  int64_t dilation = 1;              ///< The distance between the input elements that a window reads.
  /// Splits the input channels and the filters into this many groups. Each filter sees only the channels of its group.
  int64_t groups = 1;
};

/// The options of `max_pool` and `avg_pool`.
struct Pool2DOptions {
  Size2D strides = 0;                ///< The distance between windows. 0 stands for the size of the window.
  Padding padding = Padding::valid;  ///< Only `max_pool` takes exact amounts, each less than the window.
};

/// The options of `max_pool1d` and `avg_pool1d`.
struct Pool1DOptions {
  int64_t stride = 0;                ///< The distance between windows. 0 stands for the size of the window.
  Padding padding = Padding::valid;  ///< Only `max_pool1d` takes exact amounts, each less than the window.
};

/// Convolves images with `filters`, [height, width, in_channels / groups, out_channels]. Returns
/// [batch, out_height, out_width, out_channels]. The filters are not flipped, so this is a cross-correlation, as in
/// TensorFlow and PyTorch. Throws if the window is larger than the padded input.
Tensor conv2d(const Tensor& input, const Tensor& filters, const Conv2DOptions& options = {});

/// Like `conv2d`, for sequences. `filters` is [width, in_channels / groups, out_channels].
Tensor conv1d(const Tensor& input, const Tensor& filters, const Conv1DOptions& options = {});

/// Convolves each channel of the images separately. `filter` is [height, width, channels, multiplier]. The result has
/// channels * multiplier channels, and its channel `c * multiplier + m` comes from channel `c`. Throws unless
/// `options.groups` is 1.
Tensor depthwise_conv2d(const Tensor& input, const Tensor& filter, const Conv2DOptions& options = {});

/// Like `depthwise_conv2d`, for sequences. `filter` is [width, channels, multiplier].
Tensor depthwise_conv1d(const Tensor& input, const Tensor& filter, const Conv1DOptions& options = {});

/// The transposed convolution, which is the gradient of `conv2d` with respect to its input. `filters` is [height,
/// width, out_channels / groups, in_channels].
///
/// `output_shape` is the shape of the result, or just its height and width. A `conv2d` with the same options must take
/// that shape to the shape of `input`.
Tensor conv2d_transpose(const Tensor& input, const Tensor& filters, const IntList& output_shape,
                        const Conv2DOptions& options = {});

/// Like `conv2d_transpose`, for sequences. `filters` is [width, out_channels / groups, in_channels]. `output_shape` is
/// the shape of the result, or just its length.
Tensor conv1d_transpose(const Tensor& input, const Tensor& filters, const IntList& output_shape,
                        const Conv1DOptions& options = {});

/// Returns the largest value in each window of the images, channel by channel, or NaN if the window holds one. In a tie
/// the first of the values gets the gradient.
Tensor max_pool(const Tensor& input, Size2D window, const Pool2DOptions& options = {});
/// Like `max_pool`, for sequences.
Tensor max_pool1d(const Tensor& input, int64_t window, const Pool1DOptions& options = {});

/// Returns the mean of each window of the images, channel by channel. Padding does not count toward the mean.
Tensor avg_pool(const Tensor& input, Size2D window, const Pool2DOptions& options = {});
/// Like `avg_pool`, for sequences.
Tensor avg_pool1d(const Tensor& input, int64_t window, const Pool1DOptions& options = {});

}  // namespace nn
}  // namespace tapeflow
#pragma GCC visibility pop
