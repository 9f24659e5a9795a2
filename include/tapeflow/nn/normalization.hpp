// Layer, group, RMS and batch normalisation, as functions.
//
// Channels are the last axis. Each scale, offset, mean and variance is a vector with an element for each channel.
// nn/normalization_layers.hpp has the layers.
#pragma once

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// The options of `layer_norm`, `group_norm` and `batch_normalization`.
struct NormalizationOptions {
  double epsilon = 1e-3;  ///< Added to the variance before its square root is taken.
};

/// Normalises each vector along the last axis to mean 0 and variance 1. Then it multiplies by `scale` and adds
/// `offset`.
Tensor layer_norm(const Tensor& x, const Tensor& scale, const Tensor& offset, const NormalizationOptions& options = {});

/// Splits the channels of [batch, ..., channels] into `groups` equal groups, and normalises each group of each example
/// to mean 0 and variance 1 over all its positions. Then it multiplies by `scale` and adds `offset`.
Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& scale, const Tensor& offset,
                  const NormalizationOptions& options = {});

/// The options of `rms_norm`.
struct RmsNormalizationOptions {
  double epsilon = 1e-6;  ///< Added to the mean square before its square root is taken.
};

/// x / sqrt(mean(square(x)) + epsilon) * scale, where the mean is along the last axis.
Tensor rms_norm(const Tensor& x, const Tensor& scale, const RmsNormalizationOptions& options = {});

/// (x - mean) / sqrt(variance + epsilon) * scale + offset, as at inference. All five tensors get gradients. As in
/// TensorFlow, `offset` comes before `scale` here, unlike in the other functions of this header.
Tensor batch_normalization(const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& offset,
                           const Tensor& scale, const NormalizationOptions& options = {});

/// The options of `fused_batch_norm`.
struct FusedBatchNormOptions {
  Tensor mean = {};       ///< The running mean. It may be left out only in training, if `exponential_avg_factor` is 1.
  Tensor variance = {};   ///< The running variance, which is needed whenever the mean is.
  double epsilon = 1e-3;  ///< Added to the variance before its square root is taken.
  /// Whether to normalise with the batch's own mean and variance, rather than the running ones.
  bool is_training = true;
  /// In training, the weight of the batch in the new running mean and variance, from 0 to 1.
  double exponential_avg_factor = 1;
};

/// The result of `fused_batch_norm`.
struct BatchNormResult {
  Tensor y;         ///< The normalised input.
  Tensor mean;      ///< The new running mean.
  Tensor variance;  ///< The new running variance, to which a batch contributes its unbiased variance.
};

/// Batch normalisation of [batch, ..., channels]: normalises each channel over all the other axes. It also returns the
/// new running mean and variance, for the caller to store. An empty batch leaves them unchanged.
BatchNormResult fused_batch_norm(const Tensor& x, const Tensor& scale, const Tensor& offset,
                                 const FusedBatchNormOptions& options = {});

}  // namespace tapeflow::nn
#pragma GCC visibility pop
