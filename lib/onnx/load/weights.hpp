// Telling a model's weights from its state and its constants. A file stores all three as initializers.
#pragma once

#include <set>

#include "lib/onnx/load/reader.hpp"

namespace tapeflow::onnx {

struct WeightRules {
  bool all_are_variables;  ///< Whether the file's producer stores its constants in another way.
  Texts forced_weights;    ///< The names of initializers that are weights whatever they look like.
};

/// Reads the initializers that are among the `used` slots, and adds each to the model's weights or constants. Returns
/// the values of the weights, with their axes in the order in which their variables store them.
Tensors read_initializers(ReadModel& read, const std::set<Slot>& used, TensorReader& reader, const WeightRules& rules);

}  // namespace tapeflow::onnx
