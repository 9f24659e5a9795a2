#include "lib/plan/product_step.hpp"

#include "lib/ops/support/patterns.hpp"

namespace tapeflow {
namespace {

// The positions of MatMul's attributes.
constexpr int kTransposeA = 0;
constexpr int kTransposeB = 1;
constexpr int kGradA = 2;
constexpr int kGradB = 3;

template <class T>
void multiply(const MatrixProduct& product, Buffers buffers) {
  const kernels::Epilogue<T> epilogue{.bias = product.has_bias ? buffers.in<T>(MatrixProduct::kBiasInput) : nullptr,
                                      .addend = product.has_addend ? buffers.in<T>(product.addend_input()) : nullptr,
                                      .addend_stride = product.gemm.n,
                                      .relu = product.has_relu};
  const auto kernel = product.is_packed ? kernels::gemm_packed<T> : kernels::gemm<T>;
  kernel(product.gemm, buffers.in<T>(0), buffers.in<T>(1), buffers.out<T>(), epilogue);
}

}  // namespace

std::optional<MatrixProduct> product_of(const Program& program, const Step& step) {
  if (step.product != nullptr) return *step.product;
  if (!step.is(patterns::matmul) || !is_floating(program.dtype(step.outputs[0]))) return std::nullopt;
  if (program.size(step.inputs[0]) == 0 || program.size(step.inputs[1]) == 0) return std::nullopt;

  const Shape& a = program.shape(step.inputs[0]);
  const Shape& b = program.shape(step.inputs[1]);
  const Shape& c = program.shape(step.outputs[0]);
  const bool transpose_a = step.attrs[kTransposeA].get<bool>();
  return MatrixProduct{.gemm = {.m = c[0],
                                .n = c[1],
                                .k = transpose_a ? a[0] : a[1],
                                .transpose_a = transpose_a,
                                .transpose_b = step.attrs[kTransposeB].get<bool>(),
                                .a_stride = a[1],
                                .b_stride = b[1],
                                .c_stride = c[1],
                                .is_gradient = step.attrs[kGradA].get<bool>() || step.attrs[kGradB].get<bool>()}};
}

void set_product(const Program& program, Step& step, const MatrixProduct& product) {
  step.product = std::make_shared<MatrixProduct>(product);
  step.fused_kernel = visit_floating(program.dtype(step.outputs[0]), [&]<class T>() {
    return std::make_shared<Kernel>([product](Buffers buffers) { multiply<T>(product, buffers); });
  });
  if (product.has_addend) step.in_place = {{.output = 0, .input = product.addend_input()}};
}

}  // namespace tapeflow
