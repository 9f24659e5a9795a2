// Convolutions, upsampling and pooling as layers.
//
// Images are [batch, height, width, channels], and sequences are [batch, length, channels]. See
// docs/guide/convolution.md for examples.
#pragma once

#include "tapeflow/convolution.hpp"
#include "tapeflow/image.hpp"
#include "tapeflow/nn/initializers.hpp"
#include "tapeflow/nn/module.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// The options of Conv2D.
struct Conv2DLayerOptions {
  Size2D strides = 1;                ///< The distance between windows.
  Padding padding = Padding::valid;  ///< How far windows reach past the edges.
  Size2D dilations = 1;              ///< The distance between the input elements that a window reads.
  bool use_bias = true;              ///< Whether to add a bias, which starts at zero.
  initializers::Initializer kernel_initializer = initializers::glorot_uniform();  ///< Initialises the kernel.
  DType dtype = float32;  ///< The dtype of the weights and of the input.
  /// Splits the channels and the filters into this many separate convolutions. It must divide both.
  int64_t groups = 1;
};

/// Applies `conv2d` and adds a bias, from [batch, height, width, channels] to [batch, out_height, out_width, filters].
class Conv2D : public Cloneable<Conv2D> {
 public:
  /// Creates a layer from `channels` input channels to `filters` output channels, with a kernel of the size `window`.
  Conv2D(int64_t channels, int64_t filters, Size2D window, const Conv2DLayerOptions& options = {});

  /// The kernel, [window height, window width, channels / groups, filters].
  Variable kernel() const { return kernel_; }
  /// The bias, [filters], or an empty handle without `use_bias`.
  Variable bias() const { return bias_; }

 protected:
  void list_parts(Parts& parts) const override;
  Tensor forward(const Tensor& x) const override;
  Conv2D rebuild() const override;

 private:
  Conv2DOptions options_;
  Variable kernel_;
  Variable bias_;
};

/// The options of Conv1D.
struct Conv1DLayerOptions {
  int64_t stride = 1;                ///< The distance between windows.
  Padding padding = Padding::valid;  ///< How far windows reach past the ends.
  int64_t dilation = 1;              ///< The distance between the input elements that a window reads.
  bool use_bias = true;              ///< Whether to add a bias, which starts at zero.
  initializers::Initializer kernel_initializer = initializers::glorot_uniform();  ///< Initialises the kernel.
  DType dtype = float32;  ///< The dtype of the weights and of the input.
  /// Splits the channels and the filters into this many separate convolutions. It must divide both.
  int64_t groups = 1;
};

/// Applies `conv1d` and adds a bias, from [batch, length, channels] to [batch, out_length, filters].
class Conv1D : public Cloneable<Conv1D> {
 public:
  /// Creates a layer from `channels` input channels to `filters` output channels, with a kernel of the size `window`.
  Conv1D(int64_t channels, int64_t filters, int64_t window, const Conv1DLayerOptions& options = {});

  /// The kernel, [window, channels / groups, filters].
  Variable kernel() const { return kernel_; }
  /// The bias, [filters], or an empty handle without `use_bias`.
  Variable bias() const { return bias_; }

 protected:
  void list_parts(Parts& parts) const override;
  Tensor forward(const Tensor& x) const override;
  Conv1D rebuild() const override;

 private:
  Conv1DOptions options_;
  Variable kernel_;
  Variable bias_;
};

/// The options of Conv2DTranspose. The strides, padding and dilations are those of the Conv2D that it transposes.
struct Conv2DTransposeOptions {
  Size2D strides = 1;                ///< The distance between windows in the output.
  Padding padding = Padding::valid;  ///< Exact amounts are cropped from the edges of the output.
  /// Rows and columns to add at the end of the output. They must be fewer than the strides, and 0 with `Padding::same`.
  Size2D output_padding = 0;
  Size2D dilations = 1;  ///< The distance between the input elements that a window reads.
  bool use_bias = true;  ///< Whether to add a bias, which starts at zero.
  initializers::Initializer kernel_initializer = initializers::glorot_uniform();  ///< Initialises the kernel.
  DType dtype = float32;  ///< The dtype of the weights and of the input.
  /// Splits the channels and the filters into this many separate convolutions. It must divide both.
  int64_t groups = 1;
};

