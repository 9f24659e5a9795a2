// Which ops TensorFlow runs, and how the others are written with those.
#pragma once

#include "tapeflow/graph/graph.hpp"

namespace tapeflow::graphdef {

/// Whether TensorFlow has an op of this name that means the same.
bool is_tensorflow_op(const std::string& type);

/// Computes a node's outputs from stand-ins for its inputs.
using Lowering = Tensors (*)(const Operation& node, const Tensors& inputs);

/// Null if the node needs none, or there is none.
Lowering find_lowering(const Operation& node);

}  // namespace tapeflow::graphdef
