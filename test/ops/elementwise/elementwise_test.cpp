// What the reference cases and the table leave out: typed functions, operators, singular points and third derivatives.
#include <functional>
#include <limits>

#include "tapeflow/activation.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/variable.hpp"
#include "test/support/expect.hpp"

namespace {

using Function = std::function<tf::Tensor(tf::Tensor)>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

tf::Tensor derivative(const Function& f, const tf::Tensor& x, int order = 1) {
  if (order == 0) return f(x);
  tf::GradientTape tape;
  tape.watch(x);
  return tape.gradient(derivative(f, x, order - 1), x, {.unconnected = tf::Unconnected::zero});
}

tf::Tensor gelu(tf::Tensor x) { return tf::nn::gelu(std::move(x)); }
tf::Tensor gelu_tanh(tf::Tensor x) { return tf::nn::gelu(std::move(x), {.approximate = true}); }

}  // namespace

TEST_CASE("each typed function of one tensor runs its op, and is right at third order", "[elementwise]") {
  const std::pair<const char*, tf::Tensor (*)(tf::Tensor)> functions[] = {
      {"Abs", tf::abs},
      {"Sign", tf::sign},
      {"Square", tf::square},
      {"Sqrt", tf::sqrt},
      {"Rsqrt", tf::rsqrt},
      {"Reciprocal", tf::reciprocal},
      {"Floor", tf::floor},
      {"Ceil", tf::ceil},
      {"Round", tf::round},
      {"Exp", tf::exp},
      {"Expm1", tf::expm1},
      {"Log", tf::log},
      {"Log1p", tf::log1p},
      {"Sigmoid", tf::sigmoid},
      {"Sin", tf::sin},
      {"Cos", tf::cos},
      {"Tan", tf::tan},
      {"Asin", tf::asin},
      {"Acos", tf::acos},
      {"Atan", tf::atan},
      {"Sinh", tf::sinh},
      {"Cosh", tf::cosh},
      {"Tanh", tf::tanh},
      {"Asinh", tf::asinh},
      {"Acosh", tf::acosh},
      {"Atanh", tf::atanh},
      {"Erf", tf::erf},
      {"Erfc", tf::erfc},
      {"Lgamma", tf::lgamma},
      {"Digamma", tf::digamma},
      {"Relu", tf::nn::relu},
      {"Relu6", tf::nn::relu6},
      {"Elu", tf::nn::elu},
      {"Selu", tf::nn::selu},
      {"Softplus", tf::nn::softplus},
      {"Softsign", tf::nn::softsign},
      {"Silu", tf::nn::silu},
      {"Gelu", gelu},
      {"GeluTanh", gelu_tanh},
  };
  const tf::Tensor x = tf::constant({-0.6, 0.3, 1.2, 6.7});
  for (const auto& [name, f] : functions) {
    INFO(name);
    expect_close(f(x), tf::execute_op(name, {x})[0], 0);
    const tf::Tensor third = derivative(f, x, 3);
    const tf::Tensor difference = (derivative(f, x + 1e-6, 2) - derivative(f, x - 1e-6, 2)) / 2e-6;
    const tf::Tensor in_domain = tf::is_finite(f(x));
    expect_close(tf::where(in_domain, third, 0), tf::where(in_domain, difference, 0), 1e-6);
  }
}

TEST_CASE("each typed function of two tensors runs its op", "[elementwise]") {
  const std::pair<const char*, tf::Tensor (*)(tf::Operand, tf::Operand)> functions[] = {
      {"Atan2", tf::atan2}, {"Polygamma", tf::polygamma}, {"Pow", tf::pow},
      {"SquaredDifference", tf::squared_difference}, {"DivNoNan", tf::divide_no_nan}, {"Xlogy", tf::xlogy},
      {"FloorDiv", tf::floordiv}, {"FloorMod", tf::floormod}, {"Maximum", tf::maximum}, {"Minimum", tf::minimum},
      // clang-format off
      {"Equal", tf::operator==},
      {"NotEqual", tf::operator!=},
      {"Less", tf::operator<},
      {"LessEqual", tf::operator<=},
      {"Greater", tf::operator>},
      {"GreaterEqual", tf::operator>=},
           // clang-format on
          };
  const tf::Tensor x = tf::constant({1.0F, 2.0F, 5.0F});
  for (const auto& [name, f] : functions) {
    INFO(name);
    expect_close(f(x, 2), tf::execute_op(name, {x, tf::constant(2.0F)})[0], 0);
  }
}

TEST_CASE("masks combine with operators, and one element is a condition", "[elementwise]") {
  const tf::Tensor x = tf::constant({-1.0, 0.5, 2.0, kNan, kInfinity});
  expect_values((x > 0) & (1 > x), {0, 1, 0, 0, 0});
  expect_values(tf::is_nan(x) | tf::is_inf(x), {0, 0, 0, 1, 1});
  expect_values(~(x <= 0.5), {0, 0, 1, 1, 1});
  expect_values(tf::where(x > 0, 1.5, 0), {0, 1.5, 1.5, 0, 1.5});
  expect_values(tf::clip_by_value(x, 0, 1), {0, 0.5, 1, kNan, 1});

  const tf::Variable best(2.0F);
  CHECK(static_cast<bool>(tf::constant(1.0F) < best));
  CHECK_FALSE(static_cast<bool>(best != 2));
  expect_error([&] { return static_cast<bool>(x > 0); }, {"[5]"});
}

