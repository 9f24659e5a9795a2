// Powers, roots, rounding, exponentials and special functions. The rest of math.hpp is in binary_math.cpp and
// trigonometry.cpp, and tanh and sigmoid are in activation.cpp.
#include "tapeflow/math.hpp"

#include <numbers>

#include "kernels/elementwise/elementwise.hpp"
#include "lib/ops/support/op.hpp"

namespace tapeflow {
namespace {

constexpr OpDef kAbs = unary_op("Abs", kSigned, kernels::abs).gradient(0, kInput0, [](const Backward& b) {
  return b.take_upstream() * sign(b.input(0));
});

constexpr OpDef kSign = unary_op("Sign", kSigned, kernels::sign).gradient(0, kNothing, [](const Backward& b) {
  return zeros_like(b.upstream());
});

constexpr OpDef kSquare = unary_op("Square", kNumeric, kernels::square).gradient(0, kInput0, [](const Backward& b) {
  return b.take_upstream() * 2 * b.input(0);
});

constexpr OpDef kSqrt = unary_op("Sqrt", kFloating, kernels::sqrt).gradient(0, kOutputs, [](const Backward& b) {
  return b.take_upstream() * 0.5 / b.output();
});

constexpr OpDef kRsqrt = unary_op("Rsqrt", kFloating, kernels::rsqrt).gradient(0, kOutputs, [](const Backward& b) {
  return b.take_upstream() * -0.5 * b.output() * square(b.output());
});

constexpr OpDef kReciprocal =
    unary_op("Reciprocal", kSigned, kernels::reciprocal).gradient(0, kOutputs, [](const Backward& b) {
      return -b.take_upstream() * square(b.output());
    });

constexpr OpDef kFloor = unary_op("Floor", kFloating, kernels::floor).trait(Trait::no_derivative);
constexpr OpDef kCeil = unary_op("Ceil", kFloating, kernels::ceil).trait(Trait::no_derivative);
constexpr OpDef kRound = unary_op("Round", kSigned, kernels::round).trait(Trait::no_derivative);

constexpr OpDef kExp = unary_op("Exp", kFloating, kernels::exp).gradient(0, kOutputs, [](const Backward& b) {
  return b.take_upstream() * b.output();
});

constexpr OpDef kExpm1 = unary_op("Expm1", kFloating, kernels::expm1).gradient(0, kInput0, [](const Backward& b) {
  return b.take_upstream() * exp(b.input(0));
});

constexpr OpDef kLog = unary_op("Log", kFloating, kernels::log).gradient(0, kInput0, [](const Backward& b) {
  return b.take_upstream() / b.input(0);
});

constexpr OpDef kLog1p = unary_op("Log1p", kFloating, kernels::log1p).gradient(0, kInput0, [](const Backward& b) {
  return b.take_upstream() / (1 + b.input(0));
});

Tensor erf_derivative(const Tensor& x) { return exp(-square(x)) * (2 * std::numbers::inv_sqrtpi); }

constexpr OpDef kErf = unary_op("Erf", kFloating, kernels::erf).gradient(0, kInput0, [](const Backward& b) {
  return b.take_upstream() * erf_derivative(b.input(0));
});

constexpr OpDef kErfc = unary_op("Erfc", kFloating, kernels::erfc).gradient(0, kInput0, [](const Backward& b) {
  return -b.take_upstream() * erf_derivative(b.input(0));
});

constexpr OpDef kLgamma = unary_op("Lgamma", kFloating, kernels::lgamma).gradient(0, kInput0, [](const Backward& b) {
  return b.take_upstream() * digamma(b.input(0));
});

constexpr OpDef kDigamma = unary_op("Digamma", kFloating, kernels::digamma).gradient(0, kInput0, [](const Backward& b) {
  return b.take_upstream() * polygamma(1, b.input(0));
});

Tensor polygamma_gradient(const Backward& b) { return b.take_upstream() * polygamma(b.input(0) + 1, b.input(1)); }

// The order `a` is a whole number, and so has no gradient.
constexpr OpDef kPolygamma =
    binary_op("Polygamma", kFloating, kernels::polygamma, "a", "x").gradient(1, kInputs, polygamma_gradient);

}  // namespace

OpList math_ops() {
  static constexpr const OpDef* kOps[] = {&kAbs,   &kSign, &kSquare, &kSqrt,   &kRsqrt,   &kReciprocal,
                                          &kFloor, &kCeil, &kRound,  &kExp,    &kExpm1,   &kLog,
                                          &kLog1p, &kErf,  &kErfc,   &kLgamma, &kDigamma, &kPolygamma};
  return kOps;
}

Tensor abs(Tensor x) { return execute(kAbs, {std::move(x)}); }
Tensor sign(Tensor x) { return execute(kSign, {std::move(x)}); }
Tensor square(Tensor x) { return execute(kSquare, {std::move(x)}); }
Tensor sqrt(Tensor x) { return execute(kSqrt, {std::move(x)}); }
Tensor rsqrt(Tensor x) { return execute(kRsqrt, {std::move(x)}); }
Tensor reciprocal(Tensor x) { return execute(kReciprocal, {std::move(x)}); }
Tensor floor(Tensor x) { return execute(kFloor, {std::move(x)}); }
Tensor ceil(Tensor x) { return execute(kCeil, {std::move(x)}); }
Tensor round(Tensor x) { return execute(kRound, {std::move(x)}); }
Tensor exp(Tensor x) { return execute(kExp, {std::move(x)}); }
Tensor expm1(Tensor x) { return execute(kExpm1, {std::move(x)}); }
Tensor log(Tensor x) { return execute(kLog, {std::move(x)}); }
Tensor log1p(Tensor x) { return execute(kLog1p, {std::move(x)}); }
Tensor erf(Tensor x) { return execute(kErf, {std::move(x)}); }
Tensor erfc(Tensor x) { return execute(kErfc, {std::move(x)}); }
Tensor lgamma(Tensor x) { return execute(kLgamma, {std::move(x)}); }
Tensor digamma(Tensor x) { return execute(kDigamma, {std::move(x)}); }
Tensor polygamma(Operand a, Operand x) { return execute_operands(kPolygamma, {&a, &x}); }

}  // namespace tapeflow
