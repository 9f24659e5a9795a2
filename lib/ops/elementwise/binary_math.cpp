// Powers, remainders and guarded quotients of two tensors.
#include <limits>

#include "kernels/elementwise/elementwise.hpp"
#include "lib/dispatch/tracer.hpp"
#include "lib/ops/support/op.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"

namespace tapeflow {
namespace {

// The rules below guard an operand rather than a result, so that no NaN is made for a higher order to meet. A guard
// covers only the singular point itself, and leaves the mixed derivatives beside it right.

// x^0 is constant, but by the formula its slope is 0 * x^-1, the next 0 * x^-2, and so on. Those powers are infinite at
// x = 0 and overflow near it.
Tensor pow_base_gradient(const Backward& b) {
  const Tensor& x = b.input(0);
  const Tensor& y = b.input(1);
  const Tensor factor = b.take_upstream() * y;
  const Tensor* known = known_value(y);
  if (known != nullptr && known->size() == 1 && known->item<double>() > 0) return factor * pow(x, y - 1);
  // x^(y - 1) is the output over x. Dividing would make the very infinity that `check_numerics` looks for.
  const double largest = x.dtype() == float32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
  const Tensor overflows = abs(b.output()) > minimum(abs(x), 1) * largest;
  const Tensor vanishes = where(x == 0, y == 0, (y <= 0) & (factor == 0) & overflows);
  return factor * pow(x, where(vanishes, 1, y - 1));
}

Tensor pow_exponent_gradient(const Backward& b) {
  const Tensor no_logarithm = b.input(0) <= 0;
  return b.take_upstream() * where(no_logarithm, 0, b.output()) * log(where(no_logarithm, 1, b.input(0)));
}

constexpr OpDef kPow = binary_op("Pow", kSigned, kernels::pow)
                           .gradient(0, kInputs | kOutputs, pow_base_gradient)
                           .gradient(1, kInput0 | kOutputs, pow_exponent_gradient);

// Where x is 0, Xlogy is 0 even for a y that has no logarithm. Both slopes are taken as 0 there.
Tensor guarded_y(const Backward& b) { return where((b.input(0) != 0) | (b.input(1) > 0), b.input(1), 1); }

constexpr OpDef kXlogy =
    binary_op("Xlogy", kFloating, kernels::xlogy)
        .gradient(0, kInputs, [](const Backward& b) { return b.take_upstream() * log(guarded_y(b)); })
        .gradient(1, kInputs, [](const Backward& b) { return b.take_upstream() * (b.input(0) / guarded_y(b)); });

constexpr OpDef kSquaredDifference =
    binary_op("SquaredDifference", kSigned, kernels::squared_difference)
        .gradient(0, kInput0 | kInput1,
                  [](const Backward& b) { return b.take_upstream() * ((b.input(0) - b.input(1)) * 2); })
        .gradient(1, kInput0 | kInput1,
                  [](const Backward& b) { return b.take_upstream() * ((b.input(1) - b.input(0)) * 2); });

constexpr OpDef kDivNoNan =
    binary_op("DivNoNan", kFloating, kernels::divide_no_nan)
        .gradient(0, kInput1, [](const Backward& b) { return divide_no_nan(b.take_upstream(), b.input(1)); })
        .gradient(1, kInput1 | kOutputs,
                  [](const Backward& b) { return -b.take_upstream() * divide_no_nan(b.output(), b.input(1)); });

constexpr OpDef kFloorDiv = binary_op("FloorDiv", kNumeric, kernels::floordiv).trait(Trait::no_derivative);

constexpr OpDef kFloorMod = binary_op("FloorMod", kNumeric, kernels::floormod)
                                .gradient(0, kNothing, [](const Backward& b) { return b.take_upstream(); })
                                .gradient(1, kInput0 | kInput1, [](const Backward& b) {
                                  return -b.take_upstream() * floordiv(b.input(0), b.input(1));
                                });

}  // namespace

OpList binary_math_ops() {
  static constexpr const OpDef* kOps[] = {&kPow, &kXlogy, &kSquaredDifference, &kDivNoNan, &kFloorDiv, &kFloorMod};
  return kOps;
}

Tensor pow(Operand x, Operand y) { return execute_operands(kPow, {&x, &y}); }
Tensor xlogy(Operand x, Operand y) { return execute_operands(kXlogy, {&x, &y}); }
Tensor squared_difference(Operand x, Operand y) { return execute_operands(kSquaredDifference, {&x, &y}); }
Tensor divide_no_nan(Operand x, Operand y) { return execute_operands(kDivNoNan, {&x, &y}); }
Tensor floordiv(Operand x, Operand y) { return execute_operands(kFloorDiv, {&x, &y}); }
Tensor floormod(Operand x, Operand y) { return execute_operands(kFloorMod, {&x, &y}); }

}  // namespace tapeflow
