// Normalisation and softmax.
#pragma once

#include "lib/onnx/load/translation.hpp"

namespace tapeflow::onnx {

/// Gives `x` mean 0 and variance 1 over the axes, then multiplies by `scale` and adds `offset`. Those two broadcast
/// against `x`, and may be undefined.
Value layer_normalized(const Value& x, const Integers& axes, double epsilon, const Value& scale, const Value& offset);

}  // namespace tapeflow::onnx
