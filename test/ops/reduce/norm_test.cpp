// Norms and statistics where the plain formula overflows, underflows or leaves a rounding residue.
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/check_numerics.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/nn/normalization.hpp"
#include "tapeflow/statistics.hpp"
#include "tapeflow/train/clip.hpp"
#include "test/ops/table/numerics.hpp"
#include "test/ops/table/rows.hpp"

namespace {

using tf::Tensor;

// Checks that function(c * x) = c * function(x) at extreme c, and so that the gradient there is the one at x.
void expect_scales_with_its_argument(const UnaryFunction& function, const tf::Shape& shape) {
  for (const auto& [dtype, factor] : kExtremeScales) {
    CAPTURE(factor);
    const Tensor x = values(shape, -2, 2, dtype);
    const auto unscaled = [&, factor = factor](const Tensor& t) { return function(t) / factor; };
    expect_eager_and_traced(unscaled, x * factor, function(x));
    expect_eager_and_traced(tf::grad(function), x * factor, tf::grad(function)(x));
  }
}

}  // namespace

TEST_CASE("norms equal their formula over every set of axes", "[reduce]") {
  const double ord = GENERATE(1.5, 2.0, 3.0);
  for (const tf::Shape& shape : {tf::Shape{3, 5, 2, 7}, tf::Shape{3, 331, 1, 101}}) {
    const Tensor x = values(shape);
    for (const std::vector<int>& axes :
         {std::vector<int>{}, {0}, {1}, {2}, {3}, {0, 2}, {1, 3}, {0, 1}, {0, 1, 2, 3}}) {
      CAPTURE(ord, axes);
      expect_close(tf::norm(x, {.ord = ord, .axis = axes}),
                   tf::pow(tf::reduce_sum(tf::pow(tf::abs(x), ord), axes), 1 / ord), 1e-13);
    }
  }
  const Tensor narrow = values({1001, 3});
  expect_close(tf::norm(narrow, {.axis = 0}), tf::sqrt(tf::reduce_sum(tf::square(narrow), 0)), 1e-13);
}

TEST_CASE("norms and their gradients neither overflow nor underflow", "[reduce][clip]") {
  for (const double ord : {1.0, 1.5, 2.0, 3.0, 20.0, kInfinity}) {
    for (const std::vector<int>& axes : {std::vector<int>{1}, {0, 2}, {0, 1, 2}}) {
      CAPTURE(ord, axes);
      expect_scales_with_its_argument([&](const Tensor& x) { return tf::norm(x, {.ord = ord, .axis = axes}); },
                                      {2, 3, 4});
    }
  }
  expect_scales_with_its_argument([](const Tensor& x) { return tf::reduce_std(x, 0); }, {5, 3});
  expect_scales_with_its_argument([](const Tensor& x) { return tf::global_norm({x(0), x(1) * 2}); }, {2, 3});

  const Tensor rows = tf::constant({{3e30F, 4e30F}, {3.0F, 4.0F}, {3e-30F, 4e-30F}});
  expect_values(tf::norm(rows, {.axis = 1}) / rows(tf::all, 1), {1.25, 1.25, 1.25});
  expect_values(tf::reduce_std(tf::constant({3e38F, 1e38F, 3e38F, 1e38F})), {1e38});
  expect_values(tf::norm(tf::constant({{1.0, kInfinity}, {kNan, kInfinity}}), {.axis = 1}), {kInfinity, kNan});
}

TEST_CASE("the gradient of a norm is right or NaN at the edges", "[reduce]") {
  const auto length = [](const Tensor& x) { return tf::norm(x); };
  const auto squared = [](const Tensor& x) { return tf::square(tf::norm(x)); };
  expect_values(tf::grad(squared)(tf::constant({3e-24F, 4e-24F})) * 1e24, {6, 8});
  expect_values(tf::grad(length)(tf::constant({3e38F, 3e38F})), {kNan, kNan});
  expect_values(tf::hessian(length)(tf::constant({2.0, 0.0})), {0, 0, 0, 0.5});
  expect_values(tf::grad([](const Tensor& x) { return tf::norm(x, {.ord = 1e9}); })(tf::ones({2})), {0.5, 0.5});
  for (const double ord : {1.5, 2.0, 3.0}) {
    expect_values(tf::hessian([=](const Tensor& x) { return tf::norm(x, {.ord = ord}); })(tf::zeros({2})),
                  {0, 0, 0, 0});
  }
  const auto squared_global = [](const Tensor& x) { return tf::square(tf::global_norm({x, x})); };
  expect_eager_and_traced(tf::grad(squared_global), tf::zeros({2}), tf::zeros({2}));
}

