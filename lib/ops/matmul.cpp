// Matrix products.
#include "tapeflow/matmul.hpp"

#include "kernels/gemm.hpp"
#include "lib/ops/op.hpp"
#include "lib/ops/patterns.hpp"

namespace tapeflow {
namespace {

MatMulOptions transposes(const OpAttributes& call) {
  return {call.attr<bool>("transpose_a"), call.attr<bool>("transpose_b")};
}

Shape matmul_shape(const OpCall& call) {
  const Shape& a = call.shape(0);
  const Shape& b = call.shape(1);
  if (a.rank() != 2 || b.rank() != 2) fail("cannot multiply {} by {}: both must be matrices", a, b);
  const auto [transpose_a, transpose_b] = transposes(call);
  const int64_t inner_a = a.dim(transpose_a ? 0 : 1);
  const int64_t inner_b = b.dim(transpose_b ? 1 : 0);
  if (inner_a != inner_b && inner_a != Shape::kUnknown && inner_b != Shape::kUnknown) {
    fail("cannot multiply {}{} by {}{}: the inner dimensions {} and {} differ", a, transpose_a ? " transposed" : "", b,
         transpose_b ? " transposed" : "", inner_a, inner_b);
  }
  return {a.dim(transpose_a ? 1 : 0), b.dim(transpose_b ? 0 : 1)};
}

Kernel matmul_kernel(const OpCall& call) {
  const auto [transpose_a, transpose_b] = transposes(call);
  const Shape& c = call.output_shape();
  const kernels::Gemm gemm{.m = c[0],
                           .n = c[1],
                           .k = call.shape(0)[transpose_a ? 0 : 1],
                           .transpose_a = transpose_a,
                           .transpose_b = transpose_b,
                           .a_stride = call.shape(0)[1],
                           .b_stride = call.shape(1)[1],
                           .c_stride = c[1]};
  return visit_dtype(call.dtype(0), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      if constexpr (!std::same_as<T, bool>) kernels::gemm(gemm, buffers.in<T>(0), buffers.in<T>(1), buffers.out<T>());
    };
  });
}

Tensor gradient_of_a(const Backward& b) {
  const auto [transpose_a, transpose_b] = transposes(b);
  if (transpose_a) return matmul(b.input(1), b.upstream(), {transpose_b, true});
  return matmul(b.upstream(), b.input(1), {false, !transpose_b});
}

Tensor gradient_of_b(const Backward& b) {
  const auto [transpose_a, transpose_b] = transposes(b);
  if (transpose_b) return matmul(b.upstream(), b.input(0), {true, transpose_a});
  return matmul(b.input(0), b.upstream(), {!transpose_a, false});
}

constexpr OpDef kMatMul = OpDef("MatMul")
                              .input("a", "T")
                              .input("b", "T")
                              .output("product", "T")
                              .attr("transpose_a", false)
                              .attr("transpose_b", false)
                              .type("T", kNumeric)
                              .attr("grad_a", false)  // These two are hints for other devices.
                              .attr("grad_b", false)
                              .shape(matmul_shape)
                              .kernel(matmul_kernel)
                              .gradient(0, kInput1, gradient_of_a)
                              .gradient(1, kInput0, gradient_of_b);

}  // namespace

constinit const OpDef& patterns::matmul = kMatMul;
constinit const OpDef& patterns::batch_matmul = kMatMul;

OpList matmul_ops() {
  static constexpr const OpDef* kOps[] = {&kMatMul};
  return kOps;
}

Tensor matmul(const Tensor& a, const Tensor& b, const MatMulOptions& options) {
  return execute(kMatMul, {a, b}, {options.transpose_a, options.transpose_b, false, false});
}

}  // namespace tapeflow
