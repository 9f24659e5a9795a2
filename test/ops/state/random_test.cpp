// Random draws: their seeds, their distributions and their refusals.
#include "tapeflow/random.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/cumulative.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/order.hpp"
#include "tapeflow/statistics.hpp"
#include "tapeflow/transform/vmap.hpp"
#include "test/ops/table/numerics.hpp"
#include "test/ops/table/rows.hpp"
#include "test/support/threads.hpp"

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

namespace {

constexpr int kSamples = 40'000;
constexpr tf::random::DrawOptions kWide = {.dtype = tf::float64};

/// Checks the fraction of the draws that are at most `bound`, to four and a half standard errors.
void expect_fraction(const Tensor& draws, double bound, double fraction) {
  CAPTURE(bound);
  const double standard_error = std::sqrt(fraction * (1 - fraction) / kSamples);
  expect_values(tf::reduce_mean(tf::cast(draws <= bound, tf::float64)), {fraction}, 4.5 * standard_error);
}

void expect_neighbours_unrelated(const Tensor& draws) {
  const Tensor scores = (draws - tf::reduce_mean(draws)) / tf::reduce_std(draws);
  for (const int lag : {1, 2}) expect_values(tf::reduce_mean(scores * tf::roll(scores, lag, 0)), {0}, 0.025);
}

}  // namespace

// The probabilities in the next two cases are SciPy's.
TEST_CASE("gamma draws have the right distribution from small to large alpha", "[random]") {
  tf::random::set_seed(1);
  const auto draws = [](double alpha) { return tf::random::gamma({kSamples}, alpha, kWide); };
  expect_fraction(draws(1e-3), 1e-100, 0.79479);
  expect_fraction(draws(1e-3), 0.01, 0.99597);
  expect_fraction(draws(0.5), 0.1, 0.34528);
  expect_fraction(draws(1), 0.02, 0.01980);
  expect_fraction(draws(3.5), 8, 0.97488);
  expect_fraction(draws(1e9), 1e9 - 5e4, 0.05692);
  expect_fraction(tf::random::gamma({kSamples}, 1, 4, kWide), 0.25, 1 - std::exp(-1));
  expect_neighbours_unrelated(draws(0.7));
  CHECK(tf::reduce_min(tf::random::gamma({100}, 1e-3)).item<float>() == std::numeric_limits<float>::min());
}

TEST_CASE("Poisson draws have the right distribution from small to large rates", "[random]") {
  tf::random::set_seed(1);
  const auto draws = [](double rate) { return tf::random::poisson({kSamples}, rate, kWide); };
  expect_values(tf::reduce_max(draws(0)), {0}, 0);
  expect_fraction(draws(0.1), 0, 0.90484);
  expect_fraction(draws(9.9), 12, 0.80094);
  expect_fraction(draws(10), 4, 0.02925);
  expect_fraction(draws(10), 16, 0.97296);
  expect_fraction(draws(300), 280, 0.12953);
  expect_fraction(draws(1e12), 1e12 + 2e6, 0.97725);
  expect_values(tf::reduce_variance(draws(9e15)) / 9e15, {1}, 0.03);
  expect_fraction(tf::floormod(draws(9e15), 2), 0, 0.5);
  expect_neighbours_unrelated(draws(3));
  expect_neighbours_unrelated(draws(50));
}

TEST_CASE("the shape of the parameters is appended, and their dtype is the default", "[random]") {
  const Tensor draws = tf::random::gamma({4}, tf::constant({{1e8}, {1e10}}), tf::constant({1e8, 2e8, 4e8}));
  CHECK(draws.shape() == tf::Shape{4, 2, 3});
  CHECK(draws.dtype() == tf::float64);
  expect_values(draws(3), {1, 0.5, 0.25, 100, 50, 25}, 1e-3);
  const Tensor own_draws = tf::random::gamma({}, 2, tf::ones({2}));
  CHECK(own_draws(0).item<float>() != own_draws(1).item<float>());
  CHECK(tf::random::gamma({0}, 2.0).dtype() == tf::float32);
  expect_close(tf::random::poisson({3}, ints({0, 0}), {.dtype = tf::int64}), tf::zeros({3, 2}, tf::int64));
}