TEST_CASE("elementwise ops refuse what has no answer", "[elementwise]") {
  const tf::Tensor ints = tf::constant({4, 0});
  expect_error([&] { return tf::floordiv(1, ints); }, {"FloorDiv", "zero"});
  expect_error([&] { return tf::reciprocal(ints); }, {"Reciprocal", "zero"});
  expect_error([&] { return tf::pow(ints, -1); }, {"Pow", "negative"});
  expect_error([&] { return ints < 0.5; }, {"Less", "cast"});
  expect_error([&] { return tf::where(ints, 1, 2); }, {"SelectV2", "int32"});
  expect_error([&] { return ints == tf::constant({1, 2, 3}); }, {"Equal", "[2]", "[3]"});
  expect_error([] { return tf::clip_by_value(tf::zeros({2}), tf::zeros({3, 1}), 1); }, {"ClipByValue", "[3, 1]"});
  expect_error([] { return tf::polygamma(1.5, 2.0); }, {"Polygamma", "1.5"});
}

TEST_CASE("powers of 0 have the derivatives of a polynomial", "[elementwise]") {
  const auto powers = [](const tf::Tensor& x) { return tf::pow(x, tf::constant({0.0, 1.0, 2.0, 3.0})); };
  const tf::Tensor zeros = tf::zeros({4}, tf::float64);
  expect_values(derivative(powers, zeros, 1), {0, 1, 0, 0});
  expect_values(derivative(powers, zeros, 2), {0, 0, 2, 0});
  expect_values(derivative(powers, zeros, 3), {0, 0, 0, 6});
  expect_values(derivative(powers, zeros, 4), {0, 0, 0, 0});
  expect_values(derivative([](const tf::Tensor& y) { return tf::pow(0, y); }, tf::constant(2.0)), {0});
}

TEST_CASE("powers near 0 have the derivatives of a polynomial", "[elementwise]") {
  const tf::Tensor tiny = tf::constant({1e-15F, -1e-20F, 1e-30F, 1e-42F});
  for (int order = 1; order <= 5; ++order) {
    CAPTURE(order);
    expect_values(derivative([](const tf::Tensor& x) { return tf::pow(x, 0); }, tiny, order), {0, 0, 0, 0}, 0);
    expect_values(derivative([](const tf::Tensor& x) { return tf::pow(x, 2); }, tiny, order + 2), {0, 0, 0, 0}, 0);
  }
  const auto slope_at = [](double base) {
    return [=](const tf::Tensor& y) {
      return derivative([&](const tf::Tensor& x) { return tf::pow(x, y); }, tf::constant(base));
    };
  };
  expect_values(derivative(slope_at(1e-200), tf::constant(0.0)), {1e200});
  const auto powers = [](const tf::Tensor& y) { return tf::pow(tf::constant({0.0, -2.0, kNan}), y); };
  expect_values(derivative(powers, tf::constant({-1.0, 0.5, 2.0})), {0, 0, kNan});
}

TEST_CASE("xlogy has its true slopes at x = 0", "[elementwise]") {
  const tf::Tensor y = tf::constant({2.0, 0.0, kNan});
  const tf::Tensor zeros = tf::zeros({3}, tf::float64);
  expect_values(derivative([&](const tf::Tensor& x) { return tf::xlogy(x, y); }, zeros), {std::log(2.0), 0, 0});
  for (const int order : {1, 2}) {
    expect_values(derivative([](const tf::Tensor& t) { return tf::xlogy(0, t); }, y, order), {0, 0, 0});
  }
}

TEST_CASE("smooth activations flatten far out, without NaN", "[elementwise]") {
  const tf::Tensor x = tf::constant({-3e38F, -200.0F, 200.0F, 3e38F});
  for (const auto f : {gelu, gelu_tanh, tf::nn::silu, tf::nn::softplus}) {
    expect_values(f(x), {0, 0, 200, 3e38});
    expect_values(derivative(f, x, 1), {0, 0, 1, 1});
    expect_values(derivative(f, x, 2), {0, 0, 0, 0});
  }
}

TEST_CASE("activations take their options", "[elementwise]") {
  const tf::Tensor x = tf::constant({-2.0, 1.0});
  expect_values(tf::nn::leaky_relu(x), {-0.4, 1});
  expect_values(tf::nn::leaky_relu(x, {.alpha = 0.5}), {-1, 1});
  expect_close(gelu(x), x / 2 * (1 + tf::erf(x / std::sqrt(2.0))), 1e-15);
  expect_close(gelu_tanh(x), x / 2 * (1 + tf::tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))), 1e-15);
}
