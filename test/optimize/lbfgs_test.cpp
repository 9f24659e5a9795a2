// L-BFGS and its line search.
#include "tapeflow/train/lbfgs.hpp"

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"
#include "test/support/expect.hpp"

using tf::train::lbfgs_minimize;
using tf::train::LbfgsStop;

namespace {

tf::Tensor rosenbrock(const tf::Tensor& x) {
  const tf::Tensor front = x(tf::Slice{0, -1});
  return tf::reduce_sum(100 * tf::square(x(tf::Slice{1, x.size()}) - tf::square(front)) + tf::square(1 - front));
}

}  // namespace

TEST_CASE("L-BFGS solves Rosenbrock's function with steps that meet the strong Wolfe conditions", "[lbfgs]") {
  const tf::Variable x(tf::constant({-1.2, 1.0}));
  struct Visit {
    tf::Tensor position;
    double loss;
    tf::Tensor gradient;
  };
  std::vector<Visit> visits;
  const auto visit = [&](int64_t /*iteration*/, double /*loss*/) {
    tf::GradientTape tape;
    const tf::Tensor loss = rosenbrock(x);
    visits.push_back({x, loss.item<double>(), tape.gradient(loss, x)});
  };
  visit(0, 0);
  const auto result = lbfgs_minimize([&] { return rosenbrock(x); }, {x}, {.on_iteration = visit});
  CHECK(result.stop == LbfgsStop::converged);
  CHECK(to_string(result.stop) == "converged");
  CHECK(result.evaluations < 60);
  CHECK(result.iterations + 1 == std::ssize(visits));
  CHECK(result.loss == visits.back().loss);
  expect_values(x, {1, 1}, 1e-8);
  for (size_t i = 1; i < visits.size(); ++i) {
    const tf::Tensor step = visits[i].position - visits[i - 1].position;
    const auto slope = [&](const Visit& at) { return tf::reduce_sum(at.gradient * step).item<double>(); };
    CHECK(visits[i].loss <= visits[i - 1].loss + 1e-4 * slope(visits[i - 1]));
    CHECK(std::abs(slope(visits[i])) <= 0.9 * std::abs(slope(visits[i - 1])));
  }
}

TEST_CASE("L-BFGS takes mixed dtypes, and sparse and unconnected gradients", "[lbfgs]") {
  const tf::Variable wide(tf::zeros({20}, tf::float64));
  const tf::Variable table(tf::zeros({3}));
  const tf::Variable unused(tf::ones({2}));
  const auto loss = [&] {
    const tf::Tensor picked = tf::gather(table, tf::constant({2, 0, 2}));
    return rosenbrock(wide) + tf::cast(tf::reduce_sum(tf::square(picked - tf::constant({1.F, 5.F, 2.F}))), tf::float64);
  };
  CHECK(lbfgs_minimize(loss, {wide, table, unused}).stop != LbfgsStop::max_iterations);
  expect_values(wide, std::vector<double>(20, 1), 1e-2);
  expect_values(table, {5, 0, 1.5}, 1e-3);
  expect_values(unused, {1, 1}, 0);
}

TEST_CASE("L-BFGS backs away from NaN, and copes with any scale", "[lbfgs]") {
  const double scale = GENERATE(1e-6, 1.0, 1e6);
  const tf::Variable x(3 * scale);
  lbfgs_minimize([&] { return x / scale - tf::log(x / scale); }, {x}, {.gradient_tolerance = 0});
  expect_values(x / scale, {1}, 1e-6);
}

TEST_CASE("L-BFGS converges alike in any units of the loss and of the variables", "[lbfgs]") {
  const double weight = GENERATE(1e-200, 1e-24, 1e200);
  const double unit = GENERATE(1e-12, 1.0, 1e20);
  const double floor = GENERATE(0, 1);
  const tf::Variable x(unit * tf::constant({-1.2, 1.0}));
  const auto result = lbfgs_minimize([&] { return weight * (floor + rosenbrock(x / unit)); }, {x});
  CHECK(result.stop == LbfgsStop::converged);
  CHECK(result.iterations < 60);
  expect_values(x / unit, {1, 1}, 1e-6);
}

