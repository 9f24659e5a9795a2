// The typed functions for reductions, sorting, random draws, losses and fused layers.
#include <functional>
#include <limits>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/cumulative.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/nn/attention.hpp"
#include "tapeflow/nn/bias_add.hpp"
#include "tapeflow/nn/dropout.hpp"
#include "tapeflow/nn/losses.hpp"
#include "tapeflow/nn/normalization.hpp"
#include "tapeflow/nn/softmax.hpp"
#include "tapeflow/order.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/statistics.hpp"
#include "test/ops/table/rows.hpp"
#include "test/support/expect.hpp"

namespace {

using tf::Tensor;
using Function = std::function<Tensor(const Tensor&)>;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Function slope_of(const Function& function) {
  return [=](const Tensor& x) {
    tf::GradientTape tape;
    tape.watch(x);
    return tape.gradient(function(x), x);
  };
}

}  // namespace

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
  expect_values(slope_of([](const Tensor& t) { return tf::reduce_logsumexp(t); })(tf::constant({9.0, 9.0})),
                {0.5, 0.5});

  const Tensor far = tf::constant({{10'001.0F, 10'005.0F}, {3.0F, 3.0F}});
  const auto [mean, variance] = tf::nn::moments(far, 1);
  expect_close(mean, tf::constant({10'003.0F, 3.0F}));
  expect_close(variance, tf::constant({4.0F, 0.0F}));
  expect_values(slope_of([](const Tensor& t) { return tf::reduce_std(t, 1); })(far), {-0.5, 0.5, 0, 0});
  // Shifting every value changes no derivative of a variance, which it would if the mean were held constant.
  expect_values(slope_of(slope_of([](const Tensor& t) { return tf::reduce_variance(t); }))(far), {0, 0, 0, 0});
  expect_error([] { return tf::reduce_variance(ints({1, 2})); }, {"reduce_variance", "int32"});
}

TEST_CASE("norms, whose gradient at zero is zero", "[reduce]") {
  const Tensor x = tf::constant({{3.0, -4.0}, {0.0, 0.0}});
  const auto [ord, length] =
      GENERATE(std::pair{1.0, 7.0}, std::pair{2.0, 5.0}, std::pair{3.0, std::cbrt(91.0)}, std::pair{kInfinity, 4.0});
  const Function norms = [ord = ord](const Tensor& t) { return tf::norm(t, {.ord = ord, .axis = 1}); };
  expect_values(norms(x), {length, 0});
  expect_values(slope_of(norms)(tf::zeros({1, 2})), {0, 0});
  expect_values(tf::reduce_sum(slope_of(norms)(x) * x), {length});  // True of any function that scales with x.
  expect_values(norms(tf::zeros({1, 0})), {0});
  expect_error([&] { return tf::norm(x, {.ord = 0.5}); }, {"norm", "0.5"});
}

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
  expect_error([] { return tf::nn::dropout(tf::ones({2}), 1); }, {"Dropout", "[0, 1)"});
}

TEST_CASE("dropout's gradient drops the same elements", "[nn]") {
  const Tensor x = tf::ones({1000});
  tf::GradientTape tape;
  tape.watch(x);
  const Tensor y = tf::nn::dropout(x, 0.75);
  expect_close(tape.gradient(y, x), y, 0);
  expect_values(tf::reduce_max(y), {4});
  expect_values(tf::reduce_min(y), {0});
}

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
  const Function loss = [](const Tensor& z) {
    return tf::nn::softmax_cross_entropy_with_logits(tf::constant({0.0, 1.0, 0.0}), z);
  };
  const Function last_slope = [&](const Tensor& z) { return slope_of(loss)(z) * tf::constant({0.0, 0.0, 1.0}); };
  const Tensor logits = tf::constant({-kInfinity, 0.0, 0.0});
  expect_values(loss(logits), {std::log(2.0)});
  expect_values(slope_of(loss)(logits), {0, -0.5, 0.5});
  expect_values(slope_of(last_slope)(logits), {0, -0.25, 0.25});
}

