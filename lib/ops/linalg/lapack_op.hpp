// What the ops that call LAPACK share.
#pragma once

#include "kernels/linalg/lapack.hpp"
#include "lib/ops/linalg/matrices.hpp"
#include "tapeflow/matmul.hpp"

namespace tapeflow {

/// The start of the definition of an op whose first input is a batch of floating matrices.
constexpr OpDef matrix_op(std::string_view name) { return OpDef(name).input("input", "T").type("T", kFloating); }

/// A known shape as LAPACK's kernels take it.
inline kernels::Matrices matrices_of(const Shape& shape) {
  if (shape[-2] > kernels::kMaxLapackExtent || shape[-1] > kernels::kMaxLapackExtent) {
    fail("the matrices of {} are too large: LAPACK takes extents up to {}", shape, kernels::kMaxLapackExtent);
  }
  return {.count = batch_shape(shape).num_elements(), .rows = shape[-2], .columns = shape[-1]};
}

/// The batch axes of matrices whose eigenvalues or singular values are needed. Throws if they are too large for that.
inline Shape batch_of_spectra(const Shape& matrices) {
  const Shape batch = batch_shape(matrices);
  if (diagonal_extent(matrices) > kernels::kMaxSpectrumExtent) {
    fail("the matrices of {} are too large: one extent must be at most {}", matrices, kernels::kMaxSpectrumExtent);
  }
  return batch;
}

/// The shape rule of an op that takes square matrices and gives matrices of the same shape.
inline Shape like_square_input(const OpCall& call) { return square_shape(call.shape(0)); }

/// A kernel that calls `body.operator()<T>(matrices, buffers)`, with the matrices of `shape`.
template <class Body>
Kernel lapack_kernel(const OpCall& call, const Shape& shape, Body body) {
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [body, matrices = matrices_of(shape)](Buffers buffers) { body.template operator()<T>(matrices, buffers); };
  });
}

/// Shorthands for the formulas of gradients.
inline constexpr MatMulOptions kFirstTransposed = {.transpose_a = true};
inline constexpr MatMulOptions kSecondTransposed = {.transpose_b = true};

}  // namespace tapeflow
