// `odeint`, against solutions in closed form and against SciPy's on stiff problems.
#include <numbers>

#include "tapeflow/tapeflow.hpp"
#include "test/acceptance/sample.hpp"
#include "test/support/eager_and_traced.hpp"

using tf::constant;
using tf::Tensor;
using tf::solvers::odeint;
using tf::solvers::OdeMethod;
using tf::solvers::OdeOptions;

namespace {

Tensor pendulum(const Tensor& /*t*/, const Tensor& y) { return tf::stack({y(1), -tf::sin(y(0))}); }
Tensor decay(const Tensor& /*t*/, const Tensor& y) { return -y; }
Tensor blow_up(const Tensor& /*t*/, const Tensor& y) { return y * y; }

OdeMethod each_method() { return GENERATE(OdeMethod::dormand_prince, OdeMethod::rosenbrock); }

/// exp(-rate t^2) at the times 0, 1 and 2.
Tensor bell(const Tensor& rate, const OdeOptions& options = {}) {
  const auto slope = [&](const Tensor& t, const Tensor& y) { return -2 * rate * t * y; };
  return odeint(slope, tf::ones_like(rate), constant({0, 1, 2}), options);
}

Tensor robertson(const Tensor& rates, double end) {
  const auto slope = [&](const Tensor& /*t*/, const Tensor& y) {
    const Tensor slow = rates(0) * y(0) - rates(1) * y(1) * y(2);
    const Tensor fast = rates(2) * y(1) * y(1);
    return tf::stack({-slow, slow - fast, fast});
  };
  return odeint(slope, constant({1, 0, 0}, rates.dtype()), constant({0.0, end}), {.method = OdeMethod::rosenbrock})(1);
}

void expect_ratios_of_one(const Tensor& got, const Tensor& want, double tolerance) {
  expect_close(tf::cast(got, tf::float64) / want, tf::ones_like(want), tolerance);
}

}  // namespace

TEST_CASE("The error follows rtol, between the steps too", "[odeint]") {
  const OdeMethod method = each_method();
  const double rtol = GENERATE(1e-4, 1e-8, 1e-12);
  const Tensor times = tf::linspace(0.0, 5.0, 301);
  const auto slope = [](const Tensor& t, const Tensor& y) { return y * y * tf::cos(t); };
  const Tensor y = odeint(slope, constant(0.5), times, {.rtol = rtol, .method = method});
  expect_ratios_of_one(y, 1 / (2 - tf::sin(times)), 30 * rtol);
}

TEST_CASE("Both methods have order 5", "[odeint]") {
  const OdeMethod method = each_method();
  const auto error_with = [&](double step) {
    const auto slope = [](const Tensor& t, const Tensor& y) {
      return y * tf::cos(t) + tf::square(y) - tf::exp(2 * tf::sin(t));
    };
    const Tensor y = odeint(slope, constant(1.0), constant({0, 1}), {.rtol = 0.5, .method = method, .max_step = step});
    return std::abs(y(1).item<double>() - std::exp(std::sin(1)));
  };
  CHECK(std::log2(error_with(0.02) / error_with(0.01)) > 4.6);
}

TEST_CASE("By default the result depends on no units, nor on the first time", "[odeint]") {
  const OdeOptions options{.method = each_method()};
  const Tensor times = constant({0.0, 1.0, 1.0, 10.0});
  for (const double unit : {1e-30, 1e30}) {
    expect_ratios_of_one(odeint(decay, constant(unit), times, options), unit * tf::exp(-times), 1e-7);
    const auto slope = [&](const Tensor& /*t*/, const Tensor& y) { return -y / unit; };
    expect_ratios_of_one(odeint(slope, constant(1.0), times * unit, options), tf::exp(-times), 1e-7);
  }
  expect_ratios_of_one(odeint(decay, constant(1.0), 1e12 - times, options), tf::exp(times), 1e-7);
  expect_ratios_of_one(odeint(decay, constant(1.F), 1e12 + times, options), tf::exp(-times), 2e-3);
}

