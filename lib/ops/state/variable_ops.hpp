// The ops that assign to a variable. variable_state.hpp declares the op that reads one.
#pragma once

#include "lib/ops/state/variable_state.hpp"

namespace tapeflow {

enum class Assignment { replace, add, subtract };

/// These take a variable's handle and a value, and have no output.
extern const OpDef kAssignVariable;
extern const OpDef kAssignAddVariable;
extern const OpDef kAssignSubVariable;
/// This also takes the position at which the value starts along an axis.
extern const OpDef kAssignSlice;

/// Runs one of those ops, and gives the variable's new value.
Tensor run_assignment(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs = {});

/// The dtypes for which an assignment is defined.
constexpr DTypes dtypes_for(Assignment assignment) { return assignment == Assignment::replace ? kAnyType : kNumeric; }

/// The shape rule of an op whose inputs are a variable and a value of the same shape.
Shape assigned_shape(const OpCall& call);

/// Replaces the `size` elements of a locked variable with those at `value`, or adds or subtracts them.
void apply_assignment(Assignment assignment, const VariableWrite& target, const void* value, DType dtype, int64_t size);

}  // namespace tapeflow
