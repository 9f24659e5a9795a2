// Packs a right operand that several products, or blocks of rows, share once for each run, and a constant one once and
// for all.
#include <map>

#include "lib/plan/passes/passes.hpp"
#include "lib/plan/passes/rewriter.hpp"
#include "lib/plan/passes/row_form.hpp"
#include "lib/plan/product.hpp"

namespace tapeflow {
namespace {

using Weight = std::pair<ValueId, bool>;  // The operand, and whether it is read transposed.

std::optional<Weight> weight_to_pack(const Program& program, const Step& step) {
  const std::optional<Product> product = product_of(program, step);
  if (!product) return std::nullopt;
  const auto pays = [&]<class T>() { return kernels::packing_pays<T>(product->gemm); };
  if (!visit_floating(program.dtype(step.inputs[1]), pays)) return std::nullopt;
  return Weight{step.inputs[1], product->gemm.transpose_b};
}

template <class T>
ValueId add_packed(Program& program, Rewriter& rewriter, const Step& user, const kernels::Gemm& gemm) {
  const ValueId weight = user.inputs[1];
  const Shape shape{kernels::packed_size<T>(gemm)};
  if (program.is_constant(weight)) {
    const Tensor packed = allocate_tensor(dtype_of<T>(), shape);
    kernels::pack(gemm, program.values[weight].values<T>().data(), mutable_data<T>(packed));
    return program.add_constant(packed);
  }
  const ValueId packed = program.add_value(dtype_of<T>(), shape);
  const auto pack = [gemm](Buffers buffers) { kernels::pack(gemm, buffers.in<T>(0), buffers.out<T>()); };
  rewriter.emit({.op = user.op,
                 .inputs = {weight},
                 .outputs = {packed},
                 .node = user.node,
                 .fused = std::make_shared<Kernel>(pack),
                 .label = "PackWeight"});
  return packed;
}

}  // namespace

void pack_weights(Program& program) {
  std::map<Weight, int> users;
  for (const Step& step : program.steps) {
    if (const auto weight = weight_to_pack(program, step)) ++users[*weight];
  }
  std::map<Weight, ValueId> packed;
  Rewriter rewriter(program);
  rewriter.run([&](Step& step) {
    const auto weight = weight_to_pack(program, step);
    const std::optional<RowForm> form = weight ? row_form(program, step) : std::nullopt;
    const bool used_by_blocks = form && !form->sums_rows;
    if (weight && !(form && form->sums_rows) &&
        (users[*weight] > 1 || used_by_blocks || program.is_constant(weight->first))) {
      Product product = *product_of(program, step);
      if (!packed.contains(*weight)) {
        const auto pack = [&]<class T>() { return add_packed<T>(program, rewriter, step, product.gemm); };
        packed[*weight] = visit_floating(program.dtype(weight->first), pack);
      }
      product.is_packed = true;
      step.inputs[1] = packed[*weight];
      set_product(program, step, product);
    }
    rewriter.emit(std::move(step));
  });
}

}  // namespace tapeflow