TEST_CASE("An element that decays and grows again stays accurate, and one that is noise costs no steps", "[odeint]") {
  const OdeOptions options{.method = each_method(), .max_steps = 5000};
  const auto dip = [](const Tensor& t, const Tensor& y) { return (t - 10) * y; };  // It reaches 2e-22.
  expect_values(odeint(dip, constant(1.0), constant({0, 20}), options)(1), {1}, 1e-6);

  const auto relaxation = [](const Tensor& /*t*/, const Tensor& y) { return 1 - tf::exp(y); };
  expect_values(odeint(relaxation, constant(1.0), constant({0, 200}), options)(1), {0}, 1e-14);
  const auto heat = [](const Tensor& /*t*/, const Tensor& u) { return tf::roll(u, 1, 0) + tf::roll(u, -1, 0) - 2 * u; };
  const Tensor wave = tf::sin(std::numbers::pi / 4 * tf::range(8, tf::float64));  // Two of its elements are nodes.
  expect_close(odeint(heat, wave, constant({0, 5}), options)(1), wave * std::exp(5 * (std::numbers::sqrt2 - 2)), 1e-8);
}

TEST_CASE("An atol for each element protects the small ones", "[odeint]") {
  const auto slope = [](const Tensor& /*t*/, const Tensor& y) { return y * constant({0.0, -20.0}); };
  const Tensor start = constant({1e10, 1e-10});
  const Tensor y = odeint(slope, start, constant({0, 1}), {.atol = constant({1.0, 1e-30})});
  expect_ratios_of_one(y(1), start * constant({1.0, std::exp(-20)}), 1e-6);
}

TEST_CASE("A state of any shape, and a single time, are allowed", "[odeint]") {
  const OdeOptions options{.method = each_method()};
  const Tensor start = constant({{1.F, 2.F, 3.F}, {4.F, 5.F, 6.F}});
  expect_close(odeint(decay, start, constant({0.F, 1.F}), options), tf::stack({start, start * std::exp(-1.F)}), 1e-4);
  expect_close(odeint(decay, start, constant({3.F}), options), tf::stack({start}), 0);
  CHECK(odeint(decay, tf::zeros({0}), constant({0, 1}), options).shape() == tf::Shape{2, 0});
}

TEST_CASE("Inputs that are switched on later are followed from rest", "[odeint]") {
  const OdeOptions options{.method = each_method()};
  const auto end_of = [&](const auto& slope, const Tensor& times) {
    return odeint(slope, constant(0.0), times, options)(-1);
  };
  const auto step = [](const Tensor& t, const Tensor& y) { return tf::where(t > 1, 1 - y, 0); };
  expect_values(end_of(step, constant({0, 2})), {1 - std::exp(-1)}, 1e-8);
  const auto ramp = [](const Tensor& t, const Tensor& /*y*/) { return 6 * tf::pow(tf::maximum(t - 1, 0), 5); };
  expect_values(end_of(ramp, constant({0, 2})), {1}, 1e-8);
  const auto pulse = [](const Tensor& t, const Tensor& /*y*/) {
    return tf::cast((t > 5.31) & (t < 5.36), tf::float64);
  };
  expect_values(end_of(pulse, tf::linspace(0.0, 10.0, 101)), {0.05}, 1e-6);
  expect_values(odeint(pulse, constant(0.0), constant({0, 10}), {.max_step = 0.04})(1), {0.05}, 1e-6);

  const auto leaking = [&](const Tensor& t, const Tensor& y) { return pulse(t, y) - 1e-9 * y; };
  expect_values(odeint(leaking, constant(1.0), tf::linspace(0.0, 10.0, 101), options)(-1), {1.05}, 1e-5);

  const auto ends_at_the_last_time = [](const Tensor& t, const Tensor& /*y*/) { return tf::sqrt(0.7 - t); };
  expect_values(end_of(ends_at_the_last_time, constant({0.1, 0.7})), {std::pow(0.6, 1.5) / 1.5}, 1e-7);
}

