// The four operations, negation and AddN.
#include "tapeflow/arithmetic.hpp"

#include <algorithm>

#include "kernels/elementwise/elementwise.hpp"
#include "lib/core/loops.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"

namespace tapeflow {
namespace {

Tensor upstream(const Backward& b) { return b.take_upstream(); }

constexpr OpDef kAdd =
    binary_op("AddV2", kNumeric, kernels::add).gradient(0, kNothing, upstream).gradient(1, kNothing, upstream);

constexpr OpDef kSub = binary_op("Sub", kNumeric, kernels::subtract)
                           .gradient(0, kNothing, upstream)
                           .gradient(1, kNothing, [](const Backward& b) { return -b.take_upstream(); });

constexpr OpDef kMul = binary_op("Mul", kNumeric, kernels::multiply)
                           .gradient(0, kInput1, [](const Backward& b) { return b.take_upstream() * b.input(1); })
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
  return [=, terms = call.num_inputs(), size = call.shape(0).num_elements()](Buffers buffers) {
    auto* sum = buffers.out<std::byte>();
    if (terms == 1) std::copy_n(buffers.in<std::byte>(0), size * item_bytes, sum);
    for (int term = 1; term < terms; ++term) {
      const kernels::LoopInput pair[] = {{term == 1 ? buffers.in<void>(0) : sum, 0, false},
                                         {buffers.in<void>(term), 0, false}};
      add(pair, sum, 0, 1, size);
    }
  };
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
                            .gradients(kNothing, [](Backward& b) {
                              for (int input = 0; input < b.num_inputs(); ++input) b.set(input, b.upstream());
                            });

Tensor true_divide(Operand& x, Operand& y) {
  const bool y_decides = x.is_literal() && (!y.is_literal() || is_floating(y.dtype()));
  const DType dtype = y_decides ? y.dtype() : x.dtype();
  if (is_integer(dtype)) fail("RealDiv: cannot divide {} tensors; use tf::cast for a fraction, or tf::floordiv", dtype);
  return execute_operands(kRealDiv, {&x, &y}, {}, "truediv");
}

}  // namespace

constinit const OpDef& patterns::add = kAdd;
constinit const OpDef& patterns::add_n = kAddN;
constinit const OpDef& patterns::multiply = kMul;
constinit const OpDef& patterns::divide = kRealDiv;
constinit const OpDef& patterns::negative = kNeg;

OpList arithmetic_ops() {
  static constexpr const OpDef* kOps[] = {&kAdd, &kSub, &kMul, &kRealDiv, &kNeg, &kAddN};
  return kOps;
}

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

// `x` is not given up as a temporary, so that it keeps its value if the op throws.
Tensor& operator+=(Tensor& x, Operand y) { return x = x + std::move(y); }
Tensor& operator-=(Tensor& x, Operand y) { return x = x - std::move(y); }
Tensor& operator*=(Tensor& x, Operand y) { return x = x * std::move(y); }
Tensor& operator/=(Tensor& x, Operand y) { return x = x / std::move(y); }

}  // namespace tapeflow
