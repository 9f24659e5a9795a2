// Softmax, the cross-entropies and the other losses.
#include "tapeflow/nn/losses.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/autodiff/check_gradients.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/nn/bias_add.hpp"
#include "tapeflow/nn/softmax.hpp"
#include "tapeflow/order.hpp"
#include "tapeflow/statistics.hpp"
#include "tapeflow/transform/vmap.hpp"
#include "test/ops/table/numerics.hpp"
#include "test/ops/table/rows.hpp"

using tf::Tensor;
using LossPointer = Tensor (*)(const Tensor& labels, const Tensor& predictions);

TEST_CASE("softmax works along any axis, and cross-entropy over any leading axes", "[nn]") {
  const Tensor logits = values({2, 3, 4});
  const Tensor logs = logits - tf::reduce_logsumexp(logits, 1, {.keepdims = true});
  expect_close(tf::nn::log_softmax(logits, 1), logs);
  expect_close(tf::nn::softmax(logits, -2), tf::exp(logs));
  expect_error([&] { return tf::nn::softmax(logits, 3); }, {"Softmax", "3", "[2, 3, 4]"});

  const Tensor best = tf::cast(tf::argmax(logits, -1), tf::uint8);
  expect_close(tf::nn::sparse_softmax_cross_entropy_with_logits(best, logits),
               -tf::reduce_max(tf::nn::log_softmax(logits), -1));
  expect_error([&] { return tf::nn::sparse_softmax_cross_entropy_with_logits(logits, best); }, {"labels come first"});
  expect_error(
      [] {
        return tf::nn::sparse_softmax_cross_entropy_with_logits(ints({0, 9}), tf::ones({2, 3}));
      },
      {"9", "[0, 3)"});
}

TEST_CASE("a masked logit harms neither the loss nor its derivatives", "[nn]") {
  const UnaryFunction loss = [](const Tensor& z) {
    return tf::nn::softmax_cross_entropy_with_logits(tf::constant({0.0, 1.0, 0.0}), z);
  };
  const UnaryFunction last_partial = [&](const Tensor& z) {
    return gradient_of(loss)(z) * tf::constant({0.0, 0.0, 1.0});
  };
  const Tensor logits = tf::constant({-kInfinity, 0.0, 0.0});
  expect_values(loss(logits), {std::log(2.0)});
  expect_values(gradient_of(loss)(logits), {0, -0.5, 0.5});
  expect_values(gradient_of(last_partial)(logits), {0, -0.25, 0.25});
}

TEST_CASE("losses give their formulas and refuse to broadcast", "[nn]") {
  const Tensor labels = tf::constant({1.0, 0.0});
  const Tensor predictions = tf::constant({1.5, -4.0});
  const UnaryFunction huber = [&](const Tensor& t) { return tf::nn::huber(labels, t, {.delta = 2}); };
  expect_values(tf::nn::mean_squared_error(labels, predictions), {8.125});
  expect_values(tf::nn::mean_absolute_error(labels, predictions), {2.25});
  expect_values(huber(predictions), {3.0625});
  expect_values(gradient_of(huber)(predictions), {0.25, -1});
  expect_values(gradient_of(gradient_of(huber))(predictions), {0.5, 0});
  expect_values(tf::nn::l2_loss(predictions), {9.125});

  const UnaryFunction sigmoid = [&](const Tensor& z) { return tf::nn::sigmoid_cross_entropy_with_logits(labels, z); };
  expect_values(sigmoid(tf::constant({-1000.0, -1000.0})), {1000, 0});
  expect_values(gradient_of(sigmoid)(tf::zeros_like(labels)), {-0.5, 0.5});
  expect_values(gradient_of(gradient_of(sigmoid))(tf::zeros_like(labels)), {0.25, 0.25});

  const Tensor column = tf::reshape(predictions, {2, 1});
  const LossPointer losses[] = {tf::nn::mean_squared_error, tf::nn::mean_absolute_error,
                                tf::nn::sigmoid_cross_entropy_with_logits, tf::nn::softmax_cross_entropy_with_logits};
  for (const LossPointer loss : losses) {
    expect_error([&] { return loss(labels, column); }, {"[2]", "[2, 1]"});
  }
  expect_error([&] { return huber(column); }, {"huber", "[2]", "[2, 1]"});
  expect_error([&] { return tf::nn::bias_add(column, labels); }, {"BiasAdd", "[2]", "[2, 1]"});
}

TEST_CASE("second derivatives of cross-entropies in a graph need no known extents", "[nn]") {
  const Tensor classes = ints({2, 0});
  const UnaryFunction functions[] = {
      [](const Tensor& t) { return tf::nn::softmax_cross_entropy_with_logits(tf::nn::softmax(t, 0), t); },
      [&](const Tensor& t) { return tf::nn::sparse_softmax_cross_entropy_with_logits(classes, t); },
  };
  for (size_t i = 0; i < std::size(functions); ++i) {
    CAPTURE(i);
    expect_second_derivative_needs_no_extents(functions[i], values({2, 3}));
  }
}