TEST_CASE("A failure is an error that gives the time reached", "[odeint]") {
  const OdeMethod method = each_method();
  const auto solve = [&](const Tensor& start) {
    return odeint(blow_up, start, constant({0, 2, 3}), {.method = method});
  };
  expect_error([&] { solve(constant(0.8)); }, {"odeint: ", "blows up", "t = 1.25000"});
  expect_error([&] { tf::vmap(solve)(constant({0.1, 0.8})); }, {"blows up", "t = 1.25000"});
  expect_error([&] { tf::function(tf::grad(solve))(constant(0.8)); }, {"blows up"});
  expect_error(
      [&] {
        odeint(blow_up, constant(1.0), constant({0, 2}), {.rtol = 0.1, .method = method});
      },
      {"blows up"});

  const auto undefined = [](const Tensor& /*t*/, const Tensor& y) { return tf::log(y); };
  expect_error([&] { odeint(undefined, constant(-1.0), constant({5, 6}), {.method = method}); }, {"NaN", "t = 5"});
}

TEST_CASE("The explicit method gives up on a stiff problem, and names the other", "[odeint]") {
  const auto slope = [](const Tensor& t, const Tensor& y) { return -1e6 * (y - tf::sin(t)) + tf::cos(t); };
  const Tensor times = tf::linspace(0.0, 10.0, 50);
  expect_error([&] { odeint(slope, constant(0.0), times, {.max_steps = 500}); }, {"t = 0.001", "500", "rosenbrock"});
  const Tensor y = odeint(slope, constant(0.0), times, {.method = OdeMethod::rosenbrock, .max_steps = 500});
  expect_close(y, tf::sin(times), 1e-7);
}

// The figures are from Radau in SciPy 1.17, with rtol = 1e-11.
TEST_CASE("Robertson's reactions and Van der Pol's oscillator match SciPy", "[odeint]") {
  const Tensor rates = constant({0.04, 1e4, 3e7});
  const Tensor early = constant({7.158270687194e-01, 9.185534764564e-06, 2.841637457458e-01});
  expect_ratios_of_one(robertson(rates, 40), early, 1e-8);
  expect_ratios_of_one(robertson(tf::cast(rates, tf::float32), 40), early, 1e-4);
  const Tensor late = constant({2.083340149701e-08, 8.333360770332e-14, 9.999999791665e-01});
  expect_ratios_of_one(robertson(rates, 1e11), late, 1e-7);

  const auto van_der_pol = [](const Tensor& /*t*/, const Tensor& y) {
    return tf::stack({y(1), 1000 * (1 - y(0) * y(0)) * y(1) - y(0)});
  };
  const Tensor y = odeint(van_der_pol, constant({2.0, 0.0}), constant({0, 3000}), {.method = OdeMethod::rosenbrock});
  expect_ratios_of_one(y(1), constant({-1.510606936744, 1.178380000730e-03}), 1e-7);
}

TEST_CASE("The gradient of a stiff problem matches differences", "[odeint]") {
  const Tensor rates = constant({0.04, 1e4, 3e7});
  const auto first_species = [&](const Tensor& logs) { return robertson(rates * tf::exp(logs), 1e5)(0); };
  tf::Tensors differences;
  for (const Tensor& change : tf::unstack(1e-4 * tf::eye(3, tf::float64))) {
    differences.push_back((first_species(change) - first_species(-change)) / 2e-4);
  }
  expect_ratios_of_one(tf::grad(first_species)(tf::zeros_like(rates)), tf::stack(differences), 1e-6);
}

TEST_CASE("Derivatives are accurate where the solution itself needs no steps", "[odeint]") {
  const OdeOptions options{.method = each_method()};
  const auto angle = [&](const Tensor& start) { return odeint(pendulum, start, constant({0, 100}), options)(1, 0); };
  expect_values(tf::grad(angle)(constant({0.0, 0.0})), {std::cos(100), std::sin(100)}, 1e-6);

  const auto forced = [&](const Tensor& amplitude) {
    const auto slope = [&](const Tensor& t, const Tensor& /*y*/) { return amplitude * tf::cos(50 * t); };
    return odeint(slope, constant(1.0), constant({0, 10}), options)(1);
  };
  expect_values(tf::grad(forced)(constant(0.0)), {std::sin(500) / 50}, 1e-8);
}