TEST_CASE("a second derivative that would be wrong at a norm of zero is NaN", "[reduce]") {
  const UnaryFunction losses[] = {[](const Tensor& x) { return tf::square(tf::norm(x - 1)); },
                                  [](const Tensor& x) { return tf::exp(-tf::square(tf::norm(x - 1, {.ord = 3}))); },
                                  [](const Tensor& x) { return tf::square(tf::global_norm({x - 1})); },
                                  [](const Tensor& x) { return tf::square(tf::reduce_std(x)); }};
  const Tensor x = tf::ones({2});
  const Tensor direction = tf::constant({1.0F, 2.0F});
  for (const UnaryFunction& loss : losses) {
    const UnaryFunction slope = [&](const Tensor& t) { return tf::jvp(loss, t, direction).second; };
    expect_eager_and_traced(tf::grad(loss), x, tf::zeros({2}));
    expect_eager_and_traced(slope, x, tf::zeros({}));
    expect_eager_and_traced(tf::hessian(loss), x, tf::zeros({2, 2}) * kNan);
    expect_eager_and_traced(tf::grad(slope), x, x * kNan);
    expect_values(tf::jvp(slope, x, direction).second, {kNan});
    expect_values(tf::jvp(tf::grad(loss), x, direction).second, {kNan, kNan});
  }
}

TEST_CASE("a norm of zero that does not affect a second derivative leaves it finite", "[reduce]") {
  const auto lengths = [](const Tensor& x) { return tf::norm(x, {.axis = -1}); };
  const Tensor padded = tf::constant({{3.0, 4.0}, {0.0, 0.0}});
  const Tensor direction = tf::constant({{1.0, 2.0}, {3.0, 5.0}});
  const Tensor is_real = tf::constant({true, false});
  const Tensor weights = tf::cast(is_real, tf::float64);
  const auto squares = [](const Tensor& x) { return tf::reduce_sum(tf::square(x), -1); };
  const auto differences = [](const Tensor& x) { return x - tf::expand_dims(x, 1); };
  // Each loss is paired with an equal one that takes no norm of zero.
  const std::pair<UnaryFunction, UnaryFunction> cases[] = {
      {[&](const Tensor& x) { return weights * lengths(x); }, [&](const Tensor& x) { return lengths(x(0)); }},
      {[&](const Tensor& x) { return tf::square(lengths(x)(0)); }, [&](const Tensor& x) { return squares(x(0)); }},
      {[&](const Tensor& x) { return tf::where(is_real, tf::square(lengths(x)), 0); },
       [&](const Tensor& x) { return squares(x(0)); }},
      {[&](const Tensor& x) { return tf::square(lengths(x * tf::expand_dims(weights, 1))); },
       [&](const Tensor& x) { return squares(x(0)); }},
      {[&](const Tensor& x) { return tf::exp(-tf::square(lengths(differences(x))) / 25); },
       [&](const Tensor& x) { return tf::exp(-squares(differences(x)) / 25); }},
      {[&](const Tensor& x) { return tf::square(x(1) / tf::maximum(lengths(x(1)), 0.5)); },
       [&](const Tensor& x) { return tf::square(2 * x(1)); }},
      {[&](const Tensor& x) { return tf::square(tf::clip_by_norm(x(1), 1)); },
       [&](const Tensor& x) { return tf::square(x(1)); }}};
  int number = 0;
  for (const auto& [loss, plain] : cases) {
    INFO("case " << number);
    ++number;
    const Tensor want = tf::hvp(plain, padded, direction);
    expect_eager_and_traced([&, &loss = loss](const Tensor& x) { return tf::hvp(loss, x, direction); }, padded, want);
    expect_close(tf::jvp(tf::grad(loss), padded, direction).second, want);
  }
  // A gradient penalty differentiates the norm only once.
  const auto penalty = [&](const Tensor& w) {
    const Tensor slopes = tf::grad([&](const Tensor& x) { return tf::square(x * w); })(padded);
    return tf::square(lengths(slopes) - 1);
  };
  expect_eager_and_traced(tf::grad(penalty), tf::constant(1.0), tf::constant(360.0));
}

