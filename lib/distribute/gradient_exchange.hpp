// Summing gradients over the ranks.
#pragma once

#include "lib/core/replicas.hpp"
#include "lib/distribute/communicator.hpp"

namespace tapeflow::distribute {

/// Every rank gives parts of the same dtypes and shapes, and gets the sum of each rank's gradients times its weight.
/// With a weight of zero they count as zeros, even if they are NaN, as the mean of an empty shard is.
Gradients exchange_gradients(const Communicator& ranks, std::span<const ReplicaGradient> parts, double weight);

}  // namespace tapeflow::distribute