TEST_CASE("So are those by a flat table, beside a small rate, and of second order", "[odeint]") {
  const auto integral = [](const Tensor& table) {
    const auto slope = [&](const Tensor& t, const Tensor& /*y*/) {
      return tf::interp(t, tf::linspace(0.0, 1.0, 11), table);
    };
    return odeint(slope, constant(1.0), constant({0, 1}))(1);
  };
  expect_values(tf::grad(integral)(tf::ones({11}, tf::float64))(tf::Slice{1, 10}), std::vector(9, 0.1), 1e-5);

  const auto driven = [](const Tensor& p) {  // The gradient by the force p(0) is 1 - cos(100).
    const auto slope = [&](const Tensor& /*t*/, const Tensor& y) {
      return tf::stack({-p(1) * y(0), y(2), p(0) - y(1)});
    };
    return odeint(slope, constant({1e9, 0.0, 0.0}), constant({0, 100}))(1, 1);
  };
  expect_values(tf::grad(driven)(constant({0.0, 1e-3})), {1 - std::cos(100), 0}, 1e-6);
  const auto squared_force = [&](const Tensor& a) { return driven(tf::stack({a * a, 0 * a})); };
  expect_values(tf::grad(tf::grad(squared_force))(constant(0.0)), {2 - 2 * std::cos(100)}, 1e-5);
}

TEST_CASE("A gradient does not depend on how its backward pass rounds the steps", "[odeint]") {
  const OdeOptions options{.method = each_method()};
  const int64_t width = 16;
  const Tensor weights = sample({width, width}, 1, tf::float32) / 3;
  const Tensor start = sample({1, width + 1}, 2, tf::float32);
  const auto driver_at_end = [&](const Tensor& amplitude) {  // It is start + amplitude * sin(t).
    const auto slope = [&](const Tensor& t, const Tensor& y) {
      const Tensor driven = y(tf::all, tf::Slice{1, {}});
      const Tensor hidden = tf::nn::relu(tf::matmul(driven, weights) + y(0, 0));
      const Tensor response = tf::matmul(hidden, weights, {.transpose_b = true}) - driven;
      return tf::concat({tf::reshape(amplitude * tf::cos(t), {1, 1}), response}, 1);
    };
    return odeint(slope, start, constant({0, 3, 6}), options)(2, 0, 0);
  };
  const auto gradient = tf::function(tf::grad(driver_at_end));
  for (const float amplitude : {1.0F, 1.1F, 1.2F, 1.3F}) {
    expect_values(gradient(constant(amplitude)), {std::sin(6)}, 1e-4);
  }
}

TEST_CASE("A gradient follows an input that is switched on at one of the times", "[odeint]") {
  const OdeOptions options{.method = each_method()};
  const bool is_on_at_once = GENERATE(false, true);
  const auto total = [&](const Tensor& rate) {
    const auto slope = [&](const Tensor& t, const Tensor& y) {
      return tf::where(is_on_at_once ? t >= 1 : t > 1, rate, 0) - y;
    };
    return tf::reduce_sum(odeint(slope, constant(0.0), constant({0, 1, 1, 2}), options));
  };
  expect_values(tf::grad(total)(constant(2.0)), {1 - std::exp(-1)}, 1e-6);
}

TEST_CASE("A rejected step that is NaN does not spoil the gradient", "[odeint]") {
  const auto drained = [](const Tensor& start) {  // The level is (sqrt(start) - t / 2)^2, and nearly 0 at the end.
    const auto slope = [](const Tensor& /*t*/, const Tensor& y) { return -tf::sqrt(tf::reshape(y, {1}))(0); };
    return odeint(slope, start, constant({0.0, 1.998}), {.rtol = 1e-5, .atol = 1e-3, .max_step = 2})(1);
  };
  expect_values(tf::grad(drained)(constant(1.0)), {0.001}, 1e-5);
}