TEST_CASE("L-BFGS says converged at a minimum, and nowhere else", "[lbfgs]") {
  const auto stop_of = [](const std::function<tf::Tensor(const tf::Tensor&)>& loss, const tf::Tensor& start,
                          const std::vector<double>& minimum) {
    const tf::Variable x(start);
    const LbfgsStop stop = lbfgs_minimize([&] { return loss(x); }, {x}).stop;
    if (stop == LbfgsStop::converged) expect_values(x, minimum, start.dtype() == tf::float32 ? 1e-3 : 1e-7);
    return stop;
  };
  const auto at_zero = [](const tf::Tensor& x) { return tf::square(x * x); };
  CHECK(stop_of(at_zero, tf::constant(1.3), {0}) == LbfgsStop::converged);
  const auto mixed = [](const tf::Tensor& x) { return tf::square(x(0) - 1) + tf::square(1e-12 * x(1) - 1); };
  CHECK(stop_of(mixed, tf::constant({0.3, 0.0}), {1, 1e12}) == LbfgsStop::converged);
  const auto catenary = [](const tf::Tensor& x) { return tf::cosh(x - 0.3); };
  CHECK(stop_of(catenary, tf::constant(50.0), {0.3}) == LbfgsStop::converged);
  CHECK(stop_of(catenary, tf::constant(0.3 + 1e-12), {0.3}) == LbfgsStop::converged);
  CHECK(stop_of(catenary, tf::constant(5.F), {0.3}) == LbfgsStop::converged);
  const auto poisson = [](const tf::Tensor& p) {  // The first gradient is 1e22 times those near the minimum.
    const tf::Tensor x = tf::linspace(0.0, 50.0, 101);
    const tf::Tensor log_rate = p(0) + p(1) * x;
    return tf::reduce_sum(tf::exp(log_rate) - tf::exp(1 + 0.05 * x) * log_rate);
  };
  CHECK(stop_of(poisson, tf::constant({1.0, 1.0}), {1, 0.05}) == LbfgsStop::converged);
  const auto penalty = [](const tf::Tensor& x) { return 1e9 * tf::square(x(0) - x(1)) + tf::square(x(1) - 2); };
  CHECK(stop_of(penalty, tf::constant({0.0, 1.0}), {2, 2}) == LbfgsStop::converged);
  CHECK(stop_of(penalty, tf::constant({0.F, 1.F}), {2, 2}) == LbfgsStop::no_progress);
  CHECK(stop_of([](const tf::Tensor& x) { return tf::exp(-x); }, tf::constant(0.0), {}) == LbfgsStop::max_iterations);
}

TEST_CASE("L-BFGS leaves a plateau, or says that it is on one", "[lbfgs]") {
  const tf::DType dtype = GENERATE(tf::float64, tf::float32);
  const tf::Tensor t = tf::constant({1, 2, 3, 5, 7, 10}, dtype);
  const auto rise = [&](const tf::Tensor& p) { return p(0) * (1 - tf::exp(-p(1) * t)); };
  const auto fit = [&](const tf::Variable& p, const tf::Tensor& y) {
    return lbfgs_minimize([&] { return 1 + tf::reduce_sum(tf::square(rise(p) - y)); }, {p});
  };
  for (const double rate : {25.0, 1000.0}) {
    const tf::Variable p(tf::constant({100.0, rate}, dtype));
    fit(p, rise(tf::constant({200.0, 0.5}, dtype)));
    expect_values(p, {200, 0.5}, 1e-3);
  }

  const auto peak = [&](const tf::Tensor& p) { return tf::exp(-tf::square((t - p(0)) / p(1))); };
  const tf::Variable outside(tf::constant({-20, 2}, dtype));
  const tf::Tensor samples = peak(tf::constant({4, 3}, dtype));
  lbfgs_minimize([&] { return tf::reduce_sum(tf::square(peak(outside) - samples)); }, {outside});
  expect_values(tf::abs(outside), {4, 3}, 1e-3);

  // These data fall, so no rate is large enough.
  const tf::Variable p(tf::constant({100, 25}, dtype));
  const auto result = fit(p, 200 - t);
  CHECK(to_string(result.stop) == "plateau");
  expect_values(p(0), {200 - 28.0 / 6}, 1e-4);
}