TEST_CASE("an ignored label and smoothing give PyTorch's figures, whatever the ignored logits are", "[nn]") {
  const double bad = GENERATE(0.0, kNan, kInfinity, -kInfinity);
  const Tensor labels = ints({2, -100, 0});
  const Tensor logits = tf::constant({{1.0, 2.0, -1.0}, {bad, bad, bad}, {0.5, -3.0, 2.0}});
  using Loss = std::function<Tensor(const Tensor&, const Tensor&)>;
  const Loss eager = [](const Tensor& y, const Tensor& z) {
    return tf::nn::sparse_softmax_cross_entropy_with_logits(y, z, {.ignore_label = -100, .label_smoothing = 0.1});
  };
  const Loss for_any_size = tf::function(eager, {.input_shapes = {{-1}, {-1, -1}}});
  for (const Loss& mode : {eager, Loss(tf::function(eager)), for_any_size, Loss(tf::vmap(eager))}) {
    const UnaryFunction loss = [&](const Tensor& z) { return mode(labels, z); };
    expect_values(loss(logits), {3.1823455501, 0, 1.7735736003}, 1e-9);
    expect_values(gradient_of(loss)(logits),
                  {0.2261631270, 0.6720511794, -0.8982143064, 0, 0, 0, -0.7519072448, -0.0278547402, 0.7797619849},
                  1e-9);
    const UnaryFunction squared_gradient = [&](const Tensor& z) { return tf::square(gradient_of(loss)(z)); };
    expect_values(loss(logits)(1), {0}, 0);
    expect_values(gradient_of(loss)(logits)(1), {0, 0, 0}, 0);
    expect_values(gradient_of(squared_gradient)(logits)(1), {0, 0, 0}, 0);
    expect_values(tf::jvp(loss, logits, logits).second(1), {0}, 0);
    CHECK(tf::check_gradients(loss, values({3, 3}), {.order = 2}).ok());
    expect_error([&] { mode(ints({2, -1, 0}), logits); }, {"is -1", "[0, 3)"});
    expect_error([&] { mode(labels, values({1, 3})); });
  }
  CHECK(eager(tf::zeros({0}, tf::int32), values({0, 3})).shape() == tf::Shape{0});
}

TEST_CASE("the ignored label may be a class, or beyond the labels' dtype", "[nn]") {
  const auto loss = [](const Tensor& labels, int64_t ignored) {
    return tf::nn::sparse_softmax_cross_entropy_with_logits(labels, tf::zeros({2, 2}), {.ignore_label = ignored});
  };
  expect_values(loss(ints({0, 1}), 0), {0, std::log(2)});
  expect_values(loss(tf::constant({1, 255}, tf::uint8), 255), {std::log(2), 0});
  expect_values(loss(tf::constant({0, 1}, tf::int32), int64_t{1} << 32), {std::log(2), std::log(2)});
  expect_error([&] { loss(tf::zeros({2}), 0); }, {"float32[2]", "integer labels"});
}

TEST_CASE("smoothing moves dense labels towards equal ones, and bad options are refused", "[nn]") {
  const auto dense = [](const Tensor& y, const Tensor& z) {
    return tf::nn::softmax_cross_entropy_with_logits(y, z, {.label_smoothing = 0.1});
  };
  const Tensor labels = tf::constant({0.5, 0.0, 1.5});
  const Tensor logits = tf::constant({1.0, 2.0, -1.0});
  expect_values(dense(labels, logits), {5.2964565452}, 1e-9);
  expect_values(tf::function(dense, {.input_shapes = {{-1}, {-1}}})(labels, logits), {5.2964565452}, 1e-9);
  expect_close(
      tf::nn::sigmoid_cross_entropy_with_logits(tf::constant({0.0, 1.0, 0.5}), logits, {.label_smoothing = 0.2}),
      tf::nn::sigmoid_cross_entropy_with_logits(tf::constant({0.1, 0.9, 0.5}), logits), 1e-12);

  for (const auto loss : {tf::nn::softmax_cross_entropy_with_logits, tf::nn::sigmoid_cross_entropy_with_logits}) {
    expect_error([&] { loss(labels, logits, {.ignore_label = -100}); }, {"ignore_label", "sparse"});
    expect_error([&] { loss(labels, logits, {.label_smoothing = 1.5}); }, {"label_smoothing", "1.5"});
  }
  expect_error([&] { tf::nn::sparse_softmax_cross_entropy_with_logits(integer(0), logits, {.label_smoothing = kNan}); },
               {"label_smoothing"});
}

TEST_CASE("a cross-entropy can be passed by name, like a function", "[nn]") {
  using tf::nn::softmax_cross_entropy_with_logits;
  const Tensor labels = tf::constant({1.0, 0.0}, {1, 2});
  const Tensor logits = tf::zeros({1, 2}, tf::float64);
  const bool is_regression = false;
  const std::function<Tensor(const Tensor&, const Tensor&)> losses[] = {
      softmax_cross_entropy_with_logits, &softmax_cross_entropy_with_logits,
      is_regression ? tf::nn::mean_squared_error : softmax_cross_entropy_with_logits,
      tf::function(softmax_cross_entropy_with_logits), tf::vmap(softmax_cross_entropy_with_logits)};
  for (const auto& loss : losses) expect_values(loss(labels, logits), {std::log(2)});
  expect_values(std::get<1>(tf::grad(softmax_cross_entropy_with_logits)(labels, logits)), {-0.5, 0.5});
}
