// Broadcasting and reshaping values without putting their axes back into the model's order.
#pragma once

#include <functional>

#include "lib/onnx/load/value.hpp"

namespace tapeflow::onnx {

/// The order in which the largest of the values is stored, among those of the highest rank.
Order leading_order(const Values& values);

/// The tensor of `value`, arranged to broadcast against a tensor whose axes are stored in `order`.
Tensor aligned(const Value& value, const Order& order);

/// Applies a function that broadcasts its tensors and works element by element.
Value elementwise(const Values& values, const std::function<Tensor(const Tensors&)>& function);

/// The same elements with other extents, one of which may be -1. Elements move only if axes are merged that are not
/// stored side by side.
Value reshaped(const Value& value, Extents extents);

}  // namespace tapeflow::onnx
