// The functions of math.hpp that take two tensors: powers, remainders, and quotients that allow a zero.
#include <cmath>

#include "kernels/elementwise/elementwise.hpp"
#include "kernels/elementwise/scalar_loop.hpp"
#include "kernels/elementwise/scalar_math.hpp"
#include "lib/dispatch/tracer.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/scalars/scalar_call.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"

namespace tapeflow {
namespace {

// At a singular point, the rules below replace an operand with a safe value rather than masking the result, so that
// they never compute a NaN that a higher derivative could pick up. They replace it only at that very point, which keeps
// the mixed derivatives near it correct.

// The gradient of y in x^y, or in a multiple of it: the output times log(x), or 0 where x has no logarithm.
Tensor pow_exponent_gradient(const Backward& b) {
  const Tensor no_logarithm = b.input(0) <= 0;
  return b.take_upstream() * where(no_logarithm, 0, b.output()) * log(where(no_logarithm, 1, b.input(0)));
}

template <class T>
T scaled_power(T x, T y, T scale) {
  return scale == 0 ? 0 : static_cast<T>(scale * kernels::scalar::pow(x, y));
}

const kernels::Loops& scaled_power_loops() {
  static constexpr kernels::Loops kLoops = {.float32 = kernels::scalar_loop<scaled_power<float>>,
                                            .float64 = kernels::scalar_loop<scaled_power<double>>,
                                            .cost = kernels::kLibmCost};
  return kLoops;
}

void scaled_pow_form(ScalarCall& call) {
  map_elements(call, [](const Scalars& operands) {
    const Scalar scale = operands[2];
    const Scalar product = cast(scale, float64) * pow(cast(operands[0], float64), cast(operands[1], float64));
    return where(scale == 0, scale.like(0), cast(product, scale.dtype()));
  });
}

Tensor scaled_pow_base_gradient(const Backward& b) {
  const Tensor& y = b.input(1);
  return b.take_upstream() * execute(b.op(), {b.input(0), y - 1, b.input(2) * y});
}

// x^y, or 0 at the pole that a scale of 0 hides.
Tensor scaled_pow_scale_gradient(const Backward& b) {
  const Tensor& x = b.input(0);
  const Tensor& y = b.input(1);
  return b.take_upstream() * pow(x, where((x == 0) & (y < 0) & (b.input(2) == 0), 1, y));
}

Tensors decompose_scaled_pow(const FusedCall& call) {
  const Tensor& scale = call.input(2);
  return {scale * pow(call.input(0), where(scale == 0, 0, call.input(1)))};
}

/// scale * x^y, or 0 where the scale is 0. Every derivative of a power by its base has this form. Those of the constant
/// x^0 are 0 * x^-1, 0 * x^-2 and so on, whose powers are infinite at x = 0 and overflow near it. With the scale inside
/// the op, its rules can tell that without looking at the upstream gradient, and so stay linear in it.
constexpr OpDef kScaledPow = elementwise(scaled_power_loops, OpDef("ScaledPow"))
                                 .input("x", "T")
                                 .input("y", "T")
                                 .input("scale", "T")
                                 .output("z", "T")
                                 .type("T", kFloating)
                                 .scalar_form(scaled_pow_form)
                                 .gradient(0, kInputs, scaled_pow_base_gradient)
                                 .gradient(1, kInput0 | kOutputs, pow_exponent_gradient)
                                 .gradient(2, kInputs, scaled_pow_scale_gradient)
                                 .decomposition(decompose_scaled_pow);

// y * x^(y - 1).
Tensor pow_base_gradient(const Backward& b) {
  const Tensor& x = b.input(0);
  const Tensor& y = b.input(1);
  const Tensor* known_y = known_value(y);
  const bool y_is_positive_number = known_y != nullptr && known_y->size() == 1 && known_y->item<double>() > 0;
  if (y_is_positive_number) return b.take_upstream() * y * pow(x, y - 1);
  return b.take_upstream() * execute(kScaledPow, {x, y - 1, y});
}

constexpr OpDef kPow = binary_op("Pow", kSigned, kernels::pow)
                           .gradient(0, kInputs, pow_base_gradient)
                           .gradient(1, kInput0 | kOutputs, pow_exponent_gradient);

// Where x is 0, Xlogy is 0 even for a y that has no logarithm. Replacing that y by 1 makes both derivatives 0 there.
Tensor guarded_y(const Backward& b) { return where((b.input(0) != 0) | (b.input(1) > 0), b.input(1), 1); }

constexpr OpDef kXlogy =
    binary_op("Xlogy", kFloating, kernels::xlogy)
        .gradient(0, kInputs, [](const Backward& b) { return b.take_upstream() * log(guarded_y(b)); })
        .gradient(1, kInputs, [](const Backward& b) { return b.take_upstream() * (b.input(0) / guarded_y(b)); });

constexpr OpDef kSquaredDifference =
    binary_op("SquaredDifference", kSigned, kernels::squared_difference)
        .gradient(0, kInputs, [](const Backward& b) { return b.take_upstream() * ((b.input(0) - b.input(1)) * 2); })
        .gradient(1, kInputs, [](const Backward& b) { return b.take_upstream() * ((b.input(1) - b.input(0)) * 2); });

Tensor dividend_gradient(const Backward& b) { return divide_no_nan(b.take_upstream(), b.input(1)); }
Tensor divisor_gradient(const Backward& b) { return -b.take_upstream() * divide_no_nan(b.output(), b.input(1)); }

constexpr OpDef kDivNoNan = binary_op("DivNoNan", kFloating, kernels::divide_no_nan)
                                .gradient(0, kInput1, dividend_gradient)
                                .gradient(1, kInput1 | kOutputs, divisor_gradient);

constexpr OpDef kFloorDiv = binary_op("FloorDiv", kNumeric, kernels::floordiv).trait(Trait::no_derivative);

constexpr OpDef kFloorMod =
    binary_op("FloorMod", kNumeric, kernels::floormod)
        .gradient(0, kNothing, [](const Backward& b) { return b.take_upstream(); })
        .gradient(1, kInputs, [](const Backward& b) { return -b.take_upstream() * floordiv(b.input(0), b.input(1)); });

}  // namespace

OpList binary_math_ops() {
  static constexpr const OpDef* kOps[] = {&kScaledPow, &kPow,      &kXlogy,   &kSquaredDifference,
                                          &kDivNoNan,  &kFloorDiv, &kFloorMod};
  return kOps;
}

Tensor pow(Operand x, Operand y) { return execute_operands(kPow, {&x, &y}); }
Tensor xlogy(Operand x, Operand y) { return execute_operands(kXlogy, {&x, &y}); }
Tensor squared_difference(Operand x, Operand y) { return execute_operands(kSquaredDifference, {&x, &y}); }
Tensor divide_no_nan(Operand x, Operand y) { return execute_operands(kDivNoNan, {&x, &y}); }
Tensor floordiv(Operand x, Operand y) { return execute_operands(kFloorDiv, {&x, &y}); }
Tensor floormod(Operand x, Operand y) { return execute_operands(kFloorMod, {&x, &y}); }

}  // namespace tapeflow
