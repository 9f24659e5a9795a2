// The loss of a replica, where the mean over its own shard will not do.
#pragma once

#include "tapeflow/tensor.hpp"

namespace tapeflow::train {

/// Takes the loss of the step just taken. If this replica's shard was empty, so that a mean over it is NaN, gives the
/// loss of the whole batch instead. Every replica must call it.
Tensor replace_loss_of_empty_shard(const Tensor& loss);

/// The mean of a shard's `losses`, scaled so that the replicas' combined gradient is that of the mean over the whole
/// batch. Every replica must call it. Without replicas it is the plain mean.
Tensor mean_loss_for_step(const Tensor& losses, int64_t num_examples);

}  // namespace tapeflow::train
