// Arithmetic, comparisons, mathematical functions, activations and casts.
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/elementwise/elementwise.hpp"
#include "lib/onnx/save/call.hpp"
#include "tapeflow/activation.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/ensure.hpp"
#include "tapeflow/graph/control_flow.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::onnx::save {
namespace {

constexpr Rule::Condition kIntegers = takes<int32, int64, uint8>;
constexpr Rule::Condition kFloats = takes<float32, float64>;
// onnxruntime has most activations only for float32, as ONNX has their coefficients.
constexpr Rule::Condition kDoubles = takes<float64>;

Value add(const Call& call) {
  const Value& x = call.input(0);
  const std::string biased = call.out().with_bias(x, call.input(1));
  return biased.empty() ? elementwise(call, "Add", call.inputs()) : call.result(biased, x.layout);
}

Tensor add_all(const Operands& x) {
  Tensor sum = x[0];
  for (size_t i = 1; i < x.all.size(); ++i) sum = sum + x[i];
  return sum;
}

Tensor bias_add(const Operands& x) {
  const bool is_channels_first = x.attr<std::string>("data_format") == "NCHW";
  return x[0] + (is_channels_first ? with_trailing_axes(x[1], x[0].rank() - 1) : x[1]);
}

// Div rounds toward zero. Subtracting the remainder beforehand would be shorter, but could overflow.
Values integer_floordiv(const Call& call) {
  const Value quotient = elementwise(call, "Div", call.inputs());
  return call.compute({call.input(0), call.input(1), quotient}, [](const Tensors& x) {
    const Tensor remainder = x[0] - x[2] * x[1];
    const Tensor was_rounded_up = remainder * sign(x[1]) < 0;
    return Tensors{x[2] - cast(was_rounded_up, x[2].dtype())};
  });
}

// For floats ONNX has only C's fmod, whose result has the sign of the dividend.
Values floating_floormod(const Call& call) {
  const Value remainder = elementwise(call, "Mod", call.inputs(), {{"fmod", true}});
  return call.compute({remainder, call.input(1)}, [](const Tensors& x) {
    return Tensors{where((x[0] != 0) & ((x[0] < 0) != (x[1] < 0)), x[0] + x[1], x[0])};
  });
}

// onnxruntime computes it in float64, which rounds beyond 2^53 and does not wrap around. This squares and multiplies.
Tensor integer_power(const Operands& x) {
  enum : uint8_t { kResult, kBase, kExponent };
  const auto has_bits_left = [](const Tensors& now) { return reduce_any(now[kExponent] > 0); };
  const auto take_lowest_bit = [](const Tensors& now) {
    const Tensor is_set = floormod(now[kExponent], 2) == 1;
    return Tensors{where(is_set, now[kResult] * now[kBase], now[kResult]), square(now[kBase]),
                   floordiv(now[kExponent], 2)};
  };
  const Tensor exponent = ensure(x[1], x[1] >= 0, "an exponent is negative");
  return while_loop(has_bits_left, take_lowest_bit, Tensors{ones_like(x[0] + x[1]), x[0], exponent})[kResult];
}

// The next two are Kahan's formulas, in which the rounding errors of u cancel.
Tensor accurate_log1p(const Operands& x) {
  const Tensor u = x[0] + 1;
  return where((u == 1) | is_inf(nn::relu(u)), x[0], log(u) * (x[0] / (u - 1)));
}

Tensor accurate_expm1(const Operands& x) {
  const Tensor u = exp(x[0]);
  return where(abs(x[0]) < 1, where(u == 1, x[0], (u - 1) * x[0] / log(u)), u - 1);
}

// Where 1 - erf(x) would cancel, this is Laplace's continued fraction. After n terms its relative error is about
// exp(-2 x sqrt(2 n)).
Tensor accurate_erfc(const Operands& operands) {
  const Tensor& x = operands[0];
  const double threshold = x.dtype() == float32 ? 1.5 : 2.5;
  const int terms = x.dtype() == float32 ? 20 : 40;
  Tensor denominator = x;
  for (int n = terms; n > 0; --n) denominator = x + (n / 2.0) / denominator;
  return where(x > threshold, exp(-square(x)) * std::numbers::inv_sqrtpi / denominator, 1 - erf(x));
}

Tensor angle(const Operands& operands) {
  const Tensor& y = operands[0];
  const Tensor& x = operands[1];
  const auto has_sign_bit = [](const Tensor& z) { return (z < 0) | (reciprocal(z) < 0); };
  const Tensor on_diagonal = where(is_inf(x) & is_inf(y), sign(x) * sign(y), y / x);
  const Tensor in_right_half = atan(where((x == 0) & (y == 0), y, on_diagonal));
  const Tensor in_left_half =
      where(has_sign_bit(y), in_right_half - std::numbers::pi, in_right_half + std::numbers::pi);
  return where(has_sign_bit(x), in_left_half, in_right_half);
}

Tensor select_bools(const Operands& x) { return (x[0] & x[1]) | (~x[0] & x[2]); }

bool gives_bools(const Call& call) { return call.output().dtype == boolean; }

Value equal_elements(const Call& call) {
  if (!call.attr<bool>("incompatible_shape_error")) throw Refusal{"without incompatible_shape_error"};
  return elementwise(call, "Equal", call.inputs());
}

Value unequal_elements(const Call& call) { return elementwise(call, "Not", {equal_elements(call)}); }

// Clip takes only scalars, and differs where the bounds are out of order.
bool has_plain_bounds(const Call& call) {
  const Tensor low = call.input(1).known();
  const Tensor high = call.input(2).known();
  return low.defined() && high.defined() && low.rank() == 0 && high.rank() == 0 && (low <= high).item<bool>();
}

Value plain_cast(const Call& call, const Value& x) {
  return elementwise(call, "Cast", {x}, {{"to", call.output().dtype}});
}

Value convert(const Call& call) {
  const Value& x = call.input(0);
  const bool narrows = x.dtype == float64 && call.output().dtype == float32;
  if (narrows && call.attr<bool>("Truncate")) throw Refusal{"with Truncate"};
  return x.dtype == call.output().dtype ? x : plain_cast(call, x);
}

bool casts_floats_to_integers(const Call& call) { return kFloats(call) && is_integer(call.output().dtype); }

// ONNX leaves the result undefined for NaN and beyond the range of the integers. Here it is 0, or the nearest end.
Values saturating_cast(const Call& call) {
  const auto [lowest, highest] = visit_dtype(call.output().dtype, []<class T>() {
    return std::pair(constant(std::numeric_limits<T>::lowest()), constant(std::numeric_limits<T>::max()));
  });
  // The bounds of the floats that are in range. Both are exact: 0, or a power of two.
  const auto low = lowest.item<double>();
  const double high = highest.item<double>() + 1;
  const auto in_range = [&](const Tensors& x) { return Tensors{where(x[0] < high, maximum(x[0], low), 0)}; };
  const Value converted = plain_cast(call, call.compute(call.inputs(), in_range)[0]);
  return call.compute({call.input(0), converted, call.out().constant_value(highest)},
                      [&](const Tensors& x) { return Tensors{where(x[0] >= high, x[2], x[1])}; });
}

Tensor selu_formula(const Operands& x) {
  return where(x[0] < 0, expm1(x[0]) * kernels::kSeluAlpha, x[0]) * kernels::kSeluScale;
}

Tensor leaky_relu_formula(const Operands& x) {
  const double alpha = static_cast<float>(x.attr<double>("alpha"));  // As the kernel has it.
  return where(x[0] > 0, x[0], x[0] * alpha);
}

Value leaky_relu(const Call& call) {
  return elementwise(call, "LeakyRelu", call.inputs(), {{"alpha", call.attr<double>("alpha")}});
}

Value tanh_gelu(const Call& call) { return elementwise(call, "Gelu", call.inputs(), {{"approximate", "tanh"}}); }

// Beyond this range the derivatives below are constant, but their formulas could multiply 0 by an overflow.
Tensor in_safe_range(const Tensor& x) { return clip_by_value(x, -1000, 1000); }

Tensor gelu_grad(const Operands& operands) {
  const Tensor x = in_safe_range(operands[1]) * (1 / std::numbers::sqrt2);
  return operands[0] * (0.5 + 0.5 * erf(x) + x * exp(-square(x)) * std::numbers::inv_sqrtpi);
}

// The derivative of x * sigmoid(u), given u and x times the derivative of u.
Tensor gated_derivative(const Tensor& u, const Tensor& x_du) { return sigmoid(u) * (1 + x_du * sigmoid(-u)); }

Tensor gelu_tanh_grad(const Operands& operands) {
  const Tensor x = in_safe_range(operands[1]);
  const Tensor linear = x * kernels::kGeluGateLinear;
  const Tensor cubic = x * square(x) * kernels::kGeluGateCubic;
  return operands[0] * gated_derivative(linear + cubic, linear + 3 * cubic);
}

Tensor silu_grad(const Operands& operands) {
  const Tensor x = in_safe_range(operands[1]);
  return operands[0] * gated_derivative(x, x);
}

}  // namespace

