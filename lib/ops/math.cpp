// Elementwise functions.
#include "tapeflow/math.hpp"

#include "kernels/elementwise.hpp"
#include "lib/ops/op.hpp"

namespace tapeflow {
namespace {

constexpr OpDef kSquare = unary_op("Square", kNumeric, kernels::square).gradient(0, kInput0, [](const Backward& b) {
  return b.take_upstream() * (b.input(0) * 2);
});

constexpr OpDef kSin = unary_op("Sin", kFloating, kernels::sin).gradient(0, kInput0, [](const Backward& b) {
  return b.take_upstream() * cos(b.input(0));
});

constexpr OpDef kCos = unary_op("Cos", kFloating, kernels::cos).gradient(0, kInput0, [](const Backward& b) {
  return -b.take_upstream() * sin(b.input(0));
});

Tensor tanh_grad(const Tensor& y, Tensor dy);

constexpr OpDef kTanh = unary_op("Tanh", kFloating, kernels::tanh).gradient(0, kOutputs, [](const Backward& b) {
  return tanh_grad(b.output(), b.take_upstream());
});

constexpr OpDef kTanhGrad =
    binary_op("TanhGrad", kFloating, kernels::tanh_grad, "y", "dy")
        .gradient(0, kInputs, [](const Backward& b) { return b.upstream() * b.input(0) * b.input(1) * -2; })
        .gradient(1, kInput0, [](const Backward& b) { return tanh_grad(b.input(0), b.take_upstream()); });

Tensor tanh_grad(const Tensor& y, Tensor dy) { return execute(kTanhGrad, {y, std::move(dy)}); }

}  // namespace

OpList math_ops() {
  static constexpr const OpDef* kOps[] = {&kSquare, &kSin, &kCos, &kTanh, &kTanhGrad};
  return kOps;
}

Tensor square(Tensor x) { return execute(kSquare, {std::move(x)}); }
Tensor sin(Tensor x) { return execute(kSin, {std::move(x)}); }
Tensor cos(Tensor x) { return execute(kCos, {std::move(x)}); }
Tensor tanh(Tensor x) { return execute(kTanh, {std::move(x)}); }

}  // namespace tapeflow
