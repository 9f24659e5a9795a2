// The first half of a step.
#pragma once

#include <functional>
#include <utility>

#include "tapeflow/gradient.hpp"
#include "tapeflow/variable.hpp"

namespace tapeflow::train {

/// The loss and its gradients. The tape is gone on return, and with it the snapshots that would make updates copy.
std::pair<Tensor, Gradients> differentiate(const std::function<Tensor()>& loss, const Variables& variables,
                                           const Tensor& grad_loss = {});

}  // namespace tapeflow::train
