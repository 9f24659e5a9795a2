#include "lib/onnx/load/ops/product.hpp"

#include "lib/onnx/load/ops/shape.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/einsum.hpp"
#include "tapeflow/linalg.hpp"
#include "tapeflow/matmul.hpp"

namespace tapeflow::onnx {
namespace {

// Whether the last stored axis is the model's second to last, so that the product's transpose flag is the cheaper way.
bool is_stored_transposed(const Value& x) { return x.order().back() == x.rank() - 2; }

Value matrix_product(const Value& a, const Value& b) {
  const bool transpose_b = is_stored_transposed(b);
  const Tensor right = (transpose_b ? with_last_axes_swapped(b) : b).tensor();
  if (a.rank() > 2 && b.rank() == 2) {
    // Rows times one matrix work along the last axis alone, so the other axes can stay as they are stored.
    const Order order = with_axis_last(a.order(), a.rank() - 1);
    return {matmul(a.in_order(order), right, {.transpose_b = transpose_b}), order};
  }
  const bool transpose_a = is_stored_transposed(a);
  const Tensor left = (transpose_a ? with_last_axes_swapped(a) : a).tensor();
  return matmul(left, right, {.transpose_a = transpose_a, .transpose_b = transpose_b});
}

// As in NumPy, a vector is a row on the left and a column on the right, and the result lacks that axis.
Values multiply_matrices(const Call& call) {
  const Value& a = call[0];
  const Value& b = call[1];
  if (a.rank() == 0 || b.rank() == 0) fail("cannot multiply {} by {}", a.shape(), b.shape());
  Integers added_axes;
  if (a.rank() == 1) added_axes.push_back(-2);
  if (b.rank() == 1) added_axes.push_back(-1);
  const Value left = a.rank() == 1 ? unsqueezed(a, {0}) : a;
  const Value right = b.rank() == 1 ? unsqueezed(b, {1}) : b;
  return squeezed(matrix_product(left, right), added_axes);
}

Tensor scaled(const Tensor& x, double factor) { return factor == 1 ? x : factor * x; }

Translation gemm(Attributes& attributes) {
  const double alpha = attributes.real("alpha", 1);
  const double beta = attributes.real("beta", 1);
  const Order order_of_a = attributes.integer("transA", 0) != 0 ? Order{1, 0} : Order{0, 1};
  const Order order_of_b = attributes.integer("transB", 0) != 0 ? Order{1, 0} : Order{0, 1};
  return [=](const Call& call) {
    const Value result = matrix_product(call[0].transposed(order_of_a), call[1].transposed(order_of_b));
    const Tensor term = scaled(result.tensor(), alpha);
    if (!call.has(2) || beta == 0) return term;
    const Tensor sum = term + scaled(call.tensor(2), beta);
    if (!sum.shape().is_compatible_with(term.shape())) fail("cannot add {} to {}", call[2].shape(), term.shape());
    return sum;
  };
}

Translation sum_of_products(Attributes& attributes) {
  auto equation = attributes.required<std::string>("equation");
  std::erase(equation, ' ');
  return [=](const Call& call) { return einsum(equation, call.inputs().tensors()); };
}

Values determinant(const Call& call) { return linalg::det(call.tensor(0)); }

constexpr Row kProductRows[] = {
    {"Det", 1, plain<determinant>},
    {"Einsum", {1, Arity::kAny}, sum_of_products},
    {"Gemm", {2, 3}, gemm},
    {"MatMul", 2, plain<multiply_matrices>},
};

}  // namespace

Value with_last_axes_swapped(const Value& x) {
  Order swapped = plain_order(x.rank());
  std::swap(swapped[x.axis(-2)], swapped[x.axis(-1)]);
  return x.transposed(swapped);
}

Rows product_rows() { return kProductRows; }

}  // namespace tapeflow::onnx
