// The ops by name.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "tapeflow/extend/op_def.hpp"
#include "tapeflow/identity.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The names of all ops, sorted.
std::vector<std::string> list_ops();

/// The op of that name, from which its signature can be read. Throws if there is none.
const OpDef& find_op(std::string_view name);

/// Makes an op of the user's known by name; it must live until the process ends. Throws if another has the name, or if
/// it lacks a shape rule, a kernel, or both a gradient rule and Trait::no_derivative.
void register_op(const OpDef& op);

/// Runs an op by name, with lists of inputs flattened. Attributes with defaults may be left out; those that the inputs
/// imply must be.
Tensors execute_op(std::string_view name, const Tensors& inputs, const Attrs& attrs = {},
                   const NameOptions& options = {});
Tensors execute_op(std::string_view name, std::initializer_list<Operand> inputs, const Attrs& attrs = {},
                   const NameOptions& options = {});

}  // namespace tapeflow
#pragma GCC visibility pop