TEST_CASE("losses give their formulas and refuse to broadcast", "[nn]") {
  const Tensor labels = tf::constant({1.0, 0.0}), predictions = tf::constant({1.5, -4.0});
  const Function huber = [&](const Tensor& t) { return tf::nn::huber(labels, t, {.delta = 2}); };
  expect_values(tf::nn::mean_squared_error(labels, predictions), {8.125});
  expect_values(tf::nn::mean_absolute_error(labels, predictions), {2.25});
  expect_values(huber(predictions), {3.0625});
  expect_values(slope_of(huber)(predictions), {0.25, -1});
  expect_values(slope_of(slope_of(huber))(predictions), {0.5, 0});
  expect_values(tf::nn::l2_loss(predictions), {9.125});

  const Function sigmoid = [&](const Tensor& z) { return tf::nn::sigmoid_cross_entropy_with_logits(labels, z); };
  expect_values(sigmoid(tf::constant({-1000.0, -1000.0})), {1000, 0});
  expect_values(slope_of(sigmoid)(tf::zeros_like(labels)), {-0.5, 0.5});
  expect_values(slope_of(slope_of(sigmoid))(tf::zeros_like(labels)), {0.25, 0.25});

  const Tensor column = tf::reshape(predictions, {2, 1});
  for (const auto loss : {tf::nn::mean_squared_error, tf::nn::mean_absolute_error,
                          tf::nn::sigmoid_cross_entropy_with_logits, tf::nn::softmax_cross_entropy_with_logits}) {
    expect_error([&] { return loss(labels, column); }, {"[2]", "[2, 1]"});
  }
  expect_error([&] { return huber(column); }, {"huber", "[2]", "[2, 1]"});
  expect_error([&] { return tf::nn::bias_add(column, labels); }, {"BiasAdd", "[2]", "[2, 1]"});
}

TEST_CASE("fused normalisations equal their formulas", "[nn]") {
  const Tensor x = values({2, 4, 3}), scale = values({3}), offset = values({3}), old = values({3}, 1, 2);
  const auto normalised = [&](const tf::Axes& axes) {
    const auto [mean, variance] = tf::nn::moments(x, axes, {.keepdims = true});
    return (x - mean) / tf::sqrt(variance + 0.5) * scale + offset;
  };
  expect_close(tf::nn::layer_norm(x, scale, offset, {.epsilon = 0.5}), normalised(-1), 1e-12);

  const auto [mean, variance] = tf::nn::moments(x, {0, 1});
  expect_close(tf::nn::batch_normalization(x, mean, variance, offset, scale, {.epsilon = 0.5}), normalised({0, 1}),
               1e-12);
  const auto step = tf::nn::fused_batch_norm(
      x, scale, offset, {.mean = old, .variance = old, .epsilon = 0.5, .exponential_avg_factor = 0.25});
  expect_close(step.y, normalised({0, 1}), 1e-12);
  expect_close(step.mean, 0.75 * old + 0.25 * mean, 1e-12);
  expect_close(step.variance, 0.75 * old + 0.25 * variance * 8 / 7, 1e-12);
  expect_close(tf::nn::fused_batch_norm(x, scale, offset).mean, mean, 1e-12);

  expect_error([&] { return tf::nn::fused_batch_norm(x, scale, offset, {.is_training = false}); }, {"running mean"});
  expect_error([&] { return tf::nn::layer_norm(x, values({4}), offset); }, {"LayerNorm", "[4]", "[2, 4, 3]"});
  expect_error([&] { return tf::nn::layer_norm(x, scale, offset, {.epsilon = -1}); }, {"epsilon"});
}

TEST_CASE("attention equals its formula under every broadcast of a mask", "[nn]") {
  const Tensor query = values({2, 3, 5, 4}), key = values({2, 3, 6, 4}), value = values({2, 3, 6, 2});
  const tf::Shape shape =
      GENERATE(tf::Shape{}, tf::Shape{6}, tf::Shape{5, 1}, tf::Shape{2, 1, 1, 6}, tf::Shape{3, 5, 6});
  const Tensor visible = tf::cast(tf::cast(values(shape), tf::int32), tf::boolean);
  const Tensor scores = tf::reduce_sum(tf::expand_dims(query, -2) * tf::expand_dims(key, -3), -1) / 2;
  const Tensor odds = tf::exp(scores) * tf::cast(visible, tf::float64);
  const Tensor weights = odds / (tf::reduce_sum(odds, -1, {.keepdims = true}) + 1e-300);
  expect_close(tf::nn::scaled_dot_product_attention(query, key, value, {.mask = visible}),
               tf::reduce_sum(tf::expand_dims(weights, -1) * tf::expand_dims(value, -3), -2), 1e-12);
}

