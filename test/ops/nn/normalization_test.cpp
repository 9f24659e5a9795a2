// Layer, group, RMS and batch normalisation.
#include "tapeflow/nn/normalization.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/nn/bias_add.hpp"
#include "tapeflow/statistics.hpp"
#include "tapeflow/transform/vmap.hpp"
#include "test/ops/table/numerics.hpp"
#include "test/ops/table/rows.hpp"

using tf::Tensor;

TEST_CASE("fused normalisations equal their formulas", "[nn]") {
  const Tensor x = values({2, 4, 3});
  const Tensor scale = values({3});
  const Tensor offset = values({3});
  const Tensor old = values({3}, 1, 2);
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

TEST_CASE("normalising huge values does not give zeros", "[nn]") {
  const Tensor x = values({2, 5}, -2, 2, tf::float32);
  const Tensor gain = values({5}, 1, 2, tf::float32);
  const auto normalize = [&](const Tensor& t) { return tf::nn::layer_norm(t, gain, gain, {.epsilon = 0}); };
  const auto slope = tf::grad(normalize);
  for (const double factor : {1e25, 1e-25}) {
    const auto scaled = [&](const Tensor& t) { return normalize(t * factor); };
    expect_close(scaled(x), normalize(x));
    expect_close(tf::grad(scaled)(x), slope(x), 1e-4);
    expect_close(tf::jvp(scaled, x, x * x).second, tf::jvp(normalize, x, x * x).second, 1e-4);
  }
  CHECK(tf::reduce_all(tf::is_nan(tf::nn::fused_batch_norm(x * 1e25, gain, gain).y)).item<bool>());
}

TEST_CASE("batch normalisation of a huge batch of empty sequences ends at once", "[nn]") {
  const Tensor x = tf::zeros({int64_t{1} << 44, 2, 0});
  const Tensor ones = tf::ones({2});
  const tf::Attrs attrs = {{"data_format", "NCHW"}, {"is_training", false}};
  CHECK(tf::execute_op("BatchNorm", {x, ones, ones, ones, ones}, attrs)[0].shape() == x.shape());
}

TEST_CASE("second derivatives of normalisations in a graph need no known extents", "[nn]") {
  const Tensor channels = values({3}, 1, 2);
  const UnaryFunction functions[] = {
      [&](const Tensor& t) { return tf::nn::layer_norm(tf::nn::bias_add(t, channels), channels, channels); },
      [&](const Tensor& t) {
        const auto step = tf::nn::fused_batch_norm(t, channels, channels);
        return step.y * step.variance;
      },
  };
  for (size_t i = 0; i < std::size(functions); ++i) {
    CAPTURE(i);
    expect_second_derivative_needs_no_extents(functions[i], values({2, 3}));
  }
}

TEST_CASE("group_norm and rms_norm equal their formulas, to second order and under vmap", "[nn]") {
  const Tensor x = values({2, 3, 4});
  const Tensor scale = values({4});
  const Tensor offset = values({4});
  using Function = std::function<Tensor(const Tensor&)>;
  const auto check = [&](const Function& function, const Function& formula) {
    const auto hessian = [&](const Function& f) {
      return tf::hessian([&](const Tensor& t) { return tf::reduce_sum(tf::sin(f(t))); });
    };
    expect_close(function(x), formula(x), 1e-12);
    expect_close(hessian(function)(x), hessian(formula)(x), 1e-10);
    expect_close(hessian(function)(0 * x), hessian(formula)(0 * x), 1e-10);
    expect_close(tf::vmap(function)(tf::stack({x, x * x}))(1), formula(x * x), 1e-12);
  };

  check([&](const Tensor& t) { return tf::nn::group_norm(t, 2, scale, offset); },
        [&](const Tensor& t) {
          const Tensor groups = tf::reshape(t, {2, 3, 2, 2});
          const Tensor centred = groups - tf::reduce_mean(groups, {1, 3}, {.keepdims = true});
          const Tensor variances = tf::reduce_mean(centred * centred, {1, 3}, {.keepdims = true});
          return tf::reshape(centred / tf::sqrt(variances + 1e-3), {2, 3, 4}) * scale + offset;
        });
  check([&](const Tensor& t) { return tf::nn::rms_norm(t, scale, {.epsilon = 0.1}); },
        [&](const Tensor& t) { return t / tf::sqrt(tf::reduce_mean(t * t, -1, {.keepdims = true}) + 0.1) * scale; });
}

TEST_CASE("group_norm and rms_norm at the edges: far from zero, overflowing, empty and misused", "[nn]") {
  const Tensor ones = tf::ones({2});
  const auto normalize = [&](const Tensor& x) { return tf::nn::group_norm(x, 1, ones, 0 * ones, {.epsilon = 0}); };
  expect_values(normalize(tf::constant({1e6F, 1e6F + 2}, {1, 2})), {-1, 1});

  const Tensor huge = tf::constant({1e30F, -1e30F}, {1, 2});
  expect_values(tf::is_nan(normalize(huge)), {1, 1});
  expect_values(tf::is_nan(tf::nn::rms_norm(huge, ones)), {1, 1});

  for (const tf::Shape& empty : {tf::Shape{0, 3, 2}, tf::Shape{3, 0, 2}}) {
    const auto loss = [&](const Tensor& scale) {
      return tf::reduce_sum(tf::nn::group_norm(tf::zeros(empty), 2, scale, scale));
    };
    expect_values(tf::grad(loss)(ones), {0, 0});
  }

  expect_error([&] { tf::nn::group_norm(huge, 3, ones, ones); }, {"group_norm", "multiple of 3", "is 2"});
  expect_error([&] { tf::nn::group_norm(ones, 1, ones, ones); }, {"group_norm", "[batch, ..., channels]"});
  expect_error([&] { tf::nn::rms_norm(huge, tf::ones({1})); }, {"rms_norm", "the scale", "[1]"});
  expect_error([&] { tf::nn::rms_norm(huge, ones, {.epsilon = -1}); }, {"rms_norm", "epsilon"});
}
