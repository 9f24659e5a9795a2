// Layer, group, RMS and batch normalisation, as layers.
//
// Channels are the last axis. Epsilon and momentum default to Keras's values, not PyTorch's.
#pragma once

#include "tapeflow/nn/module.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// The options of LayerNorm.
struct LayerNormOptions {
  double epsilon = 1e-3;  ///< Added to the variance before its square root is taken.
  DType dtype = float32;  ///< The dtype of the weights and of the input.
};

/// Applies `layer_norm` to [..., channels].
class LayerNorm : public Cloneable<LayerNorm> {
 public:
  /// Creates a layer for inputs whose last axis has the size `channels`.
  explicit LayerNorm(int64_t channels, const LayerNormOptions& options = {});

  /// The scale, [channels], which starts at one.
  Variable gamma() const { return gamma_; }
  /// The offset, [channels], which starts at zero.
  Variable beta() const { return beta_; }

 protected:
  void list_parts(Parts& parts) const override;
  Tensor forward(const Tensor& x) const override;
  LayerNorm rebuild() const override { return LayerNorm(gamma_.size(), options_); }

 private:
  LayerNormOptions options_;
  Variable gamma_;
  Variable beta_;
};

/// The options of GroupNorm.
using GroupNormOptions = LayerNormOptions;

/// Applies `group_norm` to [batch, ..., channels]. With a group for each channel, that is instance normalisation.
class GroupNorm : public Cloneable<GroupNorm> {
 public:
  /// Creates a layer for inputs whose last axis has the size `channels`. Throws unless `groups` divides it.
  GroupNorm(int64_t channels, int64_t groups, const GroupNormOptions& options = {});

  /// The scale, [channels], which starts at one.
  Variable gamma() const { return gamma_; }
  /// The offset, [channels], which starts at zero.
  Variable beta() const { return beta_; }

 protected:
  void list_parts(Parts& parts) const override;
  Tensor forward(const Tensor& x) const override;
  GroupNorm rebuild() const override { return GroupNorm(gamma_.size(), groups_, options_); }

 private:
  int64_t groups_;
  GroupNormOptions options_;
  Variable gamma_;
  Variable beta_;
};

/// The options of RMSNorm.
struct RMSNormOptions {
  double epsilon = 1e-6;  ///< Added to the mean square before its square root is taken.
  DType dtype = float32;  ///< The dtype of the weights and of the input.
};

/// Applies `rms_norm` to [..., channels].
class RMSNorm : public Cloneable<RMSNorm> {
 public:
  /// Creates a layer for inputs whose last axis has the size `channels`.
  explicit RMSNorm(int64_t channels, const RMSNormOptions& options = {});

  /// The scale, [channels], which starts at one.
  Variable scale() const { return scale_; }

 protected:
  void list_parts(Parts& parts) const override;
  Tensor forward(const Tensor& x) const override;
  RMSNorm rebuild() const override { return RMSNorm(scale_.size(), options_); }

 private:
  RMSNormOptions options_;
  Variable scale_;
};

/// The options of BatchNorm. PyTorch's momentum is 1 minus this one, so its default of 0.1 is 0.9 here.
struct BatchNormOptions {
  double momentum = 0.99;  ///< From 0 to 1: `moving = momentum * moving + (1 - momentum) * batch_statistic`.
  double epsilon = 1e-3;   ///< Added to the variance before its square root is taken.
  DType dtype = float32;   ///< The dtype of the weights and of the input.
};

/// Batch normalisation of [batch, ..., channels]. In training mode it normalises each channel with the batch's mean and
/// variance, and updates its moving statistics. In evaluation mode, or when it is frozen, it normalises with the moving
/// statistics and does not update them.
class BatchNorm : public Cloneable<BatchNorm> {
 public:
  /// Creates a layer for inputs whose last axis has the size `channels`.
  explicit BatchNorm(int64_t channels, const BatchNormOptions& options = {});

  /// The scale, [channels], which starts at one.
  Variable gamma() const { return gamma_; }
  /// The offset, [channels], which starts at zero.
  Variable beta() const { return beta_; }
  /// The moving mean, [channels], which starts at zero.
  Variable moving_mean() const { return moving_mean_; }
  /// The moving unbiased variance, [channels], which starts at one.
  Variable moving_variance() const { return moving_variance_; }

 protected:
  void list_parts(Parts& parts) const override;
  Tensor forward(const Tensor& x) const override;
  BatchNorm rebuild() const override { return BatchNorm(gamma_.size(), options_); }

 private:
  BatchNormOptions options_;
  Variable gamma_;
  Variable beta_;
  Variable moving_mean_;
  Variable moving_variance_;
};

}  // namespace tapeflow::nn
#pragma GCC visibility pop