TEST_CASE("The times have derivatives too", "[odeint]") {
  const OdeOptions options{.method = each_method()};
  const auto slope = [](const Tensor& t, const Tensor& y) { return -t * y; };
  const auto solved = [&](const Tensor& times) { return odeint(slope, constant(1.0), times, options); };
  const auto exact = [](const Tensor& times) { return tf::exp((tf::square(times(0)) - tf::square(times)) / 2); };
  const Tensor times = constant({0.5, 0.5, 1.2, 2.0});
  expect_close(tf::jacobian(solved)(times), tf::jacobian(exact)(times), 1e-6);
}

TEST_CASE("A gradient that would need the shift of a jump is an error", "[odeint]") {
  const OdeOptions options{.method = each_method()};
  const tf::DType dtype = GENERATE(tf::float64, tf::float32);
  const auto filled = [&](const Tensor& rate) {  // The level reaches 1 at t = 1 / rate.
    const auto slope = [&](const Tensor& /*t*/, const Tensor& y) { return tf::where(y < 1, rate, 0.9 * rate); };
    return odeint(slope, tf::zeros_like(rate), constant({0, 2}), options)(1);
  };
  expect_error([&] { tf::grad(filled)(constant(0.75, dtype)); }, {"odeint: the slope jumps between t = 1."});
  expect_values(tf::grad(filled)(constant(0.25, dtype)), {2}, 1e-5);  // It never gets there.
}

TEST_CASE("That holds whichever op makes the jump, and whichever input moves it", "[odeint]") {
  using Slope = std::function<Tensor(const Tensor& t, const Tensor& y, const Tensor& p)>;
  const std::vector<Slope> slopes{
      [](auto& t, auto& y, auto& p) { return tf::where(t < p, 1 - y, -y); },
      [](auto& t, auto&, auto& p) { return tf::cast((t > p) & (t < p + 0.3), tf::float64); },
      [](auto&, auto& y, auto& p) { return p + 0.25 * tf::sign(y - 1); },
      [](auto&, auto& y, auto& p) { return p + tf::floor(y); },
      [](auto& t, auto&, auto& p) { return tf::floormod(t, p); },
      [](auto& t, auto&, auto& p) {
        return tf::interp(t / p, constant({0.0, 1.0, 1.0}), constant({0.0, 0.0, 1.0}));
      },
      [](auto& t, auto&, auto& p) { return tf::grad([](const Tensor& x) { return tf::nn::relu(x); })(t - p); },
      [](auto& t, auto& y, auto& p) {
        return tf::cond(
            t < p, [&] { return 1 - y; }, [&] { return -y; });
      },
      [](auto&, auto& y, auto& p) {
        return tf::for_loop(
            2, [&](const Tensor&, const Tensor& sum) { return sum + tf::where(y > 1, 2 * p, p); }, p);
      }};
  const int row = GENERATE_COPY(range(0, static_cast<int>(slopes.size())));
  CAPTURE(row);
  const auto solved = [&](const Tensor& p) {
    const auto slope = [&](const Tensor& t, const Tensor& y) { return slopes[row](t, y, p); };
    return odeint(slope, constant(0.0), constant({0, 3}))(1);
  };
  expect_error([&] { tf::grad(solved)(constant(0.8)); }, {"the slope jumps"});
}

TEST_CASE("It holds in every mode, and for each order by itself", "[odeint]") {
  const auto dosed = [](const Tensor& rate, const Tensor& end) {
    const auto slope = [&](const Tensor& t, const Tensor& /*y*/) { return tf::where(t < end, rate, 0); };
    return odeint(slope, constant(0.0), constant({0, 2}))(1);
  };
  const auto by_end = [&](const Tensor& end) { return dosed(constant(3.0), end); };
  const Tensor end = constant(0.5);
  expect_error([&] { tf::function(tf::grad(by_end))(end); }, {"jumps between t = 0.4999", "and 0.5"});
  expect_error([&] { tf::jvp(by_end, end, end); }, {"jumps between t = 0.4999", "and 0.5"});
  expect_error([&] { tf::vmap(tf::grad(by_end))(constant({5.0, 0.5})); }, {"jumps between t = 0.4999", "and 0.5"});
  expect_error([&] { tf::grad(tf::vmap(by_end))(constant({5.0, 0.5})); }, {"jumps between t = 0.4999", "and 0.5"});

  const auto by_rate = [&](const Tensor& at) {
    return tf::grad([&](const Tensor& rate) { return dosed(rate, at); })(constant(3.0));
  };
  expect_values(by_rate(end), {0.5}, 1e-6);
  expect_error([&] { tf::grad(by_rate)(end); }, {"jumps between t = 0.4999", "and 0.5"});
  expect_values(tf::grad([&](const Tensor& at) { return by_end(tf::stop_gradient(at)) + at; })(end), {1}, 0);
}

