// The batching rules of the ops on matrices for which Trait::maps_leading_axes would be wrong, or would repeat a matrix
// that the examples share.
#pragma once

#include "tapeflow/extend/op_call.hpp"
#include "tapeflow/matmul.hpp"

namespace tapeflow {

/// The rule of both matrix products. With a single matrix that the examples share, it gives one MatMul, unless that is
/// a column which each example multiplies by its own row.
Tensors batch_product(const BatchedCall& call, const MatMulOptions& transposes);

/// The rules of the solvers. With a shared matrix, each gives one solve with the columns of all examples.
Tensors batch_solve(const BatchedCall& call);
Tensors batch_triangular_solve(const BatchedCall& call);

/// The rule of an op that gives eigenvalues or singular values, and then vectors that are empty unless asked for.
Tensors batch_spectrum(const BatchedCall& call);

}  // namespace tapeflow
