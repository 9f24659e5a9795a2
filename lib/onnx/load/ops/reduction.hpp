// Reductions, running sums, and the ops that find the largest values.
#pragma once

#include "lib/onnx/load/translation.hpp"

namespace tapeflow::onnx {

/// Maps the largest values to the smallest, and back again if it is applied twice. Unlike negation, it cannot overflow.
Tensor in_opposite_order(const Tensor& x);

}  // namespace tapeflow::onnx
