// Softmax, the cross-entropies and the other losses.
#include "tapeflow/nn/losses.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/nn/bias_add.hpp"
#include "tapeflow/nn/softmax.hpp"
#include "tapeflow/order.hpp"
#include "tapeflow/statistics.hpp"
#include "test/ops/table/numerics.hpp"
#include "test/ops/table/rows.hpp"

using tf::Tensor;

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
  for (const auto loss : {tf::nn::mean_squared_error, tf::nn::mean_absolute_error,
                          tf::nn::sigmoid_cross_entropy_with_logits, tf::nn::softmax_cross_entropy_with_logits}) {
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