TEST_CASE("gamma and Poisson draws are the same traced, under vmap and on any number of threads", "[random]") {
  const auto both = [](const Tensor& p) {
    return tf::random::gamma({3000}, p, 2) + tf::random::poisson({3000}, p, kWide);
  };
  const Tensor parameters = tf::constant({0.5, 30.0, 30.0});
  const auto seeded = [&](const auto& code) {
    tf::random::set_seed(3);
    return code(parameters);
  };
  const Tensor want = [&] {
    const Threads<1> one;
    return seeded(both);
  }();
  const Threads<3> three;
  expect_close(seeded(both), want, 0);
  expect_close(seeded(tf::function(both)), want, 0);

  const auto gamma = [](const Tensor& p) { return tf::random::gamma({50}, p); };
  const auto poisson = [](const Tensor& p) { return tf::random::poisson({50}, p); };
  const auto shared = [](const Tensor& /*p*/) { return tf::random::gamma({50}, 2); };
  for (const auto& draw : std::vector<std::function<Tensor(const Tensor&)>>{gamma, poisson, shared}) {
    const auto looped = [&](const Tensor& p) { return tf::stack({draw(p(0)), draw(p(1)), draw(p(2))}); };
    const Tensor mapped = seeded(tf::vmap(draw));
    expect_close(mapped, seeded(looped), 0);
    CHECK(tf::reduce_any(mapped(1) != mapped(2)).item<bool>());
  }
}

TEST_CASE("gamma and Poisson draws refuse bad parameters, and counts that would not fit", "[random]") {
  const auto gamma =
      tf::function([](const Tensor& alpha, const Tensor& beta) { return tf::random::gamma({2}, alpha, beta); });
  for (const double bad : {-1.0, kNan, kInfinity}) {
    expect_error([&] { return gamma(tf::constant(bad), tf::constant(1.0)); }, {"gamma", "alpha"});
    expect_error([&] { return gamma(tf::constant(1.0), tf::constant(bad)); }, {"gamma", "beta"});
    expect_error([&] { return tf::random::poisson({2}, tf::constant({1.0, bad})); }, {"poisson", "finite rate"});
  }
  expect_error([] { return tf::random::gamma({2}, 0); }, {"alpha", "0"});
  expect_error([] { return tf::random::gamma({2}, 1, 0); }, {"beta", "0"});
  expect_error([] { return tf::random::gamma({2}, 1, {.dtype = tf::int32}); }, {"int32"});
  expect_error([] { return tf::random::poisson({2}, 2e7); }, {"float32", "20000000", "int64"});
  expect_error([] { return tf::random::poisson({2}, 3e9, {.dtype = tf::int32}); }, {"int32", "int64"});
  expect_error([] { return tf::random::poisson({2}, 1e16, {.dtype = tf::int64}); }, {"1e+16"});
}

TEST_CASE("a Poisson draw has no derivative by its rate, and hinders no other", "[random]") {
  const Tensor rate = tf::constant(3.0);
  const auto count = [](const Tensor& r) { return r + tf::random::poisson({}, r); };
  expect_error([&] { return tf::grad(count)(rate); }, {"poisson", "stop_gradient"});
  expect_error([&] { return tf::grad(tf::function(count))(rate); }, {"poisson"});
  expect_error([&] { return tf::jvp(count, rate, rate); }, {"poisson"});

  const auto scaled = [&](const Tensor& x) { return x * tf::random::poisson({}, tf::stop_gradient(x)); };
  tf::random::set_seed(2);
  const Tensor drawn = tf::random::poisson({}, rate);
  tf::random::set_seed(2);
  expect_close(tf::grad(scaled)(rate), drawn);
}