TEST_CASE("Kinks, and jumps that stay where they are, leave the gradient right", "[odeint]") {
  const OdeOptions options{.method = each_method()};
  const tf::DType dtype = GENERATE(tf::float64, tf::float32);
  const auto gradient = [&](const auto& slope_with, double start) {
    const auto solved = [&](const Tensor& p) {
      const auto slope = [&](const Tensor& t, const Tensor& y) { return slope_with(t, y, p); };
      return odeint(slope, constant(start, dtype), constant({0, 2}), options)(1);
    };
    return tf::grad(solved)(constant(1, dtype));
  };
  const double tolerance = dtype == tf::float32 ? 1e-2 : 1e-5;

  // From t = 1 / p on, y is 300 + p (exp(t - 1 / p) - 1).
  const auto kink = [](auto& /*t*/, auto& y, auto& p) { return p + tf::where(y > 300, y - 300, 0); };
  expect_values(gradient(kink, 299), {2 * std::numbers::e - 1}, tolerance);
  const auto late = [](auto& /*t*/, auto& y, auto& p) { return tf::where(y < 1, tf::ones_like(p), 3 * p); };
  expect_values(gradient(late, 0), {3}, tolerance);
  const auto friction_from_rest = [](auto& /*t*/, auto& y, auto& p) { return 2 - p * tf::sign(y); };
  expect_values(gradient(friction_from_rest, 0), {-2}, tolerance);
}

TEST_CASE("The search for jumps makes no NaN of its own", "[odeint]") {
  const auto solved = [](const Tensor& p) {
    const auto slope = [&](const Tensor& /*t*/, const Tensor& y) { return p + tf::where(y > 1, y - 1, 0); };
    return odeint(slope, constant(0.0), constant({0, 2}), {.rtol = 1e-5})(1);
  };
  const auto checking = tf::check_numerics();
  expect_values(tf::grad(solved)(constant(1.0)), {2 * std::numbers::e - 1}, 1e-2);
}

TEST_CASE("A jump at a fixed time does not move with the first time", "[odeint]") {
  const auto slope = [](const Tensor& t, const Tensor& y) { return tf::where(t > 1, -2 * y, -t * y); };
  const auto solved = [&](const Tensor& times) { return odeint(slope, constant(1.0), times)(1); };
  const auto exact = [](const Tensor& times) { return tf::exp((tf::square(times(0)) - 1) / 2 - 2 * (times(1) - 1)); };
  const Tensor times = constant({0.5, 1.5});
  expect_close(tf::grad(solved)(times), tf::grad(exact)(times), 1e-6);
  expect_close(tf::hessian(solved)(times), tf::hessian(exact)(times), 1e-4);
}

