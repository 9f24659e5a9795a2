// Ops that work element by element. They keep the order in which their operands' axes are stored.

#include "lib/onnx/load/translation.hpp"
#include "tapeflow/activation.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"

namespace tapeflow::onnx {
namespace {

Translation of_each(std::function<Tensor(const Tensor&)> function) {
  return [function = std::move(function)](const Call& call) { return call[0].with_stored(function(call[0].stored())); };
}

// Applies `function` to the first two inputs, then to the result and the third, and so on.
Value folded(const Call& call, Tensor (*function)(const Tensor&, const Tensor&)) {
  return elementwise(call.inputs(), [&](const Tensors& operands) {
    Tensor result = operands[0];
    for (size_t i = 1; i < operands.size(); ++i) result = function(result, operands[i]);
    return result;
  });
}

Translation of_pairs(Tensor (*function)(const Tensor&, const Tensor&)) {
  return [function](const Call& call) { return folded(call, function); };
}

template <auto kFunction>
Translation unary(Attributes& /*attributes*/) {
  return of_each(kFunction);
}

template <auto kFunction>
Tensor call_with_tensors(const Tensor& a, const Tensor& b) {
  return kFunction(a, b);
}

template <auto kFunction>
Translation binary(Attributes& /*attributes*/) {
  return of_pairs(call_with_tensors<kFunction>);
}

// Unlike `divide`, it takes integers, and rounds their quotient toward zero.
Tensor quotient(const Tensor& a, const Tensor& b) {
  return is_floating(a.dtype()) ? a / b : execute_op("RealDiv", {a, b})[0];
}

// C's remainder, which has the sign of the dividend.
Tensor truncated_remainder(const Tensor& a, const Tensor& b) {
  if (!is_floating(a.dtype())) return a - quotient(a, b) * b;
  const Tensor magnitude = floormod(where(a < 0, -a, a), abs(b));
  return where(a < 0, -magnitude, magnitude);
}

Translation modulo(Attributes& attributes) {
  return of_pairs(attributes.flag("fmod") ? truncated_remainder : call_with_tensors<floormod>);
}

// The result has the dtype of the base, whatever the exponent's is.
Tensor power(const Tensor& base, const Tensor& exponent) {
  if (is_floating(base.dtype()) || !is_floating(exponent.dtype())) return pow(base, cast(exponent, base.dtype()));
  return cast(pow(cast(base, float64), cast(exponent, float64)), base.dtype());
}

Values translate_power(const Call& call) {
  const Value& exponent = call[1];
  if (exponent.is_constant() && exponent.stored().size() == 1 && exponent.rank() <= call[0].rank()) {
    const Tensor& base = call[0].stored();
    const auto number = exponent.stored().item<double>();
    if (number == 2) return call[0].with_stored(square(base));
    if (number == 3) return call[0].with_stored(square(base) * base);
  }
  return folded(call, power);
}

Values mean(const Call& call) {
  const Value sum = folded(call, call_with_tensors<add>);
  return sum.with_stored(sum.stored() / call.inputs().size());
}

Values select(const Call& call) {
  return elementwise(call.inputs(), [](const Tensors& in) { return where(in[0], in[1], in[2]); });
}

// If the bounds cross, the upper one wins.
Values clipped(const Value& x, const Value& low, const Value& high) {
  const auto is = [](const Value& bound, double number) {
    return bound.is_constant() && bound.stored().item<double>() == number;
  };
  if (is(low, 0) && is(high, 6)) return x.with_stored(nn::relu6(x.stored()));
  Tensor result = x.stored();
  if (low.defined()) result = maximum(result, reshape_to(low.stored(), {}));
  if (high.defined()) result = minimum(result, reshape_to(high.stored(), {}));
  return x.with_stored(result);
}

Translation clip(Attributes& attributes) {
  if (attributes.opset() >= 11) return [](const Call& call) { return clipped(call[0], call[1], call[2]); };
  const double low = attributes.real("min", std::numeric_limits<float>::lowest());
  const double high = attributes.real("max", std::numeric_limits<float>::max());
  return [=](const Call& call) {
    if (call.inputs().size() > 1) fail("before opset 11, its bounds are attributes");
    const auto bound = [&](double number) { return Value(Operand(number).tensor(call[0].dtype())).as_constant(); };
    return clipped(call[0], bound(low), bound(high));
  };
}

// These apply only to the float8 types, which are refused.
void read_float8_settings(Attributes& attributes) {
  attributes.flag("saturate");
  attributes.choice("round_mode", {"up", "down", "nearest"});
}

Translation cast_to(Attributes& attributes) {
  read_float8_settings(attributes);
  const std::optional<DType> dtype = attributes.dtype("to");
  if (!dtype) fail("no type to cast to");
  return [dtype = *dtype](const Call& call) { return call[0].in_dtype(dtype); };
}

Translation cast_like(Attributes& attributes) {
  read_float8_settings(attributes);
  return [](const Call& call) { return call[0].in_dtype(call[1].dtype()); };
}

Translation is_infinite(Attributes& attributes) {
  const bool positive = attributes.flag("detect_positive", true);
  const bool negative = attributes.flag("detect_negative", true);
  return of_each([=](const Tensor& x) { return is_inf(x) & where(x > 0, positive, negative); });
}

Tensor scaled_elu(const Tensor& x, double alpha) { return alpha == 1 ? nn::elu(x) : where(x > 0, x, alpha * expm1(x)); }

Translation elu(Attributes& attributes) {
  return of_each([alpha = attributes.real("alpha", 1)](const Tensor& x) { return scaled_elu(x, alpha); });
}

Translation selu(Attributes& attributes) {
  const double alpha = attributes.real("alpha", 1.67326319217681884765625);
  const double gamma = attributes.real("gamma", 1.05070102214813232421875);
  return of_each([=](const Tensor& x) { return gamma * scaled_elu(x, alpha); });
}

Translation celu(Attributes& attributes) {
  const double alpha = attributes.real("alpha", 1);
  return of_each([=](const Tensor& x) { return where(x > 0, x, alpha * expm1(x / alpha)); });
}

Translation leaky_relu(Attributes& attributes) {
  const double alpha = attributes.real("alpha", 0.01F);
  return of_each([=](const Tensor& x) { return nn::leaky_relu(x, {.alpha = alpha}); });
}

Tensor parametric_relu(const Tensor& x, const Tensor& slope) { return where(x > 0, x, slope * x); }

Translation thresholded_relu(Attributes& attributes) {
  return of_each([alpha = attributes.real("alpha", 1)](const Tensor& x) { return where(x > alpha, x, 0); });
}

Translation hard_sigmoid(Attributes& attributes) {
  const double alpha = attributes.real("alpha", 0.2F);
  const double beta = attributes.real("beta", 0.5);
  return of_each([=](const Tensor& x) { return clip_by_value(alpha * x + beta, 0, 1); });
}

Tensor hard_swish(const Tensor& x) { return x * nn::relu6(x + 3) * (1.0 / 6); }

Tensor mish(const Tensor& x) { return x * tanh(nn::softplus(x)); }

Translation swish(Attributes& attributes) {
  const double alpha = attributes.real("alpha", 1);
  return of_each([=](const Tensor& x) { return alpha == 1 ? nn::silu(x) : x * sigmoid(alpha * x); });
}

Translation gelu(Attributes& attributes) {
  const bool approximate = attributes.choice("approximate", {"none", "tanh"}) == "tanh";
  return of_each([=](const Tensor& x) { return nn::gelu(x, {.approximate = approximate}); });
}

Translation shrink(Attributes& attributes) {
  const double bias = attributes.real("bias", 0);
  const double bound = attributes.real("lambd", 0.5);
  return of_each([=](const Tensor& x) { return where(x < -bound, x + bias, where(x > bound, x - bias, 0)); });
}

Tensor magnitude(const Tensor& x) { return x.dtype() == uint8 ? x : abs(x); }

constexpr Arity kOneOrMore = {1, Arity::kAny};

constexpr Row kElementwiseRows[] = {
    {"Abs", 1, unary<magnitude>},
    {"Acos", 1, unary<acos>},
    {"Acosh", 1, unary<acosh>},
    {"Add", 2, binary<add>},
    {"And", 2, binary<logical_and>},
    {"Asin", 1, unary<asin>},
    {"Asinh", 1, unary<asinh>},
    {"Atan", 1, unary<atan>},
    {"Atanh", 1, unary<atanh>},
    {"Cast", 1, cast_to},
    {"CastLike", 2, cast_like},
    {"Ceil", 1, unary<ceil>},
    {"Celu", 1, celu},
    {"Clip", {1, 3}, clip},
    {"Cos", 1, unary<cos>},
    {"Cosh", 1, unary<cosh>},
    {"Div", 2, binary<quotient>},
    {"Elu", 1, elu},
    {"Equal", 2, binary<equal>},
    {"Erf", 1, unary<erf>},
    {"Exp", 1, unary<exp>},
    {"Floor", 1, unary<floor>},
    {"Gelu", 1, gelu},
    {"Greater", 2, binary<greater>},
    {"GreaterOrEqual", 2, binary<greater_equal>},
    {"HardSigmoid", 1, hard_sigmoid},
    {"HardSwish", 1, unary<hard_swish>},
    {"IsInf", 1, is_infinite},
    {"IsNaN", 1, unary<is_nan>},
    {"LeakyRelu", 1, leaky_relu},
    {"Less", 2, binary<less>},
    {"LessOrEqual", 2, binary<less_equal>},
    {"Log", 1, unary<log>},
    {"Max", kOneOrMore, binary<maximum>},
    {"Mean", kOneOrMore, plain<mean>},
    {"Min", kOneOrMore, binary<minimum>},
    {"Mish", 1, unary<mish>},
    {"Mod", 2, modulo},
    {"Mul", 2, binary<multiply>},
    {"Neg", 1, unary<negative>},
    {"Not", 1, unary<logical_not>},
    {"Or", 2, binary<logical_or>},
    {"PRelu", 2, binary<parametric_relu>},
    {"Pow", 2, plain<translate_power>},
    {"Reciprocal", 1, unary<reciprocal>},
    {"Relu", 1, unary<nn::relu>},
    {"Round", 1, unary<round>},
    {"Selu", 1, selu},
    {"Shrink", 1, shrink},
    {"Sigmoid", 1, unary<sigmoid>},
    {"Sign", 1, unary<sign>},
    {"Sin", 1, unary<sin>},
    {"Sinh", 1, unary<sinh>},
    {"Softplus", 1, unary<nn::softplus>},
    {"Softsign", 1, unary<nn::softsign>},
    {"Sqrt", 1, unary<sqrt>},
    {"Sub", 2, binary<subtract>},
    {"Sum", kOneOrMore, binary<add>},
    {"Swish", 1, swish},
    {"Tan", 1, unary<tan>},
    {"Tanh", 1, unary<tanh>},
    {"ThresholdedRelu", 1, thresholded_relu},
    {"Where", 3, plain<select>},
    {"Xor", 2, binary<not_equal>},
    {"Identity", 1, plain<same_value>},  // The reader removes all but malformed ones, which this row then describes.
};

}  // namespace

Rows elementwise_rows() { return kElementwiseRows; }

}  // namespace tapeflow::onnx
