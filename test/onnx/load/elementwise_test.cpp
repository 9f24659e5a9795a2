// The elementwise ops of ONNX.
#include "tapeflow/tapeflow.hpp"
#include "test/onnx/load/model_file.hpp"

namespace {

tf::Tensor ramp(const tf::Shape& shape) { return tf::reshape(tf::range(shape.num_elements(), tf::float32), shape); }

tf::Tensor of_both(const std::string& op, const tf::Tensor& a, const tf::Tensor& b, const Settings& settings = {}) {
  return run_op(op, {a, b}, settings, {.num_fed = 2})[0];
}

}  // namespace

TEST_CASE("ONNX operands broadcast in whatever order their axes are stored") {
  const tf::Tensor x = ramp({2, 3, 4, 5});
  for (const tf::Shape& shape : tf::Shapes{{}, {5}, {4, 1}, {3, 1, 1}, {3, 4, 5}, {2, 1, 4, 1}, {6, 1, 1, 1, 5}}) {
    const tf::Tensor y = ramp(shape) + 1;
    expect_close(of_both("Sub", x, y), x - y);
    expect_close(run_op("Div", {x, y})[0], x / y);
  }
  expect_close(run_op("Mean", {x, ramp({5}), ramp({})})[0], (x + ramp({5})) / 3);
  expect_close(run_op("Where", {x > 30, ramp({4, 1}), ramp({5})})[0], tf::where(x > 30, ramp({4, 1}), ramp({5})));
}

TEST_CASE("ONNX's integer division and remainders") {
  const tf::Tensor a = tf::constant({7, -7, 7, -7});
  const tf::Tensor b = tf::constant({2, 2, -2, -2});
  expect_values(of_both("Div", a, b), {3, -3, -3, 3});
  expect_values(of_both("Mod", a, b), {1, 1, -1, -1});
  expect_values(of_both("Mod", a, b, {{"fmod", 1}}), {1, -1, 1, -1});
  expect_values(of_both("Mod", tf::constant({5.5, -5.5}), tf::constant({-2.0, 2.0}), {{"fmod", 1}}), {1.5, -1.5});
  expect_error([&] { of_both("Div", a, b * 0); }, {"Div", "zero"});
}

TEST_CASE("ONNX's Pow keeps the dtype of its base") {
  expect_close(of_both("Pow", tf::constant({4, 9}), tf::constant({0.5F, 0.5F})), tf::constant({2, 3}));
  expect_close(of_both("Pow", tf::constant({-2.0F}), tf::constant({3})), tf::constant({-8.0F}));
  expect_close(run_op("Pow", {tf::constant({-2.0F}), tf::constant({{2.0F}})})[0], tf::constant({4.0F}, {1, 1}));
}

TEST_CASE("ONNX's activations follow their attributes") {
  const tf::Tensor x = tf::constant({-4.0, -1.0, 0.5, 7.0});
  expect_values(run_op("LeakyRelu", {x})[0], {-0.04, -0.01, 0.5, 7});
  expect_values(run_op("Elu", {x}, {{"alpha", 2.0}})[0], {-1.9633687, -1.2642411, 0.5, 7});
  expect_values(run_op("Celu", {x}, {{"alpha", 2.0}})[0], {-1.7293294, -0.7869387, 0.5, 7});
  expect_close(run_op("Selu", {x})[0], tf::nn::selu(x));
  expect_values(run_op("HardSigmoid", {x})[0], {0, 0.3, 0.6, 1});
  expect_values(run_op("HardSwish", {x})[0], {0, -1.0 / 3, 0.5 * 3.5 / 6, 7});
  expect_values(run_op("ThresholdedRelu", {x})[0], {0, 0, 0, 7});
  expect_values(run_op("Shrink", {x}, {{"bias", 1.0}, {"lambd", 1.0}})[0], {-3, 0, 0, 6});
  expect_values(run_op("PRelu", {x, tf::constant({0.5})})[0], {-2, -0.5, 0.5, 7});
  expect_close(run_op("Gelu", {x}, {{"approximate", "tanh"}})[0], tf::nn::gelu(x, {.approximate = true}));
}

TEST_CASE("ONNX's Clip takes its bounds as its opset does") {
  const tf::Tensor x = tf::constant({-4.0F, 0.5F, 7.0F});
  expect_values(run_op("Clip", {x}, {{"min", 0.0}, {"max", 6.0}}, {.opset = 9})[0], {0, 0.5, 6});
  expect_values(run_op("Clip", {x, {}, tf::constant(1.0F)})[0], {-4, 0.5, 1});
  expect_values(run_op("Clip", {x, tf::constant(2.0F), tf::constant(1.0F)})[0], {1, 1, 1});
  expect_error([&] { run_op("Clip", {x}, {{"min", 0.0}}); }, {"Clip", "attribute 'min'"});
}

TEST_CASE("ONNX's casts to halves give float32, and those to narrow integers are refused") {
  const tf::Tensor x = tf::constant({-1.5, 2.0});
  expect_close(run_op("Cast", {x}, {{"to", 10}})[0], tf::cast(x, tf::float32));
  expect_close(run_op("CastLike", {x, tf::constant(0)})[0], tf::constant({-1, 2}));
  expect_error([&] { run_op("Cast", {x}, {{"to", 3}}); }, {"Cast", "int8"});
}
