// The op table's rows for products and linear algebra.
#include "test/ops/table/rows.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/linalg.hpp"

namespace {

// A dominant diagonal keeps the matrices far from singular, and their symmetric parts positive definite.
tf::Tensor regular(const tf::Shape& shape) { return values(shape, -1, 1) + 3 * tf::eye(shape[-1], tf::float64); }

// Cholesky's gradient assumes a symmetric input, so finite differences must keep it symmetric.
tf::Tensors cholesky_of_symmetric_part(const tf::Tensors& inputs) {
  return {tf::linalg::cholesky(inputs[0] + tf::linalg::matrix_transpose(inputs[0]))};
}

// Logm and Sqrtm refuse a matrix that is not symmetric. Their directions may be any.
auto at_symmetric_part(const char* op) {
  return [op](tf::Tensors inputs) {
    inputs[0] = inputs[0] + tf::linalg::matrix_transpose(inputs[0]);
    return tf::execute_op(op, inputs);
  };
}

// Three columns, with singular values near 4, 2 and 0.5.
tf::Tensor graded(const tf::Shape& shape) {
  const tf::Tensor ones = tf::eye(shape[0], {.num_columns = shape[1], .dtype = tf::float64});
  return values(shape, -0.1, 0.1) + ones * tf::constant({4.0, 2.0, 0.5});
}

// CoreMatrix's gradient holds only if the other inputs are the factors of the matrix.
tf::Tensors core_of_factors(const tf::Tensors& inputs) {
  const auto [s, u, v] = tf::linalg::svd(inputs[0]);
  return tf::execute_op("CoreMatrix", {s, inputs[0], u, v}, {{"singular", true}});
}

// DivideByGaps needs a diagonal core matrix. Its last input, the verdicts, is the highest order of derivative allowed.
tf::Tensors divide_by_sums(const tf::Tensors& inputs) {
  const tf::Tensor verdicts = 3 * tf::ones_like(inputs[0]);
  return tf::execute_op("DivideByGaps", {inputs[0], tf::linalg::diag(inputs[1]), verdicts}, {{"sign", 1}});
}

Row einsum(const char* equation, tf::Tensors inputs) { return {"Einsum", std::move(inputs), {{"equation", equation}}}; }

const RowFamily kFamily([] {
  const tf::Attrs full = {{"full_matrices", true}};
  return std::vector<Row>{
      {"MatMul", {values({2, 3}), values({3, 4})}},
      {"MatMul", {values({3, 2}), values({3, 4})}, {{"transpose_a", true}}},
      {"MatMul", {values({2, 3}), values({4, 3})}, {{"transpose_b", true}}},
      {"MatMul", {values({3, 2}), values({4, 3})}, {{"transpose_a", true}, {"transpose_b", true}}},
      {"MatMul", {values({2, 3}), values({3, 1})}},
      {"MatMul", {values({3, 1}), values({2, 3})}, {{"transpose_a", true}, {"transpose_b", true}}},
      {"MatMul", {values({2, 1}), values({3, 1})}, {{"transpose_b", true}}},
      {"BatchMatMulV2", {values({2, 2, 3}), values({3, 2})}},
      {"BatchMatMulV2", {values({2, 3}), values({2, 3, 2})}},
      {"BatchMatMulV2", {values({3, 1}), values({4, 2, 3})}, {{"adj_x", true}, {"adj_y", true}}},
      {"BatchMatMulV2", {values({2, 2, 3}), values({2, 3})}, {{"adj_y", true}}},
      {"BatchMatMulV2", {values({2, 3, 2}), values({3, 1})}, {{"adj_x", true}}},
      {"BatchMatMulV2", {values({2, 1, 2, 1}), values({3, 1, 2})}, {{"adj_x", true}, {"adj_y", true}}},
      einsum("bij,bjk->bki", {values({2, 2, 3}), values({2, 3, 2})}),
      einsum("i...j,...j->...i", {values({2, 1, 2}), values({2, 3, 2})}),
      einsum("a...,...b", {values({2, 3}), values({2})}),
      einsum("iij,k->k", {values({2, 2, 3}), values({2})}),
      einsum("i...j->j...j", {values({2, 2})}),
      {"MatrixBandPart", {values({2, 3, 2}), integer(1), integer(0)}},
      {"MatrixDiag", {values({2, 2})}},
      {"MatrixDiagPart", {values({2, 3, 2})}},
      {"MatrixDiagPart", {values({2, 2})}},
      {"MatrixSolve", {regular({2, 2, 2}), values({2, 2, 3})}},
      {"MatrixSolve", {regular({3, 3}), values({3, 1})}, {{"adjoint", true}}},
      {"MatrixTriangularSolve", {regular({3, 3}), values({2, 3, 1})}},
      {"MatrixTriangularSolve", {regular({2, 2, 2}), values({2, 3})}, {{"lower", false}, {"adjoint", true}}},
      {"MatrixTriangularSolve", {regular({2, 1, 2, 2}), values({3, 2, 2})}},
      {"MatrixInverse", {regular({2, 2, 2})}},
      {"MatrixInverse", {regular({3, 3})}, {{"adjoint", true}}},
      {"MatrixDeterminant", {values({2, 3, 3}, -1, 1)}},
      {"MatrixCofactors", {values({3, 3}, -1, 1)}},
      {"MatrixCofactors", {values({2, 2, 2}, -1, 1)}},
      {"LogMatrixDeterminant", {-regular({2, 3, 3})}},
      {"TridiagonalSolve", {values({3, 4}, 1, 2) * tf::constant({{1.0}, {0.2}, {-1.0}}), values({4, 2})}},
      {"TridiagonalSolve", {values({2, 3, 1}, 1, 2), values({2, 1, 1})}},
      {"MatrixPinv", {values({2, 4, 2})}},
      {"MatrixPinv", {values({2, 4})}},
      {"MatrixPinv", {graded({4, 3})}, {{"rcond", 0.25}}},
      {"MatrixLstsq", {values({4, 2}), values({4, 3})}},
      {"MatrixLstsq", {values({2, 2, 4}), values({2, 2, 1})}},
      {"MatrixLstsq", {graded({3, 3}), values({3, 1})}, {{"rcond", 0.25}}},
      {"CorrectForTruncation", {graded({4, 3}) + values({2, 1, 1}, 0, 0.1), values({2, 4, 3})}, {{"rcond", 0.25}}},
      {"Expm", {values({2, 3, 3}, -1, 1)}},
      {"Expm", {values({2, 2}, -1, 1), values({2, 2})}},
      {"Logm", {values({2, 1, 1}, 1, 2)}},
      {"Logm", {regular({2, 3, 3})}, {}, at_symmetric_part("Logm")},
      {"Logm", {regular({2, 2}), values({2, 2})}, {}, at_symmetric_part("Logm")},
      {"Sqrtm", {values({2, 1, 1}, 1, 2)}},
      {"Sqrtm", {regular({2, 3, 3})}, {}, at_symmetric_part("Sqrtm")},
      {"Sqrtm", {regular({2, 2}), values({2, 2})}, {}, at_symmetric_part("Sqrtm")},
      {"Lu", {values({3, 3})}},
      {"Lu", {values({2, 2, 2})}, {{"output_idx_type", tf::int64}}},
      {"CheckLuFactors", {regular({3, 3}), ints({2, 0, 1})}},
      {"CheckLuFactors", {regular({2, 2, 2}), tf::constant({{0, 1}, {1, 0}}, tf::int64)}},
      {"Cholesky", {regular({2, 3, 3})}, {}, cholesky_of_symmetric_part},
      {"CholeskyGrad", {regular({2, 3, 3}), values({2, 3, 3})}},
      {"CheckAddedColumns", {values({2, 2}), tf::constant({2, 3}, tf::int64)}, {{"factorization", "Qr"}}},
      {"Qr", {values({2, 3, 2})}},
      {"Qr", {regular({3, 3})}, full},
      {"Qr", {values({2, 4})}},
      {"SelfAdjointEigV2", {values({2, 3, 3})}},
      {"SelfAdjointEigV2", {values({3, 3})}, {{"compute_v", false}}},
      {"Svd", {values({2, 2, 2})}},
      {"Svd", {values({4, 2})}},
      {"Svd", {values({2, 4})}},
      {"Svd", {values({3, 2})}, full},
      {"Svd", {values({2, 3})}, full},
      {"Svd", {values({2, 4})}, {{"compute_uv", false}}},
      {"ClassifyGaps",
       {values({2, 3}), values({2, 3}), values({2, 3}, 0, 1e-9), values({2, 3, 3}), values({2, 3}, 1, 2)}},
      {"CoreMatrix", {values({2, 3, 2})}, {}, core_of_factors},
      {"DivideByGaps", {values({2, 3, 3}), values({2, 3}, 1, 2)}, {}, divide_by_sums},
      {"SpectralDiag", {values({2, 3}), values({2, 3}), values({2, 3}, 0, 1e-9)}, {{"singular", true}}},
  };
});

}  // namespace