/// Applies `conv2d_transpose` and adds a bias, from [batch, height, width, channels] to
/// [batch, out_height, out_width, filters].
///
/// With `Padding::same` an axis grows to `size * stride`. Otherwise it grows to `(size - 1) * stride + (window - 1) *
/// dilation + 1 - before - after + output_padding`, where `before` and `after` are the amounts of padding.
class Conv2DTranspose : public Cloneable<Conv2DTranspose> {
 public:
  /// Creates a layer from `channels` input channels to `filters` output channels, with a kernel of the size `window`.
  Conv2DTranspose(int64_t channels, int64_t filters, Size2D window, const Conv2DTransposeOptions& options = {});

  /// The kernel, [window height, window width, filters / groups, channels].
  Variable kernel() const { return kernel_; }
  /// The bias, [filters], or an empty handle without `use_bias`.
  Variable bias() const { return bias_; }

 protected:
  void list_parts(Parts& parts) const override;
  Tensor forward(const Tensor& x) const override;
  Conv2DTranspose rebuild() const override;

 private:
  Conv2DTransposeOptions options_;
  Variable kernel_;
  Variable bias_;
};

/// The options of Conv1DTranspose. The stride, padding and dilation are those of the Conv1D that it transposes.
struct Conv1DTransposeOptions {
  int64_t stride = 1;                ///< The distance between windows in the output.
  Padding padding = Padding::valid;  ///< Exact amounts are cropped from the edges of the output.
  /// Positions to add at the end of the output. They must be fewer than the stride, and 0 with `Padding::same`.
  int64_t output_padding = 0;
  int64_t dilation = 1;  ///< The distance between the input elements that a window reads.
  bool use_bias = true;  ///< Whether to add a bias, which starts at zero.
  initializers::Initializer kernel_initializer = initializers::glorot_uniform();  ///< Initialises the kernel.
  DType dtype = float32;  ///< The dtype of the weights and of the input.
  /// Splits the channels and the filters into this many separate convolutions. It must divide both.
  int64_t groups = 1;
};

/// Like Conv2DTranspose, from [batch, length, channels] to [batch, out_length, filters].
class Conv1DTranspose : public Cloneable<Conv1DTranspose> {
 public:
  /// Creates a layer from `channels` input channels to `filters` output channels, with a kernel of the size `window`.
  Conv1DTranspose(int64_t channels, int64_t filters, int64_t window, const Conv1DTransposeOptions& options = {});

  /// The kernel, [window, filters / groups, channels].
  Variable kernel() const { return kernel_; }
  /// The bias, [filters], or an empty handle without `use_bias`.
  Variable bias() const { return bias_; }

 protected:
  void list_parts(Parts& parts) const override;
  Tensor forward(const Tensor& x) const override;
  Conv1DTranspose rebuild() const override;

 private:
  Conv1DTransposeOptions options_;
  Variable kernel_;
  Variable bias_;
};

/// The options of DepthwiseConv2D.
struct DepthwiseConv2DOptions {
  Size2D strides = 1;                ///< The distance between windows.
  Padding padding = Padding::valid;  ///< How far windows reach past the edges.
  int64_t depth_multiplier = 1;      ///< How many filters each channel has.
  Size2D dilations = 1;              ///< The distance between the input elements that a window reads.
  bool use_bias = true;              ///< Whether to add a bias, which starts at zero.
  initializers::Initializer kernel_initializer = initializers::glorot_uniform();  ///< Initialises the kernel.
  DType dtype = float32;  ///< The dtype of the weights and of the input.
};

/// Applies `depthwise_conv2d` and adds a bias. The result has `channels * depth_multiplier` channels.
class DepthwiseConv2D : public Cloneable<DepthwiseConv2D> {
 public:
  /// Creates a layer for `channels` input channels, with a kernel of the size `window`.
  DepthwiseConv2D(int64_t channels, Size2D window, const DepthwiseConv2DOptions& options = {});

  /// The kernel, [window height, window width, channels, depth_multiplier].
  Variable kernel() const { return kernel_; }
  /// The bias, [channels * depth_multiplier], or an empty handle without `use_bias`.
  Variable bias() const { return bias_; }

 protected:
  void list_parts(Parts& parts) const override;
  Tensor forward(const Tensor& x) const override;
  DepthwiseConv2D rebuild() const override;

 private:
  DepthwiseConv2DOptions options_;
  Variable kernel_;
  Variable bias_;
};

/// The options of DepthwiseConv1D.
struct DepthwiseConv1DOptions {
  int64_t stride = 1;                ///< The distance between windows.
  Padding padding = Padding::valid;  ///< How far windows reach past the ends.
  int64_t depth_multiplier = 1;      ///< How many filters each channel has.
  int64_t dilation = 1;              ///< The distance between the input elements that a window reads.
  bool use_bias = true;              ///< Whether to add a bias, which starts at zero.
  initializers::Initializer kernel_initializer = initializers::glorot_uniform();  ///< Initialises the kernel.
  DType dtype = float32;  ///< The dtype of the weights and of the input.
};

