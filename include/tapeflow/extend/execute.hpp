// Running an op.
#pragma once

#include <string_view>

#include "tapeflow/extend/op_def.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// Runs an op that has one output, or adds it to the current graph, and lets the open tapes record it. `attrs` has
/// every attribute that is not inferred from the inputs, in the order of declaration. `name` is for its node, if any.
Tensor execute(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs = {}, std::string_view name = {});

/// The same for any number of outputs.
Tensors execute_all(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs = {}, std::string_view name = {});

}  // namespace tapeflow
#pragma GCC visibility pop
