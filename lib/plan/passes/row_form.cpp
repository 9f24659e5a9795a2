#include "lib/plan/passes/row_form.hpp"

#include "lib/dispatch/elementwise.hpp"
#include "lib/plan/passes/chain_step.hpp"
#include "lib/plan/product_step.hpp"

namespace tapeflow {
namespace {

constexpr int64_t kLeastRows = 128;
// Every block uses the whole of the matrix that is not cut, so a few such matrices must fit the L2 cache together.
constexpr size_t kMostMatrixBytes = 96 << 10;

/// For a * b, where each row of a gives a row of the result.
RowForm rowwise_product_form(const MatrixProduct& product) {
  RowForm form{.rows = product.gemm.m, .is_cut = {true, false}};
  if (product.has_bias) form.is_cut.push_back(false);
  if (product.has_addend) form.is_cut.push_back(true);
  return form;
}

/// For transpose(a) * b, which is a sum with a term for each row of a and b.
std::optional<RowForm> summing_product_form(const MatrixProduct& product) {
  if (product.gemm.transpose_b || product.has_relu || product.is_packed) return std::nullopt;
  // The total may have one more term, of its own shape. A bias has that shape only if the result is a single row.
  if (product.has_bias && (product.gemm.m != 1 || product.has_addend)) return std::nullopt;

  RowForm form{.rows = product.gemm.k, .is_cut = {true, true}, .sums_rows = true};
  if (product.has_bias || product.has_addend) form.is_cut.push_back(false);
  return form;
}

std::optional<RowForm> product_form(const MatrixProduct& product, DType dtype) {
  if (!kernels::gemm_tile_enabled()) return std::nullopt;  // OpenBLAS would pack the matrix again for each block.
  const kernels::Gemm& gemm = product.gemm;
  const int64_t uncut_elements = gemm.transpose_a ? gemm.m * gemm.n : gemm.k * gemm.n;
  if (uncut_elements * size_of(dtype) > kMostMatrixBytes) return std::nullopt;
  if (gemm.transpose_a) return summing_product_form(product);
  return rowwise_product_form(product);
}

int64_t rows_of(const Program& program, ValueId value) {
  const Shape& shape = program.shape(value);
  return shape.rank() == 0 ? 1 : program.size(value) / shape[-1];
}

std::optional<RowForm> elementwise_form(const Program& program, const Step& step) {
  const ValueId output = step.outputs[0];
  if (program.shape(output).rank() < 2 || behaviour(*step.op).shape != broadcast_inputs) return std::nullopt;

  RowForm form{.rows = rows_of(program, output)};
  for (const ValueId input : step.inputs) {
    const int64_t rows = rows_of(program, input);
    if (rows != 1 && rows != form.rows) return std::nullopt;
    form.is_cut.push_back(rows != 1);
  }
  return form;
}

}  // namespace

std::optional<RowForm> row_form(const Program& program, const Step& step) {
  std::optional<RowForm> form;
  if (const std::optional<MatrixProduct> product = product_of(program, step)) {
    form = product_form(*product, program.dtype(step.outputs[0]));
  } else if (is_fusable_elementwise(program, step)) {
    form = elementwise_form(program, step);
  }
  if (form && form->rows < kLeastRows) return std::nullopt;
  return form;
}

}  // namespace tapeflow
