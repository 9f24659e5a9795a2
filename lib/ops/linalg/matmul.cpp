// Matrix products.
#include "tapeflow/matmul.hpp"

#include "lib/ops/linalg/matrices.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/patterns.hpp"

namespace tapeflow {
namespace {

// Both ops give the two flags first, under different names.
MatMulOptions transposes(const OpAttributes& call) {
  return {call.attrs()[0].get<bool>(), call.attrs()[1].get<bool>()};
}

/// The shape of one matrix of the result.
Shape product_shape(const OpCall& call) {
  const Shape& a = call.shape(0);
  const Shape& b = call.shape(1);
  const auto [transpose_a, transpose_b] = transposes(call);
  const int64_t inner_a = a.dim(transpose_a ? -2 : -1);
  const int64_t inner_b = b.dim(transpose_b ? -1 : -2);
  if (differ(inner_a, inner_b)) {
    fail("cannot multiply {}{} by {}{}: the inner dimensions {} and {} differ", a, transpose_a ? " transposed" : "", b,
         transpose_b ? " transposed" : "", inner_a, inner_b);
  }
  return {a.dim(transpose_a ? -1 : -2), b.dim(transpose_b ? -2 : -1)};
}

kernels::Gemm gemm_of(const OpCall& call) {
  const auto [transpose_a, transpose_b] = transposes(call);
  const Shape& c = call.output_shape();
  return kernels::contiguous_gemm(c[-2], c[-1], call.shape(0)[transpose_a ? -2 : -1], transpose_a, transpose_b);
}

Shape matmul_shape(const OpCall& call) {
  const Shape& a = call.shape(0);
  const Shape& b = call.shape(1);
  if (a.rank() != 2 || b.rank() != 2) fail("cannot multiply {} by {}: both must be matrices", a, b);
  return product_shape(call);
}

Kernel matmul_kernel(const OpCall& call) {
  return visit_numeric(call.dtype(0), [&]<class T>() -> Kernel {
    return [gemm = gemm_of(call)](Buffers buffers) {
      kernels::gemm(gemm, buffers.in<T>(0), buffers.in<T>(1), buffers.out<T>());
    };
  });
}

Tensor gradient_of_a(const Backward& b) {
  const auto [transpose_a, transpose_b] = transposes(b);
  if (transpose_a) return matmul(b.input(1), b.upstream(), {transpose_b, true});
  return matmul(b.upstream(), b.input(1), {false, !transpose_b});
}

Tensor gradient_of_b(const Tensor& a, const Tensor& upstream, const MatMulOptions& options) {
  if (options.transpose_b) return matmul(upstream, a, {true, options.transpose_a});
  return matmul(a, upstream, {!options.transpose_a, false});
}

constexpr OpDef kMatMul =
    OpDef("MatMul")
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
        .gradient(1, kInput0, [](const Backward& b) { return gradient_of_b(b.input(0), b.upstream(), transposes(b)); });

Shape batch_matmul_shape(const OpCall& call) {
  const Shape batch = broadcast_batches(call.shape(0), call.shape(1));
  return joined({batch, product_shape(call)});
}

Kernel batch_matmul_kernel(const OpCall& call) {
  return visit_numeric(call.dtype(0), [&]<class T>() -> Kernel {
    return [gemm = gemm_of(call), pairs = batch_pairs(call.shape(0), call.shape(1))](Buffers buffers) {
      kernels::batched_gemm(gemm, pairs, buffers.in<T>(0), buffers.in<T>(1), buffers.out<T>());
    };
  });
}

Tensor summed_to_input(const Backward& b, int input, const Tensor& gradient) {
  const bool fits = gradient.shape().is_fully_defined() && gradient.shape() == b.input_shape(input);
  return fits ? gradient : sum_to_shape(gradient, b.input_dims(input));
}

Tensor batch_gradient_of_b(const Backward& b) {
  const Tensor& a = b.input(0);
  const MatMulOptions options = transposes(b);
  const int64_t inner = a.shape().dim(-1);
  const int64_t columns = b.upstream().shape().dim(-1);
  if (b.input_shape(1).rank() == 2 && !options.transpose_a && inner > 0 && columns > 0) {
    // With the batch stacked into rows, one product also sums over it.
    return gradient_of_b(reshape(a, {-1, inner}), reshape(b.upstream(), {-1, columns}), options);
  }
  return summed_to_input(b, 1, gradient_of_b(a, b.upstream(), options));
}

constexpr OpDef kBatchMatMul =
    OpDef("BatchMatMulV2")
        .input("x", "T")
        .input("y", "T")
        .output("output", "T")
        .type("T", kNumeric)
        .attr("adj_x", false)
        .attr("adj_y", false)
        .attr("grad_x", false)  // These two are hints for other devices.
        .attr("grad_y", false)
        .shape(batch_matmul_shape)
        .kernel(batch_matmul_kernel)
        .gradient(0, kInput1, [](const Backward& b) { return summed_to_input(b, 0, gradient_of_a(b)); })
        .gradient(1, kInput0, batch_gradient_of_b);

}  // namespace

constinit const OpDef& patterns::matmul = kMatMul;
constinit const OpDef& patterns::batch_matmul = kBatchMatMul;

OpList matmul_ops() {
  static constexpr const OpDef* kOps[] = {&kMatMul, &kBatchMatMul};
  return kOps;
}

Tensor matmul(const Tensor& a, const Tensor& b, const MatMulOptions& options) {
  const OpDef& op = a.rank() > 2 || b.rank() > 2 ? kBatchMatMul : kMatMul;
  return execute(op, {a, b}, {options.transpose_a, options.transpose_b, false, false});
}

}  // namespace tapeflow
