#include "lib/plan/product.hpp"

#include "lib/ops/support/patterns.hpp"

namespace tapeflow {
namespace {

template <class T>
void multiply(const Product& product, Buffers buffers) {
  const kernels::Epilogue<T> epilogue{.bias = product.has_bias ? buffers.in<T>(2) : nullptr,
                                      .addend = product.has_addend ? buffers.in<T>(product.has_bias ? 3 : 2) : nullptr,
                                      .addend_stride = product.gemm.n,
                                      .relu = product.has_relu};
  const auto kernel = product.is_packed ? kernels::gemm_packed<T> : kernels::gemm<T>;
  kernel(product.gemm, buffers.in<T>(0), buffers.in<T>(1), buffers.out<T>(), epilogue);
}

}  // namespace

std::optional<Product> product_of(const Program& program, const Step& step) {
  if (step.product != nullptr) return *step.product;
  if (!step.is(patterns::matmul) || !is_floating(program.dtype(step.outputs[0]))) return std::nullopt;
  if (program.size(step.inputs[0]) == 0 || program.size(step.inputs[1]) == 0) return std::nullopt;
  const Shape& a = program.shape(step.inputs[0]);
  const Shape& c = program.shape(step.outputs[0]);
  const bool transpose_a = step.attrs[0].get<bool>();
  return Product{{.m = c[0],
                  .n = c[1],
                  .k = a[transpose_a ? 0 : 1],
                  .transpose_a = transpose_a,
                  .transpose_b = step.attrs[1].get<bool>(),
                  .a_stride = a[1],
                  .b_stride = program.shape(step.inputs[1])[1],
                  .c_stride = c[1]}};
}

void set_product(const Program& program, Step& step, const Product& product) {
  step.product = std::make_shared<Product>(product);
  step.fused = visit_floating(program.dtype(step.outputs[0]), [&]<class T>() {
    return std::make_shared<Kernel>([product](Buffers buffers) { multiply<T>(product, buffers); });
  });
  if (product.has_addend) step.in_place = {{0, product.has_bias ? 3 : 2}};
}

}  // namespace tapeflow
