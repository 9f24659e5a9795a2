// custom_gradient, recompute_grad and check_numerics.
#include <limits>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/autodiff/check_gradients.hpp"
#include "tapeflow/autodiff/check_numerics.hpp"
#include "tapeflow/autodiff/custom_gradient.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/graph/control_flow.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/gradients.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/measure/memory.hpp"
#include "tapeflow/nn/softmax.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/statistics.hpp"
#include "test/support/expect.hpp"

namespace {

using tf::Tensor;
using Unary = std::function<Tensor(const Tensor&)>;
using Transform = std::function<Unary(const Unary&)>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Unary slope_of(const Unary& f) { return tf::grad(f); }
Unary traced(const Unary& f) { return tf::function(f); }
Unary recomputed(const Unary& f) { return tf::recompute_grad(f); }

Unary slope_by(const tf::Source& source, const Unary& f) {
  return [=](const Tensor& x) {
    tf::GradientTape tape;
    tape.watch(source);
    return tape.gradient(f(x), source);
  };
}

/// Eagerly, with the tape inside a trace, and with a trace replayed under the tape.
std::vector<Unary> in_each_mode(const Transform& differentiate, const Unary& f) {
  return {differentiate(f), traced(differentiate(f)), differentiate(traced(f))};
}

Unary curvature_of(const Unary& f) { return slope_of(slope_of(f)); }

Unary with_straight_gradient(const Unary& f) {
  return tf::custom_gradient([f](const Tensor& x) { return std::pair(f(x), [](const Tensor& dy) { return dy; }); });
}

}  // namespace

TEST_CASE("a custom gradient replaces the recorded one, and the checker notices") {
  const Unary rounded = with_straight_gradient([](const Tensor& x) { return tf::round(x); });
  const Unary f = [&](const Tensor& x) { return rounded(x) * 3; };
  const Tensor x = tf::constant({0.2, 1.7});
  expect_values(f(x), {0, 6});
  for (const Unary& slope : in_each_mode(slope_of, f)) expect_values(slope(x), {3, 3});
  expect_values(tf::jvp(f, x, x).second, {0.6, 5.1});
  CHECK(!tf::check_gradients(f, x).ok());

  const tf::Graph graph;
  const auto scope = graph.as_default();
  const Tensor fed = tf::placeholder(tf::float64, {-1});
  expect_values(tf::Session(graph).run(tf::gradients(f(fed), {fed})[0].dense(), {{fed, x}}), {3, 3});
}

TEST_CASE("second derivatives pass through what a custom gradient captured") {
  const Unary softplus = tf::custom_gradient([](const Tensor& x) {
    const Tensor e = tf::exp(x);
    return std::pair(tf::log(1 + e), [e](const Tensor& dy) { return dy * (1 - 1 / (1 + e)); });
  });
  for (const Unary& slope : in_each_mode(slope_of, softplus)) expect_values(slope(tf::constant(100.0F)), {1});
  for (const Unary& f : {softplus, recomputed(softplus)}) {
    for (const Unary& curvature : in_each_mode(curvature_of, f)) expect_values(curvature(tf::constant(0.0)), {0.25});
  }
  const Unary gated = [&](const Tensor& x) { return x * softplus(x); };
  CHECK(tf::check_gradients(gated, tf::constant(0.3), {.order = 3}).ok());
}

TEST_CASE("a custom gradient may have several arguments and results") {
  const auto both = tf::custom_gradient([](const Tensor& a, const Tensor& b) {
    return std::pair(std::tuple(a + b, a * b), [=](const Tensor& by_sum, const Tensor& by_product) {
      return std::pair(10 * by_sum + by_product * b, 100 * by_sum + by_product * a);
    });
  });
  const Tensor x = tf::constant(3.0);
  const Unary sum = [&](const Tensor& t) { return std::get<0>(both(t, t)); };
  const Unary product = [&](const Tensor& t) { return std::get<1>(both(t, x + 1)); };
  for (const Unary& slope : in_each_mode(slope_of, sum)) expect_values(slope(x), {110});
  for (const Unary& slope : in_each_mode(slope_of, product)) expect_values(slope(x), {4});

  const Unary two_for_one = tf::custom_gradient([](const Tensor& t) {
    return std::pair(t, [](const Tensor& dy) { return tf::Tensors{dy, dy}; });
  });
  expect_error([&] { slope_of(two_for_one)(x); }, {"2 gradients for 1 arguments"});
  const Unary summed = with_straight_gradient([](const Tensor& t) { return tf::reduce_sum(t); });
  expect_error([&] { slope_of(summed)(tf::ones({2})); }, {"CustomGradient", "float32[]", "float32[2]"});
}

