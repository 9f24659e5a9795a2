// Running an op.
#pragma once

#include <string_view>

#include "tapeflow/extend/op_def.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// Runs an op with one output, or adds it to the current graph, and offers it to the tapes. `attrs` are all those that
/// are not inferred, in the order of their declaration. `name` is for the node, if one is made.
Tensor execute(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs = {}, std::string_view name = {});

/// The same for any number of outputs.
Tensors execute_all(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs = {}, std::string_view name = {});

}  // namespace tapeflow
#pragma GCC visibility pop