TEST_CASE("L-BFGS does not take a shallow minimum, or an idle variable, for a plateau", "[lbfgs]") {
  const tf::Variable x(tf::constant({3.0, 3.0, 3.0, 3.0}));
  const auto loss = [&] { return 1 + tf::square(x(0) - 2) + 1e-4 * tf::square(x(1) - 1) + tf::square(x(2)); };
  CHECK(lbfgs_minimize(loss, {x}).stop == LbfgsStop::converged);
  expect_values(x, {2, 1, 0, 3}, 1e-5);

  const auto only_nearby = [&] {
    if (x(0) < 1.95) throw tf::Error("out of range");
    return loss();
  };
  CHECK(lbfgs_minimize(only_nearby, {x}).stop == LbfgsStop::converged);
  expect_values(x, {2, 1, 0, 3}, 1e-5);
}

TEST_CASE("L-BFGS heeds either tolerance, and reports the gradient's norm", "[lbfgs]") {
  const auto run = [](const tf::train::LbfgsOptions& options) {
    const tf::Variable x(tf::constant({-1.2, 1.0}));
    return lbfgs_minimize([&] { return rosenbrock(x); }, {x}, options);
  };
  CHECK(std::abs(run({.max_iterations = 0}).gradient_norm - std::hypot(215.6, 88)) < 1e-10);
  CHECK(run({.gradient_tolerance = 216}).iterations == 0);
  CHECK(run({.gradient_tolerance = 1e-3}).gradient_norm < 1.5e-3);
  CHECK(run({.tolerance = 1e-3}).iterations < run({}).iterations);
  expect_error([&] { run({.tolerance = 1}); }, {"tolerance"});
}

TEST_CASE("L-BFGS leaves the variables at the last accepted point", "[lbfgs]") {
  const tf::Variable x(tf::constant({-1.2, 1.0}));
  const auto limited = lbfgs_minimize([&] { return rosenbrock(x); }, {x}, {.max_iterations = 3});
  CHECK(limited.stop == LbfgsStop::max_iterations);
  CHECK(limited.iterations == 3);
  expect_values(rosenbrock(x), {limited.loss}, 0);

  int calls = 0;
  const auto failing = [&] {
    ++calls;
    if (calls == 2) throw tf::Error("out of data");
    return rosenbrock(x);
  };
  expect_error([&] { lbfgs_minimize(failing, {x}); }, {"out of data"});
  expect_values(rosenbrock(x), {limited.loss}, 0);

  const tf::Tensor before = x;
  // This has the value of Rosenbrock's function, but the opposite gradient.
  const auto uphill = [&] { return tf::stop_gradient(2 * rosenbrock(x)) - rosenbrock(x); };
  CHECK(lbfgs_minimize(uphill, {x}).stop == LbfgsStop::no_progress);
  expect_close(x, before, 1e-12);
}

TEST_CASE("L-BFGS refuses bad input", "[lbfgs]") {
  const tf::Variable x(tf::ones({2}), {.name = "weights"});
  const auto loss = [&] { return tf::reduce_sum(x * x); };
  expect_error([&] { lbfgs_minimize([&] { return x * x; }, {x}); }, {"one number", "[2]"});
  expect_error([&] { lbfgs_minimize([&] { return loss() / 0; }, {x}); }, {"not finite"});
  expect_error([&] { lbfgs_minimize([] { return tf::constant(1.0); }, {x}); }, {"weights"});
  expect_error([&] { lbfgs_minimize(loss, {x, x}); }, {"twice"});
  expect_error([&] { lbfgs_minimize(loss, {x, tf::Variable(1)}); }, {"not floating"});
  expect_error([&] { lbfgs_minimize(loss, {x}, {.history = 0}); }, {"history"});
  expect_values(x, {1, 1}, 0);
}
