// Random draws: their seeds, their distributions and their refusals.
#include "tapeflow/random.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/cumulative.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/order.hpp"
#include "tapeflow/statistics.hpp"
#include "test/ops/table/numerics.hpp"
#include "test/ops/table/rows.hpp"

using tf::Tensor;

TEST_CASE("draws follow the seed and their options", "[random]") {
  tf::random::set_seed(5);
  const Tensor first = tf::random::uniform({500}, {.minval = 2, .maxval = 3});
  CHECK(tf::random::uniform({500}, {.minval = 2, .maxval = 3}).to_vector<float>() != first.to_vector<float>());
  tf::random::set_seed(5);
  expect_close(tf::random::uniform({500}, {.minval = 2, .maxval = 3}), first, 0);
  expect_values(tf::reduce_mean(first), {2.5}, 0.03);

  const tf::random::NormalOptions options = {.mean = 1, .stddev = 0.5, .dtype = tf::float64};
  const Tensor normal = tf::random::normal({10'000}, options);
  CHECK(normal.dtype() == tf::float64);
  expect_values(tf::reduce_mean(normal), {1}, 0.03);
  expect_values(tf::reduce_std(normal), {0.5}, 0.02);
  expect_values(tf::reduce_std(tf::random::truncated_normal({10'000}, options)), {0.44}, 0.02);

  const Tensor dice = tf::random::integers({200}, 1, 7);
  expect_values(tf::reduce_min(dice), {1});
  expect_values(tf::reduce_max(dice), {6});
  expect_values(tf::random::categorical(tf::constant({{0.0, -kInfinity}, {-kInfinity, 0.0}}), 2), {0, 0, 1, 1});
  expect_values(tf::sort(tf::random::permutation(5, tf::int64)), {0, 1, 2, 3, 4});

  const Tensor rows = tf::cumsum(tf::ones({50, 2}));
  const Tensor shuffled = tf::random::shuffle(rows);
  CHECK(shuffled.to_vector<float>() != rows.to_vector<float>());
  expect_close(tf::sort(shuffled, 0), rows);
  expect_values(tf::reduce_max(tf::reduce_variance(shuffled, 1)), {0});
}

TEST_CASE("draws refuse what they cannot give", "[random]") {
  expect_error([] { return tf::random::uniform({2}, {.minval = 1, .maxval = 1 + 1e-12}); }, {"float32"});
  expect_error([] { return tf::random::uniform({2}, {.dtype = tf::int32}); }, {"int32"});
  expect_error([] { return tf::random::normal({2}, {.stddev = -1}); }, {"-1"});
  expect_error([] { return tf::random::normal({-2}); }, {"[-2]"});
  expect_error([] { return tf::random::integers({2}, 3, 3); }, {"[3, 3)"});
  expect_error([] { return tf::random::integers({2}, 0, int64_t{1} << 40); }, {"int64"});
  expect_error([] { return tf::random::categorical(tf::constant({{0.0}, {-kInfinity}}), 1); }, {"row 1"});
  expect_error([] { return tf::random::shuffle(tf::constant(1)); }, {"shuffle", "scalar"});
}

TEST_CASE("an array of keys gives what each key gives alone", "[random]") {
  const Tensor keys = tf::constant({{7, 3}, {7, 4}, {-1, 3}}, tf::int64);
  // The larger size is enough for several threads. Neither fills a whole number of Philox blocks.
  for (const int size : {5, 20'001}) {
    CAPTURE(size);
    const Tensor x = values({3, 2, size}, -2, 2, tf::float32);
    const auto check = [&](const std::string& op, const tf::Attrs& attrs, bool takes_shape) {
      INFO(op);
      const Tensor together = tf::execute_op(op, {takes_shape ? ints({size}) : x, keys}, attrs)[0];
      for (int i = 0; i < 3; ++i) {
        expect_close(together(i), tf::execute_op(op, {takes_shape ? ints({size}) : x(i), keys(i)}, attrs)[0], 0);
      }
    };
    for (const char* op : {"DrawUniform", "DrawNormal", "DrawPermutation"}) check(op, {}, /*takes_shape=*/true);
    check("DrawIntegers", {{"minval", 0}, {"maxval", 100}}, /*takes_shape=*/true);
    check("DrawCategorical", {{"num_samples", 3}}, /*takes_shape=*/false);
    check("Dropout", {{"rate", 0.5}}, /*takes_shape=*/false);
  }
}

TEST_CASE("keys must be pairs, with a part of the input for each", "[random]") {
  const Tensor keys = tf::zeros({3, 2}, tf::int64);
  expect_error([] { return tf::execute_op("DrawUniform", {ints({2}), tf::zeros({2, 3}, tf::int64)}); }, {"[2, 3]"});
  expect_error([&] { return tf::execute_op("Dropout", {values({2, 3}), keys}, {{"rate", 0.5}}); }, {"[3, 2]"});
  expect_error([&] { return tf::execute_op("DrawCategorical", {values({3}), keys}); }, {"[3, 2]"});
}
