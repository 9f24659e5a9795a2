#include "lib/ops/linalg/batching_rules.hpp"

#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/folding.hpp"

namespace tapeflow {
namespace {

// The inputs of a solver.
enum : uint8_t { kMatrix, kRhs };

/// Whether the matrices are single rows or columns, which a reshape can transpose.
bool are_vectors(const Tensor& matrices) { return matrices.shape().dim(-2) == 1 || matrices.shape().dim(-1) == 1; }

/// Like `matrix_transpose`, but rows and columns are only reshaped.
Tensor transposed(const Tensor& matrices) {
  return with_axis_moved(matrices, matrices.rank() - 1, matrices.rank() - 2);
}

/// The matrices of a batch as one matrix. Stacking them copies nothing. Putting them side by side copies whole rows,
/// which for small matrices is several times faster than transposing each.
Tensor stacked(const Tensor& batch) { return merge_axes(batch, 0, batch.rank() - 1); }
Tensor side_by_side(const Tensor& batch) {
  return merge_axes(with_axis_moved(batch, batch.rank() - 2, 0), 1, batch.rank());
}

/// The extents of the batch axes, followed by that of one axis of the matrices.
Tensors batch_extents_and(const Tensor& batch, int axis) {
  Tensors extents = extents_between(batch, 0, batch.rank() - 2);
  extents.push_back(extent_of(batch, axis));
  return extents;
}

Tensor batch_times_matrix(const Tensor& batch, const Tensor& matrix, const MatMulOptions& transposes) {
  if (transposes.transpose_a && are_vectors(batch)) {
    return batch_times_matrix(transposed(batch), matrix, {.transpose_b = transposes.transpose_b});
  }
  const Tensor product = matmul(transposes.transpose_a ? side_by_side(batch) : stacked(batch), matrix, transposes);
  return split_axis(product, 0, batch_extents_and(batch, transposes.transpose_a ? -1 : -2));
}

Tensor matrix_times_batch(const Tensor& matrix, const Tensor& batch, const MatMulOptions& transposes) {
  const int columns_axis = transposes.transpose_b ? -2 : -1;
  const bool gives_vectors = batch.shape().dim(columns_axis) == 1;
  if (gives_vectors) {
    // A x is the transpose of x^T A^T, and that form needs no copy.
    const MatMulOptions swapped = {.transpose_a = !transposes.transpose_b, .transpose_b = !transposes.transpose_a};
    return transposed(batch_times_matrix(batch, matrix, swapped));
  }
  const Tensor product = matmul(matrix, transposes.transpose_b ? stacked(batch) : side_by_side(batch), transposes);
  return with_axis_moved(split_axis(product, 1, batch_extents_and(batch, columns_axis)), 0, batch.rank() - 2);
}

bool is_one_shared_matrix(const BatchedCall& call, int input) {
  return !call.is_batched(input) && call.input(input).rank() == 2;
}

/// Whether each example multiplies a column by a row. Rearranging such results would cost more than computing them.
bool is_outer_product(const BatchedCall& call, const MatMulOptions& transposes) {
  const int64_t inner = call.example_shape(0).dim(transposes.transpose_a ? -2 : -1);
  return inner == 1 && call.example_output_shape().dim(-1) != 1;
}

Tensors solve_for_all_columns(const BatchedCall& call) {
  const Tensor& rhs = call.input(kRhs);
  const Tensor solutions = execute(call.op(), {call.input(kMatrix), fold_batch(rhs, -1)}, call.attrs());
  return {unfold_batch(call, solutions, -1, extent_of(rhs, -1))};
}

}  // namespace

Tensors batch_product(const BatchedCall& call, const MatMulOptions& transposes) {
  const Tensor& a = call.input(0);
  const Tensor& b = call.input(1);
  if (is_one_shared_matrix(call, 1)) return {batch_times_matrix(a, b, transposes)};
  if (is_one_shared_matrix(call, 0) && !is_outer_product(call, transposes))
    return {matrix_times_batch(a, b, transposes)};
  const int rank = call.example_output_shape().rank();
  return {matmul(aligned_input(call, 0, rank), aligned_input(call, 1, rank), transposes)};
}

Tensors batch_solve(const BatchedCall& call) {
  return call.is_batched(kMatrix) ? batch_as_leading_axis(call) : solve_for_all_columns(call);
}

Tensors batch_triangular_solve(const BatchedCall& call) {
  return call.is_batched(kMatrix) ? batch_by_broadcasting(call) : solve_for_all_columns(call);
}

Tensors batch_spectrum(const BatchedCall& call) {
  Tensors outputs = batch_as_leading_axis(call);
  for (Tensor& output : outputs) {
    const bool is_absent = output.rank() == 1;
    if (is_absent) output = empty_vectors(call, output.dtype());
  }
  return outputs;
}

}  // namespace tapeflow
