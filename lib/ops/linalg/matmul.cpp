// Matrix products: MatMul for two matrices, and BatchMatMulV2 for batches of them that broadcast.
#include "tapeflow/matmul.hpp"

#include "lib/ops/linalg/batching_rules.hpp"
#include "lib/ops/linalg/matrices.hpp"
#include "lib/ops/linalg/matrix_forms.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/ops/support/slicing.hpp"

namespace tapeflow {
namespace {

// The two flags are the first attributes of both ops, but under different names, so they are read by position.
MatMulOptions transposes(const OpAttributes& call) {
  return {.transpose_a = call.attrs()[0].get<bool>(), .transpose_b = call.attrs()[1].get<bool>()};
}

/// The extents of an operand's matrices, after any transposition.
struct MatrixExtents {
  int64_t rows;
  int64_t columns;
};

MatrixExtents extents_of(const Shape& shape, bool transposed) {
  if (transposed) return {.rows = shape.dim(-1), .columns = shape.dim(-2)};
  return {.rows = shape.dim(-2), .columns = shape.dim(-1)};
}

/// The shape of one matrix of the result.
Shape product_shape(const OpCall& call) {
  const auto [transpose_a, transpose_b] = transposes(call);
  const MatrixExtents a = extents_of(call.shape(0), transpose_a);
  const MatrixExtents b = extents_of(call.shape(1), transpose_b);
  if (differ(a.columns, b.rows)) {
    fail("cannot multiply {}{} by {}{}: the inner dimensions {} and {} differ", call.shape(0),
         transpose_a ? " transposed" : "", call.shape(1), transpose_b ? " transposed" : "", a.columns, b.rows);
  }
  return {a.rows, b.columns};
}

kernels::Gemm gemm_of(const OpCall& call) {
  const auto [transpose_a, transpose_b] = transposes(call);
  const Shape& product = call.output_shape();
  const int64_t inner = call.shape(0)[transpose_a ? -2 : -1];
  kernels::Gemm gemm = kernels::contiguous_gemm(product[-2], product[-1], inner, transpose_a, transpose_b);
  gemm.is_gradient = call.attrs()[2].get<bool>() || call.attrs()[3].get<bool>();
  return gemm;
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

void product_form(ScalarCall& call) {
  const MatMulOptions options = transposes(call);
  const int64_t inner = extents_of(call.shape(0), options.transpose_a).columns;
  const DType dtype = call.dtype(0);
  const DType sum_dtype = dtype == float32 && inner > kMostProductsInFloat32 ? float64 : dtype;
  call.for_each(call.output_shape(), [&](const Indices& at) {
    const Indices which(at.begin(), at.end() - 2);
    const MatrixElements a{call.input(0), which, options.transpose_a};
    const MatrixElements b{call.input(1), which, options.transpose_b};
    const auto add_product = [&](Scalar sum, const Position& k) {
      return sum + cast(a(at[which.size()], k) * b(k, at.back()), sum_dtype);
    };
    call.output().set(at, cast(call.fold(inner, call.constant(0, sum_dtype), add_product), dtype));
  });
}

Tensors batch_either_product(const BatchedCall& call) { return batch_product(call, transposes(call)); }

/// A product divides along its batch axes, the rows of a, the axis that it sums over, and the columns of b.
Slicings slice_product(const OpCall& call) {
  const auto [transpose_a, transpose_b] = transposes(call);
  const Shape& a = call.shape(0);
  const Shape& b = call.shape(1);
  const int rank = call.output_shape().rank();
  const auto rows_axis = [](const Shape& operand, bool transposed) { return operand.rank() - (transposed ? 1 : 2); };
  const auto columns_axis = [&](const Shape& operand, bool transposed) { return rows_axis(operand, !transposed); };

  std::vector<Slicing> ways;
  for (int axis = 0; axis < rank - 2; ++axis) {
    ways.push_back(
        {.inputs = {axis_before_broadcast(a, rank, axis), axis_before_broadcast(b, rank, axis)}, .outputs = {axis}});
  }
  ways.push_back({.inputs = {rows_axis(a, transpose_a), Slicing::kWhole}, .outputs = {rank - 2}});
  ways.push_back({.inputs = {columns_axis(a, transpose_a), rows_axis(b, transpose_b)}, .outputs = {Slicing::kSummed}});
  ways.push_back({.inputs = {Slicing::kWhole, columns_axis(b, transpose_b)}, .outputs = {rank - 1}});
  return {.ways = std::move(ways),
          .multiply_adds = static_cast<double>(call.output_shape().num_elements()) *
                           static_cast<double>(extents_of(a, transpose_a).columns)};
}

// For C = A B with upstream gradient dC, the gradients are dA = dC B^T and dB = A^T dC. An operand that was transposed
// gets the transpose of that: B dC^T, or dC^T A. The flags do all the transposing, so nothing is copied.

/// `matmul`, with the attribute that marks it as the gradient of that operand.
Tensor gradient_product(int operand, const Tensor& a, const Tensor& b, const MatMulOptions& options) {
  const OpDef& op = a.rank() == 2 && b.rank() == 2 ? patterns::matmul : patterns::batch_matmul;
  return execute(op, {a, b}, {options.transpose_a, options.transpose_b, operand == 0, operand == 1});
}

Tensor gradient_of_a(const Backward& b) {
  const auto [transpose_a, transpose_b] = transposes(b);
  if (transpose_a)
    return gradient_product(0, b.input(1), b.upstream(), {.transpose_a = transpose_b, .transpose_b = true});
  return gradient_product(0, b.upstream(), b.input(1), {.transpose_b = !transpose_b});
}

Tensor gradient_of_b(const Tensor& a, const Tensor& upstream, const MatMulOptions& forward) {
  if (forward.transpose_b)
    return gradient_product(1, upstream, a, {.transpose_a = true, .transpose_b = forward.transpose_a});
  return gradient_product(1, a, upstream, {.transpose_a = !forward.transpose_a});
}

constexpr OpDef kMatMul =
    OpDef("MatMul")
        .input("a", "T")
        .input("b", "T")
        .output("product", "T")
        .attr("transpose_a", false)
        .attr("transpose_b", false)
        .type("T", kNumeric)
        .attr("grad_a", false)  // Either marks a gradient, in which denormals count as zeros.
        .attr("grad_b", false)
        .shape(matmul_shape)
        .kernel(matmul_kernel)
        .scalar_form(product_form)
        .batching(batch_either_product)
        .slicing(slice_product)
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

/// Sums a gradient over the batch axes along which the input was broadcast.
Tensor summed_to_input(const Backward& b, int input, const Tensor& gradient) {
  const bool has_input_shape = gradient.shape().is_fully_defined() && gradient.shape() == b.input_shape(input);
  return has_input_shape ? gradient : sum_to_shape(gradient, b.input_dims(input));
}

Tensor batch_gradient_of_b(const Backward& b) {
  const Tensor& a = b.input(0);
  const MatMulOptions options = transposes(b);
  const int64_t inner = a.shape().dim(-1);
  const int64_t columns = b.upstream().shape().dim(-1);
  const bool b_is_one_matrix = b.input_shape(1).rank() == 2;
  const bool are_known_and_not_empty = inner > 0 && columns > 0;
  if (b_is_one_matrix && !options.transpose_a && are_known_and_not_empty) {
    // With the matrices of the batch stacked into one tall matrix, a single product also does the sum over the batch.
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
        .attr("grad_x", false)  // Like MatMul's grad_a and grad_b.
        .attr("grad_y", false)
        .shape(batch_matmul_shape)
        .kernel(batch_matmul_kernel)
        .scalar_form(product_form)
        .batching(batch_either_product)
        .slicing(slice_product)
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
  return execute(op, {a, b}, {options.transpose_a, options.transpose_b, /*grad_a=*/false, /*grad_b=*/false});
}

}  // namespace tapeflow
