// Summing gradients over the ranks.
#pragma once

#include "lib/distribute/communicator.hpp"
#include "tapeflow/autodiff/gradient.hpp"
#include "tapeflow/variable.hpp"

namespace tapeflow::distribute {

/// Gives the sum over the ranks of each rank's gradients times its weight. All ranks must pass variables of the same
/// dtypes and shapes. Gradients with a weight of zero count as zeros even if they are NaN, as an empty shard's may be.
Gradients exchange_gradients(const Communicator& ranks, const Gradients& gradients, const Variables& variables,
                             double weight);

}  // namespace tapeflow::distribute
