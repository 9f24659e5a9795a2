// Products of matrices.
#pragma once

#include "lib/onnx/load/translation.hpp"

namespace tapeflow::onnx {

/// `x` with its last two axes exchanged.
Value with_last_axes_swapped(const Value& x);

}  // namespace tapeflow::onnx
