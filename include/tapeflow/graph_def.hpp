// Importing and exporting TensorFlow's frozen graphs.
//
// Link the library tapeflow-graphdef. See docs/guide/tensorflow_graphs.md for examples, and docs/reference/graph_def.md
// for what is supported.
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
  /// The nodes to import, as "y" or "y:0", with all the nodes that they need. The rest may then have unsupported ops.
  /// By default all nodes are imported.
  std::vector<std::string> outputs = {};
  /// Tensors to replace by placeholders, as in `{{"decode", {tf::float32, {-1, 28, 28, 1}}}}`. The key is "node" or
  /// "node:index". The node may have an unsupported op, and the nodes that only it needed are dropped.
  std::map<std::string, TensorSpec> inputs = {};
};

/// Reads a frozen GraphDef in binary form. The nodes keep their names and devices, and can be run and differentiated
/// like any others. If the nodes to import have ops that tapeflow lacks, it throws one Error that lists them all.
Graph import_graph_def(const std::string& path, const ImportOptions& options = {});

/// Writes the nodes that the symbolic `outputs` need as a frozen GraphDef, with their names, devices and colocation.
/// Variables become constants with their current values.
///
/// An op that TensorFlow lacks is replaced by simpler ones. An op of your own needs a decomposition for that, and must
/// have been passed to `register_op`. If some ops cannot be frozen, such as random draws, assignments and control flow,
/// it throws one Error that lists them all.
void export_graph_def(const std::string& path, const TensorList& outputs);

}  // namespace tapeflow::io

namespace tapeflow::detail {
void export_function(const std::string& path, const std::function<TensorList(const Tensor&)>& forward, DType dtype,
                     const Shape& shape);
}

namespace tapeflow::io {

/// Writes a function or a module that takes one tensor of the given dtype and shape, in which sizes may be -1. The
/// input is called "x", and the results "Identity", "Identity_1" and so on, as when TensorFlow freezes a function.
template <std::invocable<const Tensor&> Forward>
void export_graph_def(const std::string& path, Forward&& forward, DType dtype, const Shape& shape) {
  detail::export_function(path, std::ref(forward), dtype, shape);
}

}  // namespace tapeflow::io
#pragma GCC visibility pop
