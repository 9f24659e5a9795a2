// Running an op from its OpDef.
#pragma once

#include <string_view>

#include "tapeflow/extend/op_def.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// Runs an op that has one output, or adds it to the current graph, and lets the open tapes record it. `attrs` has
/// every attribute that is not inferred from the inputs, in the order of their declaration. `name` names its node in a
/// graph.
Tensor execute(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs = {}, std::string_view name = {});

/// Like `execute`, for an op with any number of outputs.
Tensors execute_all(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs = {}, std::string_view name = {});

}  // namespace tapeflow
#pragma GCC visibility pop
