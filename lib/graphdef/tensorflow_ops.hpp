// Which of tapeflow's ops TensorFlow has, and workarounds for the calls that it rejects or computes differently.
// test/graphdef/check_exports.py finds those calls.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "tapeflow/graph/graph.hpp"

namespace tapeflow::graphdef {

/// Whether TensorFlow has an op of this name that means the same.
bool is_tensorflow_op(std::string_view type);

/// Computes the outputs of `node` with other ops. `inputs` stand in for the node's own inputs.
using Rewrite = Tensors (*)(const Operation& node, const Tensors& inputs);

/// A rewrite for some calls. It may use the op itself, and those parts then get only the op's other workarounds.
struct Workaround {
  static constexpr std::string_view kEveryOp = "*";

  std::string_view ops;  ///< As in "ArgMax|ArgMin".
  Rewrite rewrite;
  bool (*is_needed)(const Operation&) = nullptr;  ///< Null if every call needs it.
};

/// For inputs on which TensorFlow gives another result, and for calls that its CPU kernels do not take.
std::span<const Workaround> value_workarounds();
std::span<const Workaround> kernel_workarounds();

/// The workarounds that a node needs, outermost first.
std::vector<Rewrite> workarounds_for(const Operation& node);

/// The attributes of a node as `execute_op` takes them, which is without the inferred ones.
Attrs given_attrs(const Operation& node);

/// Runs the op of `node` on other inputs, and with its attributes apart from those in `changed`.
Tensors run_like(const Operation& node, const Tensors& inputs, Attrs changed = {});

}  // namespace tapeflow::graphdef
