// Summing gradients over the ranks.
#pragma once

#include "lib/distribute/communicator.hpp"
#include "tapeflow/autodiff/gradient.hpp"
#include "tapeflow/variable.hpp"

namespace tapeflow::distribute {

/// Every rank gives variables of the same dtypes and shapes, and gets the sum of each rank's gradients times its
/// weight. With a weight of zero they count as zeros, even if they are NaN, as the mean of an empty shard is.
Gradients exchange_gradients(const Communicator& ranks, const Gradients& gradients, const Variables& variables,
                             double weight);

}  // namespace tapeflow::distribute
