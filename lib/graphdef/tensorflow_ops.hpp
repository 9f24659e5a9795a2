// Which of tapeflow's ops TensorFlow has, and workarounds for the cases that its CPU kernels lack.
#pragma once

#include <string_view>

#include "tapeflow/graph/graph.hpp"

namespace tapeflow::graphdef {

/// Whether TensorFlow has an op of this name that means the same.
bool is_tensorflow_op(std::string_view type);

/// Computes the outputs of `node` with other ops. `inputs` stand in for the node's own inputs.
using Rewrite = Tensors (*)(const Operation& node, const Tensors& inputs);

/// The rewrite for a node whose op TensorFlow has, but cannot run with these attributes. Null for any other node.
Rewrite find_workaround(const Operation& node);

}  // namespace tapeflow::graphdef