TEST_CASE("logsumexp takes rows of minus infinity, at every order", "[reduce]") {
  const Tensor transitions = tf::constant({{0.0, 0.0}, {-kInfinity, -kInfinity}});
  const auto rows = [&](const Tensor& x) { return tf::reduce_logsumexp(x + transitions, 1); };
  const auto total = [&](const Tensor& x) { return tf::reduce_logsumexp(rows(x)); };
  const Tensor x = tf::constant({1.0, 1.0});
  const auto checking = tf::check_numerics();
  expect_eager_and_traced(rows, x, tf::constant({1 + std::log(2.0), -kInfinity}));
  expect_eager_and_traced(tf::grad(rows), x, tf::constant({0.5, 0.5}));
  expect_eager_and_traced(tf::hessian(total), x, tf::constant({{0.25, -0.25}, {-0.25, 0.25}}));
}

TEST_CASE("a constant column has an exact mean and a variance of exactly zero", "[reduce][nn]") {
  const tf::DType dtype = GENERATE(tf::float32, tf::float64);
  const Tensor levels = tf::cast(tf::constant({0.1, -1000000.7, 1e-20 / 3, 3e38}), dtype);
  for (const int count : {3, 7, 49, 1000, 100'003}) {
    CAPTURE(dtype, count);
    const Tensor columns = tf::broadcast_to(levels, {count, 4});
    const Tensor rows = tf::transpose(columns);
    const Tensor zeros = tf::zeros_like(levels);
    const Tensor ones = tf::ones_like(levels);
    expect_close(tf::reduce_mean(columns, 0) - levels, zeros, 0);
    expect_close(tf::reduce_mean(tf::stack({rows, rows, rows}), {0, 2}) - levels, zeros, 0);
    for (int row = 0; row < 4; ++row) expect_close(tf::reduce_mean(rows(row)), levels(row), 0);
    expect_close(tf::reduce_std(rows, 1), zeros, 0);
    expect_close(tf::nn::moments(columns, 0).variance, zeros, 0);
    expect_values(tf::reduce_max(tf::abs(tf::nn::fused_batch_norm(columns, ones, zeros).y)), {0}, 0);
    const Tensor gain = tf::ones({count}, dtype);
    expect_values(tf::reduce_max(tf::abs(tf::nn::layer_norm(rows, gain, gain * 0))), {0}, 0);
  }
}

TEST_CASE("a mean does not overflow on the way", "[reduce]") {
  const int64_t nanoseconds = 1'700'000'000'000'000'000;
  CHECK(tf::reduce_mean(tf::range(int64_t{11}) + nanoseconds).item<int64_t>() == nanoseconds + 5);
  expect_values(tf::reduce_mean(tf::constant({1.5e308, 1.7e308})), {1.6e308});
  expect_values(tf::reduce_mean(tf::constant({{1.0, kInfinity}, {kNan, 1.0}}), 1), {kInfinity, kNan});
}

TEST_CASE("a variance and its root do not overflow on the way", "[reduce]") {
  const auto deviation = [](const Tensor& x) { return tf::reduce_std(x); };
  const Tensor signs = tf::constant({1.0F, -1.0F, -1.0F});
  expect_eager_and_traced(deviation, signs * 3e38, deviation(signs) * 3e38);
  expect_eager_and_traced(tf::grad(deviation), signs * 3e38, tf::grad(deviation)(signs));
  expect_values(deviation(tf::cast(signs, tf::float64) * 1.5e308), {std::sqrt(2.0) * 1e308});

  const auto variance = [](const Tensor& x) { return tf::reduce_variance(x, 0); };
  const Tensor spike = tf::expand_dims(tf::one_hot(tf::constant(0), 8), 1);
  expect_values(variance(spike * tf::constant({8.0F, 3e19F, 3e30F})), {7, 9e38 * 7 / 64, kInfinity});
  expect_eager_and_traced(tf::grad(variance), spike * 3e19, tf::grad(variance)(spike) * 3e19);
  expect_values(variance(tf::cast(spike, tf::float64) * 3.2e154), {1.12e308});
  expect_values(variance(tf::zeros({0, 2})), {kNan, kNan});
  expect_values(tf::hessian(variance)(tf::ones({2})), {0.5, -0.5, -0.5, 0.5});
}
