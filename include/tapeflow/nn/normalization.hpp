// Layer, group, RMS and batch normalisation. Channels are the last axis, and each parameter is a vector of that length.
#pragma once

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// The options of `layer_norm`, `group_norm` and `batch_normalization`.
struct NormalizationOptions {
  double epsilon = 1e-3;  ///< Added to the variance before its square root is taken.
};

/// Gives each vector along the last axis mean 0 and variance 1, then multiplies by `scale` and adds `offset`.
Tensor layer_norm(const Tensor& x, const Tensor& scale, const Tensor& offset, const NormalizationOptions& options = {});

/// Cuts the channels of [batch, ..., channels] into `groups` equal runs, and gives each run of each example mean 0 and
/// variance 1 over all its positions. Then it multiplies by `scale` and adds `offset`.
Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& scale, const Tensor& offset,
                  const NormalizationOptions& options = {});

/// The options of `rms_norm`.
struct RmsNormalizationOptions {
  double epsilon = 1e-6;  ///< Added to the mean square before its square root is taken.
};

/// x / sqrt(mean(square(x)) + epsilon) * scale, where the mean is along the last axis.
Tensor rms_norm(const Tensor& x, const Tensor& scale, const RmsNormalizationOptions& options = {});

/// (x - mean) / sqrt(variance + epsilon) * scale + offset, as at inference. All five tensors get gradients.
Tensor batch_normalization(const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& offset,
                           const Tensor& scale, const NormalizationOptions& options = {});

/// The options of `fused_batch_norm`.
struct FusedBatchNormOptions {
  Tensor mean = {};         ///< The running mean. Optional only in training, if `exponential_avg_factor` is 1.
  Tensor variance = {};     ///< The running variance, which is needed whenever the mean is.
  double epsilon = 1e-3;    ///< Added to the variance before its square root is taken.
  bool is_training = true;  ///< Whether to normalise by the batch's own moments, rather than the running ones.
  double exponential_avg_factor = 1;  ///< In training, the batch's share of the new running moments, in [0, 1].
};

/// The result of `fused_batch_norm`.
struct BatchNormResult {
  Tensor y;         ///< The normalised input.
  Tensor mean;      ///< The new running mean.
  Tensor variance;  ///< The new running variance, to which a batch contributes its unbiased variance.
};

/// Normalises each channel over all the other axes, and updates the running moments, for any rank from 2. An
/// empty batch leaves the running moments unchanged.
BatchNormResult fused_batch_norm(const Tensor& x, const Tensor& scale, const Tensor& offset,
                                 const FusedBatchNormOptions& options = {});

}  // namespace tapeflow::nn
#pragma GCC visibility pop
