// Solvers, matrix functions and special functions, as a scientist's program uses them.
#include <limits>

#include "tapeflow/tapeflow.hpp"
#include "test/support/eager_and_traced.hpp"

using tf::Tensor;
namespace la = tf::linalg;
namespace solvers = tf::solvers;

namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();

Tensor weights() { return tf::constant({{1.0, 2.0}, {6.0, 3.0}}); }

Tensor symmetric(const Tensor& a) { return 0.5 * (a + tf::transpose(a)); }

}  // namespace

TEST_CASE("A line, with its standard errors, in any units", "[science]") {
  const Tensor x = tf::constant({0.0, 1.0, 2.0, 3.0});
  const Tensor y = tf::constant({1.0, 3.0, 2.0, 6.0});
  for (const double unit : {1.0, 1e-12, 1e12}) {
    const auto fit = solvers::least_squares([&](const Tensor& p) { return p(0) + p(1) * x - y * unit; },
                                            tf::zeros({2}, tf::float64));
    CHECK(fit.converged);
    expect_values(fit.x / unit, {0.9, 1.4});
    expect_values(fit.standard_errors / unit, {std::sqrt(1.47), std::sqrt(0.42)});
  }
}

TEST_CASE("A parabola in calendar years", "[science]") {
  const Tensor year = tf::linspace(2000.0, 2020.0, 21);
  const Tensor y = 0.01 * tf::square(year - 2012);
  const auto fit = solvers::least_squares([&](const Tensor& p) { return p(0) + year * (p(1) + year * p(2)) - y; },
                                          tf::zeros({3}, tf::float64));
  expect_values(fit.x / tf::constant({40481.44, -40.24, 0.01}), {1, 1, 1});
}

TEST_CASE("Bounds", "[science]") {
  const auto fit = solvers::least_squares(
      [](const Tensor& p) {
        return p - tf::constant({-1.0, 5.0});
      },
      tf::constant({1.0, 1.0}), {.lower = tf::constant({0.0, -kInf}), .upper = tf::constant({kInf, 3.0})});
  expect_values(fit.x, {0, 3});
}

TEST_CASE("Parameters that the data cannot tell apart have no finite errors", "[science]") {
  const Tensor x = tf::constant({1.0, 2.0, 3.0});
  const Tensor y = tf::constant({2.1, 3.9, 6.0});
  const auto fit =
      solvers::least_squares([&](const Tensor& p) { return (p(0) + p(1)) * x - y; }, tf::constant({0.0, 1.0}));
  expect_values(fit.standard_errors, {kInf, kInf});
}

TEST_CASE("L-BFGS does not take small numbers for convergence", "[science]") {
  tf::Variable x(0.0);
  tf::train::lbfgs_minimize([&] { return 1e-24 * tf::square(x - 3); }, {x});
  expect_values(x, {3});
}

TEST_CASE("A root, and its derivatives by what the function captures", "[science]") {
  const auto root = [](const Tensor& x) {
    return solvers::find_root([&](const Tensor& y) { return y * y * y + y - x; }, tf::constant(0.0));
  };
  expect_in_both_modes(root, tf::constant(2.0), {1});
  expect_in_both_modes(tf::grad(root), tf::constant(2.0), {0.25});
  expect_in_both_modes(tf::hessian(root), tf::constant(2.0), {-0.09375});
  expect_error([] { solvers::find_root([](const Tensor& y) { return y * y + 1; }, tf::constant(0.5)); }, {"find_root"});
}

TEST_CASE("An ODE, and its derivatives by a rate", "[science]") {
  const auto decay = [](const Tensor& k) {  // y' = -2 k t y, so y = exp(-k t^2).
    const auto slope = [&](const Tensor& t, const Tensor& y) { return -2 * k * t * y; };
    return solvers::odeint(slope, tf::constant(1.0), tf::constant({0.0, 1.0, 2.0}));
  };
  const double at_1 = std::exp(-0.5);
  const double at_2 = std::exp(-2.0);
  expect_in_both_modes(decay, tf::constant(0.5), {1, at_1, at_2});
  expect_in_both_modes(tf::jacobian(decay), tf::constant(0.5), {0, -at_1, -4 * at_2});
  expect_in_both_modes(tf::hessian(decay), tf::constant(0.5), {at_1 + 16 * at_2});
  expect_in_both_modes(tf::vmap(decay), tf::constant({0.0, 0.5}), {1, 1, 1, 1, at_1, at_2});
}

TEST_CASE("An ODE that blows up", "[science]") {
  const auto slope = [](const Tensor& /*t*/, const Tensor& y) { return y * y; };
  expect_error([&] { solvers::odeint(slope, tf::constant(1.0), tf::constant({0.0, 2.0})); }, {"odeint"});
}

TEST_CASE("Matrix functions are smooth at equal eigenvalues", "[science]") {
  const Tensor identity = tf::eye(2, tf::float64);
  expect_in_both_modes([](const Tensor& a) { return la::expm(a); }, tf::constant({{0.0, -30.0}, {30.0, 0.0}}),
                       {std::cos(30), -std::sin(30), std::sin(30), std::cos(30)});
  expect_in_both_modes(tf::grad([](const Tensor& a) { return weights() * la::expm(a); }), 0 * identity, {1, 2, 6, 3});
  expect_in_both_modes(tf::grad([](const Tensor& a) { return weights() * la::logm(symmetric(a)); }), 2 * identity,
                       {0.5, 2, 2, 1.5});
  expect_in_both_modes(tf::grad([](const Tensor& a) { return weights() * la::sqrtm(symmetric(a)); }), 4 * identity,
                       {0.25, 1, 1, 0.75});
}

TEST_CASE("Linear least squares takes the shortest solution", "[science]") {
  expect_values(la::lstsq(tf::ones({3, 2}, tf::float64), tf::constant({1.0, 2.0, 3.0})), {1, 1});
  expect_values(la::pinv(tf::constant({{2.0, 0.0}, {0.0, 0.0}})), {0.5, 0, 0, 0});
  expect_values(la::solve(weights(), tf::constant({3.0, 9.0})), {1, 1});
}

TEST_CASE("Interpolation", "[science]") {
  const auto table = [](const Tensor& x) {
    return tf::interp(x, tf::constant({0.0, 1.0, 3.0}), tf::constant({0.0, 2.0, 0.0}));
  };
  expect_in_both_modes(table, tf::constant({-1.0, 0.5, 2.0, 9.0}), {0, 1, 1, 0});
  expect_in_both_modes(tf::grad(table), tf::constant({-1.0, 0.5, 2.0, 9.0}), {0, 2, -1, 0});
}

TEST_CASE("Far tails", "[science]") {
  expect_in_both_modes([](const Tensor& x) { return tf::log_ndtr(x); }, tf::constant(-40.0), {-804.60844});
  expect_in_both_modes(tf::grad([](const Tensor& x) { return tf::log_ndtr(x); }), tf::constant(-40.0), {40.024969});
  expect_in_both_modes([](const Tensor& p) { return tf::ndtri(p); }, tf::constant(1e-300), {-37.047096});
  expect_in_both_modes(tf::grad([](const Tensor& x) { return tf::logaddexp(x(0), x(1)); }),
                       tf::constant({1000.0, -kInf}), {1, 0});
}
