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

/// Makes your own op known by name. Its definition must live until the process ends. Throws if another op has the name,
/// if the op lacks a shape rule or a kernel, or unless it has exactly one of a gradient rule and Trait::no_derivative.
void register_op(const OpDef& op);

/// Runs an op by name, with lists of inputs flattened. Attributes that have defaults may be left out. Attributes that
/// are inferred from the inputs must be left out.
Tensors execute_op(std::string_view name, const Tensors& inputs, const Attrs& attrs = {},
                   const NameOptions& options = {});
Tensors execute_op(std::string_view name, std::initializer_list<Operand> inputs, const Attrs& attrs = {},
                   const NameOptions& options = {});

}  // namespace tapeflow
#pragma GCC visibility pop