Rules elementwise_rules() {
  return {
      // Arithmetic.
      {"AddV2", add},
      {"AddN", add_all},
      {"BiasAdd", bias_add},
      {"Sub", "Sub"},
      {"Mul", "Mul"},
      {"RealDiv", "Div"},
      {"Neg", "Neg"},
      {"Abs", "Abs"},
      {"Sign", "Sign"},
      {"Reciprocal", [](const Operands& x) { return floordiv(1, abs(x[0])) * sign(x[0]); }, kIntegers},
      {"Reciprocal", "Reciprocal"},
      {"DivNoNan", [](const Operands& x) { return where(x[1] == 0, 0, x[0] / x[1]); }},
      {"FloorDiv", [](const Operands& x) { return floor(x[0] / x[1]); }, kFloats},
      {"FloorDiv", "Div", takes<uint8>},
      {"FloorDiv", integer_floordiv},
      {"FloorMod", floating_floormod, kFloats},
      {"FloorMod", "Mod"},
      {"Floor", "Floor"},
      {"Ceil", "Ceil"},
      {"Round", [](const Call& call) { return call.input(0); }, kIntegers},
      {"Round", "Round"},
      {"Cast", saturating_cast, casts_floats_to_integers},
      {"Cast", convert},

      // Powers and logarithms.
      {"Square", [](const Operands& x) { return x[0] * x[0]; }},
      {"SquaredDifference", [](const Operands& x) { return square(x[0] - x[1]); }},
      {"Sqrt", "Sqrt"},
      {"Rsqrt", [](const Operands& x) { return reciprocal(sqrt(x[0])); }},
      {"Pow", integer_power, kIntegers},
      {"Pow", "Pow"},
      {"Exp", "Exp"},
      {"Expm1", accurate_expm1},
      {"Log", "Log"},
      {"Log1p", accurate_log1p},
      {"Xlogy", [](const Operands& x) { return where(x[0] == 0, 0, x[0] * log(x[1])); }},

      // Other functions.
      {"Sin", "Sin"},
      {"Cos", "Cos"},
      {"Tan", "Tan"},
      {"Asin", "Asin"},
      {"Acos", "Acos"},
      {"Atan", "Atan"},
      {"Atan2", angle},
      {"Sinh", "Sinh"},
      {"Cosh", "Cosh"},
      {"Tanh", "Tanh"},
      {"Asinh", "Asinh"},
      {"Acosh", "Acosh"},
      {"Atanh", "Atanh"},
      {"Erf", "Erf"},
      {"Erfc", accurate_erfc},

      // Comparing and choosing.
      {"Equal", equal_elements},
      {"NotEqual", unequal_elements},
      {"Less", "Less"},
      {"LessEqual", "LessOrEqual"},
      {"Greater", "Greater"},
      {"GreaterEqual", "GreaterOrEqual"},
      {"IsNan", "IsNaN"},
      {"IsInf", "IsInf"},
      {"IsFinite", [](const Operands& x) { return abs(x[0]) < std::numeric_limits<double>::infinity(); }},
      {"LogicalAnd", "And"},
      {"LogicalOr", "Or"},
      {"LogicalNot", "Not"},
      {"SelectV2", select_bools, gives_bools},  // onnxruntime's Where takes no bools.
      {"SelectV2", "Where"},
      {"Maximum", "Max"},
      {"Minimum", "Min"},
      {"ClipByValue", "Clip", has_plain_bounds},
      {"ClipByValue", [](const Operands& x) { return maximum(minimum(x[0], x[2]), x[1]); }},

      // Activations.
      {"Relu", [](const Operands& x) { return maximum(x[0], 0); }, kIntegers},
      {"Relu", "Relu"},
      {"Relu6", [](const Operands& x) { return clip_by_value(x[0], 0, 6); }},
      {"LeakyRelu", leaky_relu_formula, kDoubles},
      {"LeakyRelu", leaky_relu},
      {"Elu", [](const Operands& x) { return where(x[0] < 0, expm1(x[0]), x[0]); }, kDoubles},
      {"Elu", "Elu"},
      {"Selu", selu_formula, kDoubles},
      {"Selu", "Selu"},
      {"Softplus", [](const Operands& x) { return nn::relu(x[0]) + log1p(exp(-abs(x[0]))); }, kDoubles},
      {"Softplus", "Softplus"},
      {"Softsign", [](const Operands& x) { return x[0] / (abs(x[0]) + 1); }, kDoubles},
      {"Softsign", "Softsign"},
      {"Sigmoid", "Sigmoid"},
      {"Gelu", "Gelu"},
      {"GeluTanh", tanh_gelu, takes<float32>},

      // Their gradients.
      {"ReluGrad", [](const Operands& x) { return where(x[1] > 0, x[0], 0); }},
      {"SigmoidGrad", [](const Operands& x) { return x[1] * x[0] * (1 - x[0]); }},
      {"TanhGrad", [](const Operands& x) { return x[1] * ((1 - x[0]) * (1 + x[0])); }},
      {"TanhGradGrad", [](const Operands& x) { return x[0] * -2 * (x[1] * x[2]); }},
      {"GeluGrad", gelu_grad},
      {"GeluTanhGrad", gelu_tanh_grad},
      {"SiluGrad", silu_grad},
  };
}

}  // namespace tapeflow::onnx::save
