// Dropout as a function.
#include "tapeflow/nn/dropout.hpp"
#include "tapeflow/nn/losses.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/reduction.hpp"
#include "test/ops/table/numerics.hpp"
#include "test/ops/table/rows.hpp"

using tf::Tensor;

TEST_CASE("dropout's gradient drops the same elements", "[nn]") {
  const Tensor x = tf::ones({1000});
  tf::GradientTape tape;
  tape.watch(x);
  const Tensor y = tf::nn::dropout(x, 0.75);
  expect_close(tape.gradient(y, x), y, 0);
  expect_values(tf::reduce_max(y), {4});
  expect_values(tf::reduce_min(y), {0});
}

TEST_CASE("dropout refuses to drop everything", "[nn]") {
  expect_error([] { return tf::nn::dropout(tf::ones({2}), 1); }, {"Dropout", "[0, 1)"});
}

TEST_CASE("second derivatives through dropout in a graph need no known extents", "[nn]") {
  const auto loss = [](const Tensor& t) {
    return tf::nn::huber(tf::sin(t), tf::nn::dropout(tf::random::shuffle(t), 0.5));
  };
  expect_second_derivative_needs_no_extents(loss, values({2, 3}));
}
