// Summing a step's gradients over the replicas, in any mode.
#pragma once

#include <string>

#include "lib/ops/train/replicas.hpp"
#include "tapeflow/autodiff/gradient.hpp"
#include "tapeflow/variable.hpp"

namespace tapeflow::train {

/// Throws, in the name of `caller`, if no replica has any gradient. Frozen variables take no part, and get none.
/// `schedule` holds the learning rate, if there is one, which must be the same in all replicas.
Gradients reduce_over_replicas(const std::string& caller, const Gradients& gradients, const Variables& variables,
                               const Variable& schedule = {});

}  // namespace tapeflow::train
