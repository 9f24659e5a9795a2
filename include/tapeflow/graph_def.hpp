// TensorFlow's frozen graphs. A program that includes this links tapeflow-graphdef.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "tapeflow/extend/op_call.hpp"
#include "tapeflow/graph/graph.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::io {

/// The options of `import_graph_def`.
struct ImportOptions {
  /// Shapes for placeholders, by name, which replace those in the file. A placeholder of unknown rank needs one.
  std::map<std::string, Shape> input_shapes = {};
  /// The nodes to import, as "y" or "y:0", with all that they need. Others may then have any op. By default, all nodes.
  std::vector<std::string> outputs = {};
  /// Tensors that become placeholders, as in `{{"decode", {tf::float32, {-1, 28, 28, 1}}}}`. The key is "node" or
  /// "node:index". The node may have any op, and what only it needed is dropped.
  std::map<std::string, TensorSpec> inputs = {};
};

/// Reads a frozen GraphDef in binary form. The nodes keep their names and devices, and can be run and differentiated
/// like any others. If the nodes to import have ops that tapeflow lacks, one error lists them all.
Graph import_graph_def(const std::string& path, const ImportOptions& options = {});

/// Writes the nodes that `outputs` need, under their names and with their devices and colocation. Variables become
/// constants with their present values. An op that TensorFlow lacks is replaced by its decomposition; an op of your own
/// must also have been passed to `register_op` for that. If there are ops that cannot be frozen, such as random draws,
/// assignments and control flow, one error lists them all.
void export_graph_def(const std::string& path, const TensorList& outputs);

}  // namespace tapeflow::io

namespace tapeflow::detail {
void export_function(const std::string& path, const std::function<TensorList(const Tensor&)>& forward, DType dtype,
                     const Shape& shape);
}

namespace tapeflow::io {

/// Writes a function or a module of one tensor, whose shape may have extents of -1. The input is called "x", and the
/// results "Identity", "Identity_1" and so on, as when TensorFlow freezes a function.
template <std::invocable<const Tensor&> Forward>
void export_graph_def(const std::string& path, Forward&& forward, DType dtype, const Shape& shape) {
  detail::export_function(path, std::ref(forward), dtype, shape);
}

}  // namespace tapeflow::io
#pragma GCC visibility pop