/// Applies `depthwise_conv1d` and adds a bias. The result has `channels * depth_multiplier` channels.
class DepthwiseConv1D : public Cloneable<DepthwiseConv1D> {
 public:
  /// Creates a layer for `channels` input channels, with a kernel of the size `window`.
  DepthwiseConv1D(int64_t channels, int64_t window, const DepthwiseConv1DOptions& options = {});

  /// The kernel, [window, channels, depth_multiplier].
  Variable kernel() const { return kernel_; }
  /// The bias, [channels * depth_multiplier], or an empty handle without `use_bias`.
  Variable bias() const { return bias_; }

 protected:
  void list_parts(Parts& parts) const override;
  Tensor forward(const Tensor& x) const override;
  DepthwiseConv1D rebuild() const override;

 private:
  DepthwiseConv1DOptions options_;
  Variable kernel_;
  Variable bias_;
};

/// The options of UpSampling2D.
struct UpSampling2DOptions {
  image::ResizeMethod method = image::ResizeMethod::nearest;  ///< How new pixels are computed.
  /// Whether the corner pixels of the input and the output coincide, as in `image::ResizeOptions`.
  bool align_corners = false;
};

/// Enlarges images by whole factors, with `image::resize`.
class UpSampling2D : public Cloneable<UpSampling2D> {
 public:
  /// `factors` multiply the height and the width.
  explicit UpSampling2D(Size2D factors = 2, const UpSampling2DOptions& options = {});

 protected:
  Tensor forward(const Tensor& x) const override;
  UpSampling2D rebuild() const override { return UpSampling2D(factors_, options_); }

 private:
  Size2D factors_;
  UpSampling2DOptions options_;
};

/// Applies `max_pool`.
class MaxPool2D : public Cloneable<MaxPool2D> {
 public:
  /// Takes the window and the options of `max_pool`.
  explicit MaxPool2D(Size2D window, const Pool2DOptions& options = {}) : window_(window), options_(options) {}

 protected:
  Tensor forward(const Tensor& x) const override { return max_pool(x, window_, options_); }
  MaxPool2D rebuild() const override { return MaxPool2D(window_, options_); }

 private:
  Size2D window_;
  Pool2DOptions options_;
};

/// Applies `avg_pool`.
class AvgPool2D : public Cloneable<AvgPool2D> {
 public:
  /// Takes the window and the options of `avg_pool`.
  explicit AvgPool2D(Size2D window, const Pool2DOptions& options = {}) : window_(window), options_(options) {}

 protected:
  Tensor forward(const Tensor& x) const override { return avg_pool(x, window_, options_); }
  AvgPool2D rebuild() const override { return AvgPool2D(window_, options_); }

 private:
  Size2D window_;
  Pool2DOptions options_;
};

/// Applies `max_pool1d`.
class MaxPool1D : public Cloneable<MaxPool1D> {
 public:
  /// Takes the window and the options of `max_pool1d`.
  explicit MaxPool1D(int64_t window, const Pool1DOptions& options = {}) : window_(window), options_(options) {}

 protected:
  Tensor forward(const Tensor& x) const override { return max_pool1d(x, window_, options_); }
  MaxPool1D rebuild() const override { return MaxPool1D(window_, options_); }

 private:
  int64_t window_;
  Pool1DOptions options_;
};

/// Applies `avg_pool1d`.
class AvgPool1D : public Cloneable<AvgPool1D> {
 public:
  /// Takes the window and the options of `avg_pool1d`.
  explicit AvgPool1D(int64_t window, const Pool1DOptions& options = {}) : window_(window), options_(options) {}

 protected:
  Tensor forward(const Tensor& x) const override { return avg_pool1d(x, window_, options_); }
  AvgPool1D rebuild() const override { return AvgPool1D(window_, options_); }

 private:
  int64_t window_;
  Pool1DOptions options_;
};

/// The mean of each channel over a whole image or sequence, from [batch, ..., channels] to [batch, channels].
class GlobalAvgPool : public Cloneable<GlobalAvgPool> {
 protected:
  Tensor forward(const Tensor& x) const override;
  GlobalAvgPool rebuild() const override { return {}; }
};

}  // namespace tapeflow::nn
#pragma GCC visibility pop