TEST_CASE("the slope of a gamma draw by alpha is that of its quantile", "[random]") {
  // The slopes are from quadrature in mpmath.
  const Tensor alpha = tf::constant({0.001, 0.001, 0.5, 3.0, 200.0, 1e5, 1e5, 1e9});
  const Tensor draws = tf::constant({1e-200, 0.5, 0.1, 9.0, 180.0, 102000.0, 104000.0, 1e9});
  const Tensor want = tf::constant({4.599414466669988e-195, 461.99216718924004, 0.5097655670826973, 1.7397554120638796,
                                    0.9490349251117779, 1.0099356753081834, 1.0197402414641417, 1.0000000001666667});
  expect_values(tf::execute_op("RandomGammaGrad", {alpha, draws})[0] / want, std::vector(8, 1.0), 1e-13);

  // The mean of a draw is alpha / beta, so the slopes average 1 / beta.
  tf::random::set_seed(4);
  const auto mean = [](const Tensor& a) { return tf::reduce_mean(tf::random::gamma({kSamples}, a, 2), 0); };
  const Tensor alphas = tf::constant({0.3F, 5.0F, 1e9F});
  expect_values(tf::grad(mean)(alphas), {0.5, 0.5, 0.5}, 0.02);
  expect_values(tf::function(tf::grad(mean))(alphas), {0.5, 0.5, 0.5}, 0.02);
  expect_values(tf::vmap(tf::grad(mean))(alphas), {0.5, 0.5, 0.5}, 0.02);
  expect_values(tf::jvp(mean, alphas, tf::ones({3})).second, {0.5, 0.5, 0.5}, 0.02);
  expect_error([&] { return tf::grad(tf::grad(mean))(alphas); }, {"gamma", "alpha", "second"});
}

TEST_CASE("a gamma draw has derivatives of every order by beta, also after one by alpha", "[random]") {
  const Tensor alpha = tf::constant(1.5);
  const Tensor beta = tf::constant(2.0);
  const auto draw = [](const Tensor& a, const Tensor& b) {
    tf::random::set_seed(6);
    return tf::random::gamma({}, a, b);
  };
  const auto of_beta = [&](const Tensor& b) { return draw(alpha, b); };
  expect_close(tf::grad(tf::grad(tf::grad(of_beta)))(beta), -6 * of_beta(beta) / 8, 1e-14);
  const auto slope = [&](const Tensor& b) { return tf::grad([&](const Tensor& a) { return draw(a, b); })(alpha); };
  expect_close(tf::grad(slope)(beta), -slope(beta) / 2, 1e-14);
}

TEST_CASE("the logarithms of gamma draws that underflow keep their derivatives", "[random]") {
  // The mean of the logarithm is digamma(alpha) - log(beta). About half of these draws underflow.
  tf::random::set_seed(5);
  const auto mean_log = [](const Tensor& a, const Tensor& b) {
    return tf::reduce_mean(tf::log(tf::random::gamma({kSamples}, a, b)));
  };
  for (const Tensor& alpha : {tf::constant(0.01F), tf::constant(0.001F), tf::constant(0.001)}) {
    const auto [by_alpha, by_beta] = tf::grad(mean_log)(alpha, tf::ones_like(alpha) / 2);
    expect_values(by_alpha * alpha * alpha, {1}, 0.02);
    expect_values(by_beta, {-2}, 1e-5);
  }
}

TEST_CASE("the manual's ways around derivatives that a traced function asks for needlessly", "[random]") {
  const auto doubled = tf::function([](const Tensor& x, const Tensor& rate) { return tf::Tensors{2 * x, 2 * rate}; });
  const auto with_count = [&](const Tensor& x) {
    const tf::Tensors results = doubled(x, tf::constant(3.0));
    return results[0] + tf::random::poisson({}, tf::stop_gradient(results[1]));
  };
  expect_values(tf::grad(with_count)(tf::constant(1.0)), {2});

  const auto standard = tf::function([](const Tensor& alpha) { return tf::random::gamma({}, alpha); });
  const auto slope = [&](const Tensor& beta) {
    tf::random::set_seed(6);
    return tf::grad([&](const Tensor& alpha) { return standard(alpha) / beta; })(tf::constant(1.5));
  };
  expect_close(tf::grad(slope)(tf::constant(2.0)), -slope(tf::constant(2.0)) / 2, 1e-14);
}
