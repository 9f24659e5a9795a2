// Addition, subtraction, multiplication, division, negation and AddN.
#include "tapeflow/arithmetic.hpp"

#include <algorithm>
#include <numeric>

#include "kernels/elementwise/elementwise.hpp"
#include "lib/core/loops.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/scalars/scalar_call.hpp"

namespace tapeflow {
namespace {

Tensor pass_upstream(const Backward& b) { return b.take_upstream(); }

constexpr OpDef kAdd = binary_op("AddV2", kNumeric, kernels::add)
                           .gradient(0, kNothing, pass_upstream)
                           .gradient(1, kNothing, pass_upstream);

constexpr OpDef kSub = binary_op("Sub", kNumeric, kernels::subtract)
                           .gradient(0, kNothing, pass_upstream)
                           .gradient(1, kNothing, [](const Backward& b) { return -b.take_upstream(); });

// If the other rule needs the upstream gradient too, taking it would only copy the handle, with two atomic writes.
Tensor gradient_of_first_factor(const Backward& b) {
  return b.needs(1) ? b.upstream() * b.input(1) : b.take_upstream() * b.input(1);
}

constexpr OpDef kMul = binary_op("Mul", kNumeric, kernels::multiply)
                           .gradient(0, kInput1, gradient_of_first_factor)
                           .gradient(1, kInput0, [](const Backward& b) { return b.take_upstream() * b.input(0); });

constexpr OpDef kRealDiv =
    binary_op("RealDiv", kNumeric, kernels::divide)
        .gradient(0, kInput1, [](const Backward& b) { return b.take_upstream() / b.input(1); })
        .gradient(1, kInput1 | kOutputs, [](const Backward& b) { return -(b.output() / b.input(1)) * b.upstream(); });

constexpr OpDef kNeg = unary_op("Neg", kSigned, kernels::negative).gradient(0, kNothing, [](const Backward& b) {
  return -b.take_upstream();
});

Shape add_n_shape(const OpCall& call) {
  Shape shape = call.shape(0);
  for (int input = 1; input < call.num_inputs(); ++input) shape = merge_shapes(shape, call.shape(input));
  return shape;
}

Kernel add_n_kernel(const OpCall& call) {
  const kernels::Loop add = loop_for(kernels::add(), call.dtype(0));
  const size_t item_bytes = size_of(call.dtype(0));
  const int terms = call.num_inputs();
  const int64_t count = call.shape(0).num_elements();
  return [=](Buffers buffers) {
    auto* sum = buffers.out<std::byte>();
    if (terms == 1) std::copy_n(buffers.in<std::byte>(0), count * item_bytes, sum);
    for (int term = 1; term < terms; ++term) {
      const void* so_far = term == 1 ? buffers.in<void>(0) : sum;
      const kernels::LoopInput pair[] = {{.data = so_far, .row_stride = 0, .repeated = false},
                                         {.data = buffers.in<void>(term), .row_stride = 0, .repeated = false}};
      add(pair, sum, /*out_stride=*/0, /*rows=*/1, count);
    }
  };
}

void add_n_form(ScalarCall& call) {
  map_elements(call, [](const Scalars& terms) { return std::accumulate(terms.begin() + 1, terms.end(), terms[0]); });
}

void add_n_gradients(Backward& b) {
  for (int input = 0; input < b.num_inputs(); ++input) b.set(input, b.upstream());
}

// Plain additions broadcast the shared terms rather than copy them. But they do not check that the shapes are equal.
Tensors batch_add_n(const BatchedCall& call) {
  bool has_shared_term = false;
  bool shapes_are_equal = call.example_shape(0).is_fully_defined();
  for (int term = 0; term < call.num_inputs(); ++term) {
    has_shared_term = has_shared_term || !call.is_batched(term);
    shapes_are_equal = shapes_are_equal && call.example_shape(term) == call.example_shape(0);
  }
  if (!has_shared_term || !shapes_are_equal) return batch_as_leading_axis(call);

  Tensor sum = call.input(0);
  for (int term = 1; term < call.num_inputs(); ++term) sum = std::move(sum) + call.input(term);
  return {sum};
}

constexpr OpDef kAddN = OpDef("AddN")
                            .inputs("inputs", "T", "N")
                            .output("sum", "T")
                            .attr("N", AttrKind::integer)
                            .at_least(1)
                            .type("T", kNumeric)
                            .trait(Trait::elementwise)
                            .shape(add_n_shape)
                            .kernel(add_n_kernel)
                            .scalar_form(add_n_form)
                            .batching(batch_add_n)
                            .gradients(kNothing, add_n_gradients);

// RealDiv takes integers, as TensorFlow's does, but `divide` and `/` refuse them rather than drop the fraction.
Tensor true_divide(Operand& x, Operand& y) {
  // A number takes the dtype of the tensor beside it. Of two numbers, a floating one decides.
  const bool x_takes_dtype_of_y = x.is_literal() && (!y.is_literal() || is_floating(y.dtype()));
  const DType dtype = x_takes_dtype_of_y ? y.dtype() : x.dtype();
  if (is_integer(dtype)) fail("RealDiv: cannot divide {} tensors; use tf::cast for a fraction, or tf::floordiv", dtype);
  return execute_operands(kRealDiv, {&x, &y}, {}, "truediv");
}

}  // namespace

constinit const OpDef& patterns::add = kAdd;
constinit const OpDef& patterns::add_n = kAddN;
constinit const OpDef& patterns::subtract = kSub;
constinit const OpDef& patterns::multiply = kMul;
constinit const OpDef& patterns::divide = kRealDiv;
constinit const OpDef& patterns::negative = kNeg;

OpList arithmetic_ops() {
  static constexpr const OpDef* kOps[] = {&kAdd, &kSub, &kMul, &kRealDiv, &kNeg, &kAddN};
  return kOps;
}

// Where a name is passed, it is the one that TensorFlow gives to the node in a graph.
Tensor add(Operand x, Operand y) { return execute_operands(kAdd, {&x, &y}, {}, "Add"); }
Tensor subtract(Operand x, Operand y) { return execute_operands(kSub, {&x, &y}); }
Tensor multiply(Operand x, Operand y) { return execute_operands(kMul, {&x, &y}); }
Tensor divide(Operand x, Operand y) { return true_divide(x, y); }
Tensor negative(Tensor x) { return execute(kNeg, {std::move(x)}); }
Tensor add_n(const Tensors& terms) { return execute(kAddN, inputs_of(terms)); }

Tensor operator+(Operand x, Operand y) { return execute_operands(kAdd, {&x, &y}, {}, "add"); }
Tensor operator-(Operand x, Operand y) { return execute_operands(kSub, {&x, &y}, {}, "sub"); }
Tensor operator*(Operand x, Operand y) { return execute_operands(kMul, {&x, &y}, {}, "mul"); }
Tensor operator/(Operand x, Operand y) { return true_divide(x, y); }
Tensor operator-(Tensor x) { return negative(std::move(x)); }

// These pass `x` as an lvalue, so that its storage is not reused and it keeps its value if the op throws.
Tensor& operator+=(Tensor& x, Operand y) {
  x = x + std::move(y);
  return x;
}

Tensor& operator-=(Tensor& x, Operand y) {
  x = x - std::move(y);
  return x;
}

Tensor& operator*=(Tensor& x, Operand y) {
  x = x * std::move(y);
  return x;
}

Tensor& operator/=(Tensor& x, Operand y) {
  x = x / std::move(y);
  return x;
}

}  // namespace tapeflow
