// The ops that assign to a RefVariable. They are here because the methods of Variable call them. The rest of that
// feature is in lib/graph/first_generation/ref_variable.hpp, which explains it.
#pragma once

#include "lib/ops/state/variable_ops.hpp"

namespace tapeflow {

/// These take a RefVariable's tensor and a value, and give the RefVariable's tensor again.
extern const OpDef kAssignRef;
extern const OpDef kAssignAddRef;
extern const OpDef kAssignSubRef;

/// Adds a node of one of those ops, and gives its output.
Tensor assign_to_reference(Assignment assignment, const Tensor& reference, const Tensor& value);

/// Whether it is a RefVariable's tensor.
inline bool is_reference(const Tensor& tensor) { return impl(tensor).role == Role::reference; }

/// The concrete handle of the variable that a RefVariable's tensor stands for. An empty handle for any other tensor.
Tensor handle_behind_reference(const Tensor& tensor);

}  // namespace tapeflow
