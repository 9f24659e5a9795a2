// The functions of math.hpp that take two tensors: powers, remainders, and quotients that allow a zero.
#include <limits>

#include "kernels/elementwise/elementwise.hpp"
#include "lib/dispatch/tracer.hpp"
#include "lib/ops/support/op.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"

namespace tapeflow {
namespace {

// At a singular point, the rules below replace an operand with a safe value rather than masking the result, so that
// they never compute a NaN that a higher derivative could pick up. They replace it only at that very point, which keeps
// the mixed derivatives near it correct.

// y * x^(y - 1). The constant x^0 needs care: by this formula its derivatives are 0 * x^-1, 0 * x^-2 and so on, and
// those powers are infinite at x = 0 and overflow near it. There the exponent is replaced by 1, which gives zero.
Tensor pow_base_gradient(const Backward& b) {
  const Tensor& x = b.input(0);
  const Tensor& y = b.input(1);
  const Tensor factor = b.take_upstream() * y;
  const Tensor* known_y = known_value(y);
  const bool y_is_positive_number = known_y != nullptr && known_y->size() == 1 && known_y->item<double>() > 0;
  if (y_is_positive_number) return factor * pow(x, y - 1);

  // x^(y - 1) is the output divided by x. The test multiplies instead, since dividing would compute the very infinity
  // that `check_numerics` reports.
  const double largest = visit_floating(x.dtype(), []<class T>() -> double { return std::numeric_limits<T>::max(); });
  const Tensor power_overflows = abs(b.output()) > minimum(abs(x), 1) * largest;
  const Tensor is_zero_times_infinity = where(x == 0, y == 0, (y <= 0) & (factor == 0) & power_overflows);
  return factor * pow(x, where(is_zero_times_infinity, 1, y - 1));
}

// x^y * log(x), or 0 where x has no logarithm.
Tensor pow_exponent_gradient(const Backward& b) {
  const Tensor no_logarithm = b.input(0) <= 0;
  return b.take_upstream() * where(no_logarithm, 0, b.output()) * log(where(no_logarithm, 1, b.input(0)));
}

constexpr OpDef kPow = binary_op("Pow", kSigned, kernels::pow)
                           .gradient(0, kInputs | kOutputs, pow_base_gradient)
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
