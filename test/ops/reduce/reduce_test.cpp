// The typed functions for reductions, running totals and sorting.
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/cumulative.hpp"
#include "tapeflow/nn/losses.hpp"
#include "tapeflow/order.hpp"
#include "tapeflow/statistics.hpp"
#include "test/ops/table/numerics.hpp"
#include "test/ops/table/rows.hpp"

using tf::Tensor;

TEST_CASE("running totals and argmax cover wide and long tensors", "[reduce]") {
  const Tensor counts = tf::cumsum(tf::ones({3, 600}), 1);
  const Tensor wide = tf::cumsum(counts, 0, {.reverse = true});
  expect_values(tf::reduce_sum(wide, 1), {3 * 180'300, 2 * 180'300, 180'300});
  expect_values(tf::reduce_min(tf::argmin(wide)), {2});
  expect_values(tf::reduce_max(tf::cumsum(tf::fill({1'000'000}, 0.1F))), {1e5}, 1e-7);
  expect_values(tf::argmax(tf::constant({1.0, kNan, kInfinity, kNan})), {1});
  expect_error([] { return tf::argmax(tf::ones({2, 0}), 1); }, {"ArgMax", "[2, 0]"});
}

TEST_CASE("sorting is stable in both directions, along any axis, with NaN above infinity", "[reduce]") {
  const Tensor x = tf::constant({0.0, kNan, -2.0, -0.0, kInfinity, -2.0});
  expect_values(tf::argsort(x), {2, 5, 0, 3, 4, 1});
  expect_values(tf::argsort(x, 0, tf::Direction::descending), {1, 4, 0, 3, 2, 5});
  expect_values(tf::sort(tf::constant({{3, -1}, {-2, 5}, {0, 0}}), 0), {-2, -1, 0, 0, 3, 5});
  const auto [largest, places] = tf::top_k(tf::cumsum(tf::ones({100})), 2);
  expect_values(largest, {100, 99});
  expect_values(places, {99, 98});
  expect_error([&] { return tf::sort(x, 1); }, {"Sort", "1", "[6]"});
}

TEST_CASE("composite reductions are stable, and their derivatives are right", "[reduce]") {
  const Tensor x = tf::constant({{1000.0, 1000.0}, {-kInfinity, -kInfinity}, {kInfinity, 0.0}});
  expect_values(tf::reduce_logsumexp(x, 1), {1000 + std::log(2.0), -kInfinity, kInfinity}, 1e-12);
  expect_values(gradient_of([](const Tensor& t) { return tf::reduce_logsumexp(t); })(tf::constant({9.0, 9.0})),
                {0.5, 0.5});

  const Tensor far = tf::constant({{10'001.0F, 10'005.0F}, {3.0F, 3.0F}});
  const auto [mean, variance] = tf::nn::moments(far, 1);
  expect_close(mean, tf::constant({10'003.0F, 3.0F}));
  expect_close(variance, tf::constant({4.0F, 0.0F}));
  expect_values(gradient_of([](const Tensor& t) { return tf::reduce_std(t, 1); })(far), {-0.5, 0.5, 0, 0});
  // Shifting every value changes no derivative of a variance, which it would if the mean were held constant.
  expect_values(gradient_of(gradient_of([](const Tensor& t) { return tf::reduce_variance(t); }))(far), {0, 0, 0, 0});
  expect_error([] { return tf::reduce_variance(ints({1, 2})); }, {"reduce_variance", "int32"});
}

TEST_CASE("norms of each order have their values and gradients, and a gradient of zero at zero", "[reduce]") {
  const Tensor x = tf::constant({{3.0, -4.0}, {0.0, 0.0}});
  const auto [ord, length] =
      GENERATE(std::pair{1.0, 7.0}, std::pair{2.0, 5.0}, std::pair{3.0, std::cbrt(91.0)}, std::pair{kInfinity, 4.0});
  const UnaryFunction norms = [ord = ord](const Tensor& t) { return tf::norm(t, {.ord = ord, .axis = 1}); };
  expect_values(norms(x), {length, 0});
  expect_values(gradient_of(norms)(tf::zeros({1, 2})), {0, 0});
  expect_values(tf::reduce_sum(gradient_of(norms)(x) * x), {length});  // True of any function that scales with x.
  expect_values(norms(tf::zeros({1, 0})), {0});
  expect_error([&] { return tf::norm(x, {.ord = 0.5}); }, {"norm", "0.5"});
}

TEST_CASE("second derivatives of reductions in a graph need no known extents", "[reduce]") {
  const UnaryFunction functions[] = {
      [](const Tensor& t) { return tf::reduce_prod(t, 1) + tf::reduce_max(t, 1) + tf::norm(t, {.axis = 1}); },
      [](const Tensor& t) { return tf::reduce_logsumexp(t, 0) * tf::reduce_std(t, 0) + tf::nn::moments(t, 0).mean; },
      [](const Tensor& t) { return tf::cumprod(tf::top_k(t, 2).values, 1) + tf::nn::l2_loss(tf::sort(t, 0)); },
  };
  for (size_t i = 0; i < std::size(functions); ++i) {
    CAPTURE(i);
    expect_second_derivative_needs_no_extents(functions[i], values({2, 3}));
  }
}
