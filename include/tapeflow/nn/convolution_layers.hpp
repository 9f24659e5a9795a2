// Convolutions and pooling as layers.
#pragma once

#include "tapeflow/convolution.hpp"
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
};

/// `conv2d(x, kernel) + bias`, from [batch, height, width, channels] to [batch, height', width', filters].
class Conv2D : public Cloneable<Conv2D> {
 public:
  /// Makes the kernel and the bias, which starts at zero.
  Conv2D(int64_t channels, int64_t filters, Size2D window, const Conv2DLayerOptions& options = {});

  /// The kernel, [window height, window width, channels, filters].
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
};

/// `conv1d(x, kernel) + bias`, from [batch, length, channels] to [batch, length', filters].
class Conv1D : public Cloneable<Conv1D> {
 public:
  /// Makes the kernel and the bias, which starts at zero.
  Conv1D(int64_t channels, int64_t filters, int64_t window, const Conv1DLayerOptions& options = {});

  /// The kernel, [window, channels, filters].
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
