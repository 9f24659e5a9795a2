// Circular and hyperbolic functions, and their inverses. Tanh is among the activations.
#include "kernels/elementwise/elementwise.hpp"
#include "lib/ops/support/op.hpp"
#include "tapeflow/math.hpp"

namespace tapeflow {
namespace {

// 1 - x^2, in the form that stays accurate as |x| nears 1.
Tensor one_minus_square(const Tensor& x) { return (1 - x) * (1 + x); }

constexpr OpDef kSin = unary_op("Sin", kFloating, kernels::sin).gradient(0, kInput0, [](const Backward& b) {
  return b.take_upstream() * cos(b.input(0));
});

constexpr OpDef kCos = unary_op("Cos", kFloating, kernels::cos).gradient(0, kInput0, [](const Backward& b) {
  return -b.take_upstream() * sin(b.input(0));
});

constexpr OpDef kTan = unary_op("Tan", kFloating, kernels::tan).gradient(0, kOutputs, [](const Backward& b) {
  return b.take_upstream() * (1 + square(b.output()));
});

constexpr OpDef kAsin = unary_op("Asin", kFloating, kernels::asin).gradient(0, kInput0, [](const Backward& b) {
  return b.take_upstream() * rsqrt(one_minus_square(b.input(0)));
});

constexpr OpDef kAcos = unary_op("Acos", kFloating, kernels::acos).gradient(0, kInput0, [](const Backward& b) {
  return -b.take_upstream() * rsqrt(one_minus_square(b.input(0)));
});

constexpr OpDef kAtan = unary_op("Atan", kFloating, kernels::atan).gradient(0, kInput0, [](const Backward& b) {
  return b.take_upstream() / (1 + square(b.input(0)));
});

Tensor squared_radius(const Backward& b) { return square(b.input(0)) + square(b.input(1)); }

constexpr OpDef kAtan2 =
    binary_op("Atan2", kFloating, kernels::atan2, "y", "x")
        .gradient(0, kInputs, [](const Backward& b) { return b.take_upstream() * (b.input(1) / squared_radius(b)); })
        .gradient(1, kInputs, [](const Backward& b) { return -b.take_upstream() * (b.input(0) / squared_radius(b)); });

constexpr OpDef kSinh = unary_op("Sinh", kFloating, kernels::sinh).gradient(0, kInput0, [](const Backward& b) {
  return b.take_upstream() * cosh(b.input(0));
});

constexpr OpDef kCosh = unary_op("Cosh", kFloating, kernels::cosh).gradient(0, kInput0, [](const Backward& b) {
  return b.take_upstream() * sinh(b.input(0));
});

constexpr OpDef kAsinh = unary_op("Asinh", kFloating, kernels::asinh).gradient(0, kOutputs, [](const Backward& b) {
  return b.take_upstream() / cosh(b.output());
});

constexpr OpDef kAcosh = unary_op("Acosh", kFloating, kernels::acosh).gradient(0, kOutputs, [](const Backward& b) {
  return b.take_upstream() / sinh(b.output());
});

constexpr OpDef kAtanh = unary_op("Atanh", kFloating, kernels::atanh).gradient(0, kInput0, [](const Backward& b) {
  return b.take_upstream() / one_minus_square(b.input(0));
});

}  // namespace

OpList trigonometry_ops() {
  static constexpr const OpDef* kOps[] = {&kSin,   &kCos,  &kTan,  &kAsin,  &kAcos,  &kAtan,
                                          &kAtan2, &kSinh, &kCosh, &kAsinh, &kAcosh, &kAtanh};
  return kOps;
}

Tensor sin(Tensor x) { return execute(kSin, {std::move(x)}); }
Tensor cos(Tensor x) { return execute(kCos, {std::move(x)}); }
Tensor tan(Tensor x) { return execute(kTan, {std::move(x)}); }
Tensor asin(Tensor x) { return execute(kAsin, {std::move(x)}); }
Tensor acos(Tensor x) { return execute(kAcos, {std::move(x)}); }
Tensor atan(Tensor x) { return execute(kAtan, {std::move(x)}); }
Tensor atan2(Operand y, Operand x) { return execute_operands(kAtan2, {&y, &x}); }
Tensor sinh(Tensor x) { return execute(kSinh, {std::move(x)}); }
Tensor cosh(Tensor x) { return execute(kCosh, {std::move(x)}); }
Tensor asinh(Tensor x) { return execute(kAsinh, {std::move(x)}); }
Tensor acosh(Tensor x) { return execute(kAcosh, {std::move(x)}); }
Tensor atanh(Tensor x) { return execute(kAtanh, {std::move(x)}); }

}  // namespace tapeflow
