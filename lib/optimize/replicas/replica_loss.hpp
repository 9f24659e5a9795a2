// The loss that a step gives on a replica with no examples.
#pragma once

#include "tapeflow/tensor.hpp"

namespace tapeflow::train {

/// Takes the loss of the step just taken. If this replica's shard was empty, so that a mean over it is NaN, gives the
/// loss of the whole batch instead. Every replica must call it.
Tensor replace_loss_of_empty_shard(const Tensor& loss);

}  // namespace tapeflow::train