TEST_CASE("attention refuses shapes that do not fit and a scale that is not positive", "[nn]") {
  const Tensor x = values({2, 3, 4});
  const auto attend = tf::nn::scaled_dot_product_attention;
  expect_error([&] { return attend(x, values({2, 3, 5}), x, {}); }, {"Attention", "[2, 3, 5]"});
  expect_error([&] { return attend(x, x, values({1, 3, 4}), {}); }, {"[1, 3, 4]"});
  expect_error(
      [&] {
        return attend(x, x, x, {.mask = tf::ones({2, 3}, tf::boolean)});
      },
      {"mask", "[2, 3]", "[2, 3, 3]"});
  expect_error([&] { return attend(x, x, x, {.mask = tf::ones({3, 3})}); }, {"mask", "bool"});
  for (const double scale : {0.0, -1.0, kNan})
    expect_error([&] { return attend(x, x, x, {.scale = scale}); }, {"scale"});
}

TEST_CASE("second derivatives in a graph need no known extents", "[reduce][nn]") {
  const Tensor channels = values({3}, 1, 2), classes = ints({2, 0});
  const std::vector<Function> functions = {
      [](const Tensor& t) { return tf::reduce_prod(t, 1) + tf::reduce_max(t, 1) + tf::norm(t, {.axis = 1}); },
      [](const Tensor& t) { return tf::reduce_logsumexp(t, 0) * tf::reduce_std(t, 0) + tf::nn::moments(t, 0).mean; },
      [](const Tensor& t) { return tf::cumprod(tf::top_k(t, 2).values, 1) + tf::nn::l2_loss(tf::sort(t, 0)); },
      [](const Tensor& t) { return tf::nn::softmax_cross_entropy_with_logits(tf::nn::softmax(t, 0), t); },
      [&](const Tensor& t) { return tf::nn::sparse_softmax_cross_entropy_with_logits(classes, t); },
      [](const Tensor& t) { return tf::nn::huber(tf::sin(t), tf::nn::dropout(tf::random::shuffle(t), 0.5)); },
      [&](const Tensor& t) { return tf::nn::layer_norm(tf::nn::bias_add(t, channels), channels, channels); },
      [&](const Tensor& t) {
        const auto step = tf::nn::fused_batch_norm(t, channels, channels);
        return step.y * step.variance;
      },
      [](const Tensor& t) { return tf::nn::scaled_dot_product_attention(t, t, t, {.causal = true}); }};
  const Tensor x = values({2, 3});
  for (size_t i = 0; i < functions.size(); ++i) {
    CAPTURE(i);
    const Function slope = slope_of([&](const Tensor& t) { return tf::sin(functions[i](t)); });
    const Function curvature = slope_of([&](const Tensor& t) { return tf::square(slope(t)); });
    tf::random::set_seed(1);
    const Tensor expected = curvature(x);

    const tf::Graph graph;
    const auto scope = graph.as_default();
    const Tensor input = tf::placeholder(tf::float64, {-1, -1});
    tf::random::set_seed(1);
    expect_close(tf::Session(graph).run(curvature(input), {{input, x}}), expected, 1e-9);
  }
}

TEST_CASE("batch normalisation of a huge batch of empty sequences ends at once", "[nn]") {
  const Tensor x = tf::zeros({int64_t{1} << 44, 2, 0}), ones = tf::ones({2});
  const tf::Attrs attrs = {{"data_format", "NCHW"}, {"is_training", false}};
  CHECK(tf::execute_op("BatchNorm", {x, ones, ones, ones, ones}, attrs)[0].shape() == x.shape());
}
