// Convolutions, upsampling and pooling as layers.
#pragma once

#include "tapeflow/convolution.hpp"
#include "tapeflow/image.hpp"
#include "tapeflow/nn/initializers.hpp"
#include "tapeflow/nn/module.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// The options of Conv2D: those of `conv2d`, then those of Dense.
struct Conv2DLayerOptions {
  Size2D strides = 1;                ///< The distance between windows.
  Padding padding = Padding::valid;  ///< How far windows reach past the edges.
  Size2D dilations = 1;              ///< The spacing of a window's taps.
  bool use_bias = true;              ///< Whether to add a bias.
  initializers::Initializer kernel_initializer = initializers::glorot_uniform();  ///< For the kernel.
  DType dtype = float32;                                                          ///< Of the weights and the input.
  int64_t groups = 1;                                                             ///< Must divide channels and filters.
};

/// `conv2d(x, kernel) + bias`, from [batch, height, width, channels] to [batch, height', width', filters].
class Conv2D : public Cloneable<Conv2D> {
 public:
  /// Makes the kernel and the bias, which starts at zero.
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

/// The options of Conv1D: those of `conv1d`, then those of Dense.
struct Conv1DLayerOptions {
  int64_t stride = 1;                                                             ///< The distance between windows.
  Padding padding = Padding::valid;                                               ///< How far windows pass the ends.
  int64_t dilation = 1;                                                           ///< The spacing of a window's taps.
  bool use_bias = true;                                                           ///< Whether to add a bias.
  initializers::Initializer kernel_initializer = initializers::glorot_uniform();  ///< For the kernel.
  DType dtype = float32;                                                          ///< Of the weights and the input.
  int64_t groups = 1;                                                             ///< Must divide channels and filters.
};

/// `conv1d(x, kernel) + bias`, from [batch, length, channels] to [batch, length', filters].
class Conv1D : public Cloneable<Conv1D> {
 public:
  /// Makes the kernel and the bias, which starts at zero.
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
  Size2D strides = 1;                ///< The distance between windows.
  Padding padding = Padding::valid;  ///< Exact amounts are cut from the output.
  Size2D output_padding = 0;         ///< Rows and columns added at the end; less than the strides.
  Size2D dilations = 1;              ///< The spacing of a window's taps.
  bool use_bias = true;              ///< Whether to add a bias.
  initializers::Initializer kernel_initializer = initializers::glorot_uniform();  ///< For the kernel.
  DType dtype = float32;                                                          ///< Of the weights and the input.
  int64_t groups = 1;                                                             ///< Must divide channels and filters.
};

/// `conv2d_transpose(x, kernel) + bias`, from [batch, height, width, channels] to [batch, height', width', filters].
/// With `Padding::same` an extent grows to `extent * stride`. Otherwise it grows to
/// `(extent - 1) * stride + (window - 1) * dilation + 1 - padding at both ends + output_padding`.
class Conv2DTranspose : public Cloneable<Conv2DTranspose> {
 public:
  /// Makes the kernel and the bias, which starts at zero.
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
  int64_t stride = 1;                ///< The distance between windows.
  Padding padding = Padding::valid;  ///< Exact amounts are cut from the output.
  int64_t output_padding = 0;        ///< Positions added at the end; fewer than the stride.
  int64_t dilation = 1;              ///< The spacing of a window's taps.
  bool use_bias = true;              ///< Whether to add a bias.
  initializers::Initializer kernel_initializer = initializers::glorot_uniform();  ///< For the kernel.
  DType dtype = float32;                                                          ///< Of the weights and the input.
  int64_t groups = 1;                                                             ///< Must divide channels and filters.
};

/// Like Conv2DTranspose, from [batch, length, channels] to [batch, length', filters].
class Conv1DTranspose : public Cloneable<Conv1DTranspose> {
 public:
  /// Makes the kernel and the bias, which starts at zero.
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
  Size2D dilations = 1;              ///< The spacing of a window's taps.
  bool use_bias = true;              ///< Whether to add a bias.
  initializers::Initializer kernel_initializer = initializers::glorot_uniform();  ///< For the kernel.
  DType dtype = float32;                                                          ///< Of the weights and the input.
};

/// `depthwise_conv2d(x, kernel) + bias`, which gives images with `channels * depth_multiplier` channels.
class DepthwiseConv2D : public Cloneable<DepthwiseConv2D> {
 public:
  /// Makes the kernel and the bias, which starts at zero.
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
  Padding padding = Padding::valid;  ///< How far windows pass the ends.
  int64_t depth_multiplier = 1;      ///< How many filters each channel has.
  int64_t dilation = 1;              ///< The spacing of a window's taps.
  bool use_bias = true;              ///< Whether to add a bias.
  initializers::Initializer kernel_initializer = initializers::glorot_uniform();  ///< For the kernel.
  DType dtype = float32;                                                          ///< Of the weights and the input.
};

/// `depthwise_conv1d(x, kernel) + bias`, which gives sequences with `channels * depth_multiplier` channels.
class DepthwiseConv1D : public Cloneable<DepthwiseConv1D> {
 public:
  /// Makes the kernel and the bias, which starts at zero.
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
  bool align_corners = false;                                 ///< As in `image::resize`.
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
  /// The window and the options are those of `max_pool`.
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
  /// The window and the options are those of `avg_pool`.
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
  /// The window and the options are those of `max_pool1d`.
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
  /// The window and the options are those of `avg_pool1d`.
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
