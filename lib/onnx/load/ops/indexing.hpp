// Ops that read or write parts of a tensor.
#pragma once

#include "lib/onnx/load/translation.hpp"

namespace tapeflow::onnx {

/// The indices as int64, with `extent` added to the negative ones. Those that are out of range stay so.
Tensor from_the_front(const Value& indices, const Extent& extent);

}  // namespace tapeflow::onnx
