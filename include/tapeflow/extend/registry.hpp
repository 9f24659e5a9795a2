// Finding, registering and running ops by name.
//
// docs/reference/ops.md lists the built-in ops.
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

/// Returns the op of that name. Throws if there is none.
const OpDef& find_op(std::string_view name);

/// Makes an op of your own known by name. Its definition must live until the process ends. Throws if another op has the
/// name, or if the op lacks a shape rule or a kernel. It also throws unless the op has either a gradient rule or
/// `Trait::no_derivative`, and not both.
void register_op(const OpDef& op);

/// Runs an op by name, and returns its outputs. The tensors of a list are passed as separate inputs. Attributes that
/// have defaults may be left out. Attributes that are inferred from the inputs must be left out.
Tensors execute_op(std::string_view name, const Tensors& inputs, const Attrs& attrs = {},
                   const NameOptions& options = {});
Tensors execute_op(std::string_view name, std::initializer_list<Operand> inputs, const Attrs& attrs = {},
                   const NameOptions& options = {});

}  // namespace tapeflow
#pragma GCC visibility pop
