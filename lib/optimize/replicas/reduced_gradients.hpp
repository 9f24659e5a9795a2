// Summing a step's gradients over the replicas, in any mode.
#pragma once

#include <string>

#include "lib/ops/train/replicas.hpp"
#include "tapeflow/autodiff/gradient.hpp"
#include "tapeflow/variable.hpp"

namespace tapeflow::train {

/// Gives the weighted sum of each variable's gradients. Frozen variables take no part, and get unconnected gradients.
/// Throws, in the name of `caller`, if no replica has any gradient. `schedule` is the optimizer's learning rate, if it
/// has one, which must be the same in all replicas.
Gradients reduce_over_replicas(const std::string& caller, const Gradients& gradients, const Variables& variables,
                               const Variable& schedule = {});

}  // namespace tapeflow::train
