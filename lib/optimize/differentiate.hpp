// The first half of a step.
#pragma once

#include <functional>
#include <string_view>
#include <utility>

#include "tapeflow/autodiff/gradient.hpp"
#include "tapeflow/variable.hpp"

namespace tapeflow::train {

/// The loss and its gradients. The tape is gone on return, and with it the snapshots that would make updates copy.
/// Frozen variables are not watched, so their gradients are unconnected.
std::pair<Tensor, Gradients> differentiate(std::string_view optimizer, const std::function<Tensor()>& loss,
                                           const Variables& variables, const Tensor& grad_loss = {});

}  // namespace tapeflow::train
