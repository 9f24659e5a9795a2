// Mean and Accuracy.
#include "tapeflow/train/metrics.hpp"

#include <cmath>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/train/fit.hpp"
#include "test/support/expect.hpp"

TEST_CASE("a mean weighs its values") {
  const tf::train::Mean mean;
  CHECK(std::isnan(mean.result()));
  mean.add(tf::constant({1.0F, 2.0F, 3.0F}));
  CHECK(mean.result() == 2);
  mean.add(10, 5);
  CHECK(mean.result() == 7);
  mean.reset();
  mean.add(tf::constant({1, 5}), tf::constant({0.75, 0.25}));
  expect_error([&] { mean.add(tf::ones({2}), tf::ones({2, 1})); }, {"[2]", "[2, 1]"});
  CHECK(mean.result() == 2);
}

TEST_CASE("accuracy takes scores or classes, and refuses what would broadcast") {
  const tf::train::Accuracy accuracy;
  const tf::Tensor labels = tf::constant({1, 0, 1}, tf::uint8);
  accuracy.add(labels, tf::constant({{0.1, 0.9}, {0.2, 0.8}, {0.3, 0.7}}));
  CHECK(accuracy.result() == 2.0 / 3);
  accuracy.add(labels, tf::constant({-1.0, 1.0, 1.0}) > 0);
  CHECK(accuracy.result() == 0.5);
  expect_error([&] { accuracy.add(labels, tf::ones({3, 1})); }, {"one score"});
  expect_error([&] { accuracy.add(labels, tf::ones({3, 1}, tf::int32)); }, {"[3]", "[3, 1]"});
  expect_error([&] { accuracy.add(labels, tf::ones({3})); }, {"float32[3]"});
  expect_error([&] { accuracy.add(tf::ones({3}), tf::ones({3, 2})); }, {"integer labels"});
}

TEST_CASE("an accuracy leaves out the examples with an ignored label") {
  const tf::train::Accuracy accuracy({.ignore_label = -100});
  const tf::Tensor scores = tf::constant({{0.1F, 0.9F}, {NAN, NAN}, {0.3F, 0.7F}});
  accuracy.add(tf::constant({-100, -100, -100}), scores);
  CHECK(std::isnan(accuracy.result()));
  const auto add = [&](const tf::Tensor& labels, const tf::Tensor& predictions) { accuracy.add(labels, predictions); };
  tf::function(add, {.input_shapes = {{-1}, {-1, 2}}})(tf::constant({1, -100, 0}), scores);
  expect_values(accuracy.state(), {1, 2});
}

TEST_CASE("an accuracy throws for a label that has no score, unless it is ignored") {
  const tf::Tensor scores = tf::one_hot(tf::constant({0, 1, 1}), 2);
  const tf::Tensor padded = tf::constant({0, -100, -100});
  const tf::train::Accuracy accuracy;
  const auto add = [&](const tf::Tensor& labels, const tf::Tensor& predictions) { accuracy.add(labels, predictions); };
  expect_error([&] { add(padded, scores); }, {"[0, 2)", "2 of them", "ignore_label"});
  expect_error([&] { add(tf::constant({0, 1, 2}), scores); }, {"1 of them"});
  expect_error([&] { tf::function(add, {.input_shapes = {{-1}, {-1, -1}}})(padded, scores); }, {"[0, 2)"});
  expect_values(accuracy.state(), {0, 0});

  expect_error([&] { tf::train::accuracy().function(padded, scores); }, {"ignore_label"});
  expect_error([&] { tf::train::accuracy({.ignore_label = -1}).function(padded, scores); }, {"2 of them"});
  expect_error([&] { tf::train::cross_entropy()(padded, scores); }, {"-100", "ignore_label"});
}

TEST_CASE("a traced function and a Session add to a metric on every run") {
  const tf::train::Mean mean;
  const auto add = tf::function([&](const tf::Tensor& x) { mean.add(x); });
  for (const float value : {1.0F, 2.0F}) add(tf::fill({2}, value));
  const tf::Graph graph;
  const auto building = graph.as_default();
  const tf::Tensor x = tf::placeholder(tf::float32, {-1});
  const float nine = 9;
  expect_values(tf::Session(graph).run(mean.add(x), {{x, tf::Tensor::borrow(&nine, {1})}}), {15, 5});
  expect_values(tf::Session(graph).run(mean.reset()), {0, 0});
}
