// Whether the backward function of a custom gradient is linear in its upstream gradients, as a true derivative is.
#pragma once

#include "tapeflow/extend/op_call.hpp"

namespace tapeflow {

/// True only if that is certain. `call` and `inputs` are those of the op CustomGradient.
///
/// The function may use only ops that are known to be linear. Differentiating it could not tell: `dy + 1`, `sign(dy)`
/// and `floormod(dy, 1)` all have the same derivative at every point.
bool has_linear_backward(const OpAttributes& call, const Tensors& inputs);

}  // namespace tapeflow
