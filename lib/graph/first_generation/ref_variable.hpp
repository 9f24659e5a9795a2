// RefVariable: TensorFlow 1's variable, whose symbolic tensor is an alias of its storage.
//
// That tensor has Role::reference. An op that declares a variable or reference input is given the variable itself. For
// any other op the variable is read just before the op runs, so the op sees the assignments that are ordered before it.
// A plain Variable instead has a node that reads it, and that node's output is a snapshot.
//
// The ops that assign to a RefVariable are in lib/ops/state/ref_variable_ops.hpp.
#pragma once

#include "lib/graph/graph_impl.hpp"
#include "lib/ops/state/ref_variable_ops.hpp"

namespace tapeflow {

/// If a new node's op gives a reference, as Assign does, makes its output stand for the variable at its first input.
void pass_reference_through(const GraphImpl& graph, Node& node);

/// The variable that a variable's node stands for: a RefVariable if it was made as one, and else a plain one.
Variable variable_of_either_kind(GraphImpl& graph, Endpoint at);

/// Replaces each RefVariable's tensor by a snapshot of the variable.
Tensors read_references(Tensors tensors);

}  // namespace tapeflow
