#include "lib/plan/passes/row_form.hpp"

#include "lib/dispatch/elementwise.hpp"
#include "lib/plan/product.hpp"

namespace tapeflow {
namespace {

constexpr int64_t kLeastRows = 128;
// Every block goes through the whole matrix, so it must stay in the L2 cache beside a few others.
constexpr size_t kMostMatrixBytes = 96 << 10;

std::optional<RowForm> product_form(const Program& program, const Step& step, const Product& product) {
  if (!kernels::gemm_tile_enabled()) return std::nullopt;  // OpenBLAS would pack the matrix again for each block.
  const kernels::Gemm& gemm = product.gemm;
  const int64_t matrix_elements = gemm.n * (gemm.transpose_a ? gemm.m : gemm.k);
  if (matrix_elements * size_of(program.dtype(step.outputs[0])) > kMostMatrixBytes) return std::nullopt;
  RowForm form{
      .rows = gemm.transpose_a ? gemm.k : gemm.m, .by_row = {true, gemm.transpose_a}, .sums_rows = gemm.transpose_a};
  if (form.sums_rows && (gemm.transpose_b || product.has_relu || product.is_packed)) return std::nullopt;
  // Beside a sum of one row, a bias is an addend by another name; beside any other it would be added for each block.
  if (form.sums_rows && product.has_bias && (gemm.m != 1 || product.has_addend)) return std::nullopt;
  if (product.has_bias) form.by_row.push_back(false);
  if (product.has_addend) form.by_row.push_back(!form.sums_rows);
  return form;
}

std::optional<RowForm> elementwise_form(const Program& program, const Step& step) {
  const Shape& shape = program.shape(step.outputs[0]);
  const int64_t size = program.size(step.outputs[0]);
  if (shape.rank() < 2 || size == 0 || behaviour(*step.op).shape != broadcast_inputs) return std::nullopt;
  if (is_integer(program.dtype(step.inputs.back()))) return std::nullopt;  // Its errors must name its op.
  RowForm form{.rows = size / shape[-1]};
  for (const ValueId input : step.inputs) {
    const int64_t rows = program.size(input) / (program.shape(input).rank() == 0 ? 1 : program.shape(input)[-1]);
    if (rows != 1 && rows != form.rows) return std::nullopt;
    form.by_row.push_back(rows != 1);
  }
  return form;
}

}  // namespace

std::optional<RowForm> row_form(const Program& program, const Step& step) {
  std::optional<RowForm> form;
  if (const auto product = product_of(program, step)) form = product_form(program, step, *product);
  if (step.is_plain_kernel() && is_elementwise(*step.op)) form = elementwise_form(program, step);
  return form && form->rows >= kLeastRows ? form : std::nullopt;
}

}  // namespace tapeflow