TEST_CASE("Derivatives and vmap compose in either order", "[odeint]") {
  const auto solved = [](const Tensor& rate) { return bell(rate); };
  const auto exact = [](const Tensor& rate) { return tf::exp(-rate * constant({0.0, 1.0, 4.0})); };
  const Tensor rates = constant({0.0, 0.5, 3.0});
  expect_close(tf::vmap(tf::grad(solved))(rates), tf::vmap(tf::grad(exact))(rates), 1e-7);
  expect_eager_and_traced(tf::grad(tf::vmap(solved)), rates, tf::grad(tf::vmap(exact))(rates), 1e-7);
  expect_close(tf::grad(tf::grad(tf::grad(solved)))(rates(1)), tf::grad(tf::grad(tf::grad(exact)))(rates(1)), 1e-6);
  expect_values(tf::grad([](const Tensor& rate) { return bell(rate); })(constant(0.5F)), {-1.1478718}, 1e-4);

  const auto shared_rate = [&](const Tensor& rate) {
    const auto slope = [&](const Tensor& /*t*/, const Tensor& y) { return -rate * y; };
    return tf::vmap([&](const Tensor& end) {
      return odeint(slope, constant(1.0), tf::stack({0 * end, end}))(1);
    })(rates);
  };
  expect_close(tf::grad(shared_rate)(constant(1.0)), tf::reduce_sum(-rates * tf::exp(-rates)), 1e-7);
}

TEST_CASE("A neural ODE trains in a traced step, for any batch size", "[odeint]") {
  tf::random::set_seed(1);
  const tf::nn::Sequential field{tf::nn::Dense(2, 8), tf::nn::Tanh(), tf::nn::Dense(8, 2)};
  const tf::train::Adam adam({.learning_rate = 0.05});
  const auto train = [&](const Tensor& x) {
    const auto slope = [&](const Tensor& /*t*/, const Tensor& y) { return field(y); };
    const auto loss = [&] { return tf::nn::mean_squared_error(x / 2, odeint(slope, x, constant({0, 1}))(1)); };
    return adam.minimize(loss, field.trainable_variables());
  };
  const auto step = tf::function(train, {.input_shapes = {{-1, 2}}});
  const auto first_loss = step(tf::random::normal({20, 2})).item<double>();
  for (int i = 0; i < 60; ++i) step(tf::random::normal({16, 2}));
  CHECK(step(tf::random::normal({20, 2})).item<double>() < first_loss / 20);
}

TEST_CASE("odeint runs compiled, in a Graph, and for unknown times", "[odeint]") {
  const auto solved = [](const Tensor& times) { return odeint(decay, constant(1.0), times); };
  const Tensor times = constant({0.0, 1.0, 2.0});
  expect_close(tf::function(solved, {.jit_compile = true})(times), tf::exp(-times), 1e-8);

  const tf::Graph graph;
  const auto building = graph.as_default();
  const Tensor fed = tf::placeholder(tf::float64, {-1});
  const Tensor slopes = tf::gradients(solved(fed)(-1), {fed})[0].dense();
  expect_values(tf::Session(graph).run(slopes, {{fed, times}}), {std::exp(-2), 0, -std::exp(-2)}, 1e-7);
}

TEST_CASE("odeint refuses bad input", "[odeint]") {
  const Tensor one = constant(1.0);
  const Tensor times = constant({0.0, 1.0});
  expect_error([&] { odeint(decay, constant(1), times); }, {"not floating"});
  expect_error([&] { odeint(decay, one, one); }, {"vector", "float64[]"});
  expect_error([&] { odeint(decay, one, tf::zeros({0})); }, {"vector", "[0]"});
  expect_error([&] { odeint(decay, one, constant({0, 2, 1})); }, {"order"});
  expect_error([&] { odeint(decay, one, times / 0); }, {"finite"});
  expect_error([&] { odeint(decay, constant(1.F), times, {.rtol = 1e-9}); }, {"rtol", "float32"});
  const auto forced = [](const Tensor& t, const Tensor& /*y*/) { return tf::cos(t); };
  expect_error([&] { odeint(forced, constant(1.F), 1.7e9 + times); }, {"float32", "coarse"});
  expect_error([&] { odeint(decay, one, times, {.atol = -1e-3}); }, {"atol"});
  expect_error([&] { odeint(decay, one, times, {.max_step = 0}); }, {"max_step "});
  expect_error([&] { odeint(decay, one, times, {.max_steps = 0}); }, {"max_steps"});
  expect_error([&] { odeint(decay, tf::ones({10'001}), times, {.method = OdeMethod::rosenbrock}); }, {"10001"});
  expect_error([&] { odeint([](const Tensor& t, const Tensor&) { return t; }, times, times); }, {"slope", "[2]"});
}
