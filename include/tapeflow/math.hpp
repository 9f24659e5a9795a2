// Elementwise functions.
#pragma once

#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// x * x.
Tensor square(Tensor x);
/// The sine, of radians.
Tensor sin(Tensor x);
/// The cosine, of radians.
Tensor cos(Tensor x);
/// The hyperbolic tangent.
Tensor tanh(Tensor x);

}  // namespace tapeflow
#pragma GCC visibility pop