TEST_CASE("a custom gradient never leaves out what the function captured") {
  const tf::Variable w(2.0, {.name = "scale"});
  const Tensor c = tf::constant(5.0);
  const Tensor x = tf::constant(3.0);
  const Unary f = with_straight_gradient([&](const Tensor& t) { return t * w * c; });
  const Transform by_w = [&](const Unary& g) { return slope_by(w, [=](const Tensor& t) { return g(t) + w; }); };
  const Transform by_c = [&](const Unary& g) { return slope_by(c, g); };
  for (const Unary& slope : in_each_mode(slope_of, f)) expect_values(slope(x), {1});
  for (const Unary& slope : in_each_mode(by_w, f)) expect_error([&] { slope(x); }, {"variable scale", "argument"});
  for (const Unary& slope : in_each_mode(by_c, f)) expect_error([&] { slope(c); }, {"float64[]", "stop_gradient"});

  const Unary stopped = with_straight_gradient([&](const Tensor& t) { return t * tf::stop_gradient(w); });
  for (const Unary& slope : in_each_mode(by_w, stopped)) expect_values(slope(x), {1});
}

TEST_CASE("a recomputed function has its usual derivatives, also by what it captures") {
  const tf::Variable w(2.0);
  const Tensor x = tf::constant(3.0);
  const Unary plain = [&](const Tensor& t) { return t * t * t * w * w * x; };
  const Transform by_w = [&](const Unary& g) { return slope_by(w, g); };
  const Transform by_x = [&](const Unary& g) { return slope_by(x, g); };
  const Transform third = [&](const Unary& g) { return by_w(by_w(slope_of(g))); };
  const Transform twice_by_x = [&](const Unary& g) { return by_x(by_x([=](const Tensor&) { return g(x); })); };
  for (const Unary& f : {recomputed(plain), recomputed(recomputed(plain)), recomputed(traced(plain))}) {
    expect_values(f(x), {324});
    for (const Unary& slope : in_each_mode(slope_of, f)) expect_values(slope(x), {324});
    for (const Unary& slope : in_each_mode(by_w, f)) expect_values(slope(x), {324});
    for (const Unary& slope : in_each_mode(by_x, f)) expect_values(slope(tf::constant(1.0)), {4});
    for (const Unary& slope : in_each_mode(third, f)) expect_values(slope(x), {162});
    for (const Unary& slope : in_each_mode(twice_by_x, f)) expect_values(slope(x), {432});
  }
  const auto both = tf::recompute_grad([](const Tensor& a, const Tensor& b) { return std::pair(a * b, tf::sin(a)); });
  CHECK(tf::check_gradients(both, std::tuple(x, x + 1), {.order = 2}).ok());
}

TEST_CASE("recomputing repeats draws and reads, but not assignments") {
  const tf::Variable calls(1.0F);
  const Unary noisy = [&](const Tensor& t) {
    calls += 1;
    return t * calls * tf::random::normal({8});
  };
  const Transform slope_less_value = [](const Unary& g) -> Unary {
    return [g](const Tensor& t) {
      const auto [value, slope] = tf::value_and_grad(g)(t);
      return slope - value;
    };
  };
  for (const Unary& f : {recomputed(noisy), recomputed(recomputed(noisy))}) {
    for (const Unary& difference : in_each_mode(slope_less_value, f)) {
      calls.assign(1);
      tf::random::set_seed(1);
      expect_close(difference(tf::ones({8})), tf::zeros({8}));
      CHECK(calls.item<int>() == 2);
      CHECK(tf::random::get_state().draws == 1);
    }
  }
}

TEST_CASE("recomputing refuses a capture that has been rebound") {
  Tensor scale = tf::constant(2.0);
  const Tensor first = scale;
  tf::GradientTape tape;
  tape.watch(first);
  const Tensor y = recomputed([&](const Tensor& t) { return t * scale; })(tf::constant(3.0));
  scale = tf::constant(7.0);
  expect_error([&] { tape.gradient(y, first); }, {"recompute_grad", "capture by value"});
}

