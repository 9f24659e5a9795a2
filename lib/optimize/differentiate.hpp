// The first half of a training step: the loss and its gradients. optimizer_step.hpp is the second half.
#pragma once

#include <functional>
#include <string_view>
#include <utility>

#include "tapeflow/autodiff/gradient.hpp"
#include "tapeflow/variable.hpp"

namespace tapeflow::train {

/// Runs `loss` under a tape, and gives its value and gradients. `optimizer` is the name for errors. The tape is gone on
/// return, and with it its snapshots of the variables, so the updates that follow can work in place.
/// Frozen variables are not watched, so their gradients are unconnected.
std::pair<Tensor, Gradients> differentiate(std::string_view optimizer, const std::function<Tensor()>& loss,
                                           const Variables& variables, const Tensor& grad_loss = {});

}  // namespace tapeflow::train