TEST_CASE("recomputing saves memory") {
  const Tensor x = tf::fill({1 << 16}, 0.5F);
  const auto eight_times = [](const Unary& f) -> Unary {
    return [f](Tensor t) {
      for (int i = 0; i < 8; ++i) t = f(t);
      return t;
    };
  };
  const auto peak_in_tensors = [&](const Unary& f) {
    const size_t before = tf::memory_stats().live_bytes;
    tf::reset_peak_memory();
    f(x);
    return (tf::memory_stats().peak_bytes - before) / (x.size() * sizeof(float));
  };
  const Unary block = eight_times([](const Tensor& t) { return tf::sin(t); });
  const Unary keeping = slope_of(eight_times(block));
  const Unary saving = slope_of(eight_times(recomputed(block)));
  expect_close(saving(x), keeping(x));
  CHECK(peak_in_tensors(keeping) >= 64);
  CHECK(peak_in_tensors(saving) <= 24);
  CHECK(peak_in_tensors(traced(keeping)) >= 64);
  CHECK(peak_in_tensors(traced(saving)) <= 24);
}

TEST_CASE("check_numerics names the first op to make a NaN or an infinity") {
  const Unary root = [](const Tensor& x) { return tf::exp(tf::sqrt(x)); };
  const Unary in_branch = [&](const Tensor& x) {
    return tf::cond(
        x < 5, [&] { return root(x); }, [&] { return x; });
  };
  const Transform checked = [](const Unary& f) -> Unary {
    return [f](const Tensor& x) {
      const auto checking = tf::check_numerics();
      return f(x);
    };
  };
  for (const Unary& f : {root, in_branch, recomputed(root)}) {
    for (const Unary& run : in_each_mode(checked, f)) {
      expect_values(run(tf::constant(0.0)), {1});
      expect_error([&] { run(tf::constant(-1.0)); }, {"Sqrt gave float64[] with NaN"});
    }
  }
  for (const Unary& run : {checked(slope_of(root)), traced(checked(slope_of(root)))}) {
    expect_error([&] { run(tf::constant(0.0)); }, {"in the gradient of Sqrt", "infinity"});
  }
  expect_values(root(tf::constant(-1.0)), {NAN});

  const tf::Graph graph;
  const auto scope = graph.as_default();
  const Tensor fed = tf::placeholder(tf::float64, {});
  const Tensor unrelated = checked(root)(tf::placeholder(tf::float64, {}));
  const Tensor y = checked(root)(fed);
  const double large = 1e9;
  expect_error([&] { tf::Session(graph).run(y, {{fed, Tensor::borrow(&large, {})}}); }, {"Exp", "infinity"});
}

TEST_CASE("check_numerics sees through pauses and reused temporaries, and lets masks pass") {
  const auto checking = tf::check_numerics();
  const auto paused = tf::stop_recording();
  expect_error([] { tf::exp(tf::fill({1000}, 1000.0)); }, {"Exp", "infinity in 1000 elements"});
  expect_error([] { tf::constant({NAN, 1.0F}) * 2; }, {"Mul", "from float32[2] with NaN in 1 element"});

  const Unary masked_loss = [](const Tensor& z) {
    return tf::nn::sparse_softmax_cross_entropy_with_logits(tf::constant({1}),
                                                            z + tf::constant({-kInfinity, 0.0, 0.0}));
  };
  expect_values(slope_of(masked_loss)(tf::zeros({1, 3}, tf::float64)), {0, -0.5, 0.5});
  expect_values(slope_of([](const Tensor& t) { return tf::norm(t); })(tf::zeros({2})), {0, 0});
  const Unary powers = [](const Tensor& t) { return tf::pow(t, tf::constant({0.0, 1.0, 2.0})); };
  expect_values(slope_of(powers)(tf::constant(0.0)), {1});
}

TEST_CASE("check_numerics of a tensor checks its values and its gradient") {
  const Unary root = [](const Tensor& x) { return tf::sqrt(tf::check_numerics(x, "the {input}")); };
  for (const Unary& slope : in_each_mode(slope_of, root)) {
    expect_values(slope(tf::constant(4.0)), {0.25});
    expect_error([&] { slope(tf::constant(kInfinity)); }, {"CheckNumerics: the {input}", "infinity"});
    expect_error([&] { slope(tf::constant(0.0)); }, {"the gradient at the {input}"});
  }
}
