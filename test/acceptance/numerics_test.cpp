// Values and derivatives at points where the plain formula fails.
#include <functional>
#include <limits>

#include "tapeflow/tapeflow.hpp"
#include "test/support/eager_and_traced.hpp"

using tf::Tensor;
namespace la = tf::linalg;
namespace nn = tf::nn;

namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Checks `f(x)` eagerly and traced. The tolerance is relative where the expected value is above `unit`.
Tensor weights() { return tf::constant({{1.0, 2.0}, {6.0, 3.0}}); }

Tensor symmetric(const Tensor& a) { return 0.5 * (a + tf::transpose(a)); }

// For a derivative that the library may be unable to compute: NaN is accepted, and a finite wrong number is not.
void expect_right_or_visibly_not(const std::function<Tensor(const Tensor&)>& f, const Tensor& x,
                                 const std::vector<double>& want) {
  const Tensor got = f(x);
  if (std::isnan(tf::reduce_sum(got).item<double>())) {
    SUCCEED("it is NaN");
  } else {
    expect_values(got, want);
  }
}

}  // namespace

TEST_CASE("where passes no gradient to the branch that it did not choose") {
  auto root = [](const Tensor& x) { return tf::where(x > 0, tf::sqrt(x), 0); };
  expect_in_both_modes(tf::grad(root), tf::constant({-1.0, 0.0, 4.0}), {0, 0, 0.25});
  expect_in_both_modes(tf::grad(tf::grad(root)), tf::constant({-1.0, 0.0, 4.0}), {0, 0, -0.03125});
}

TEST_CASE("where's zero gradient stays zero through a chain of ops and a broadcast") {
  const Tensor x = tf::constant({0.0, 2.0});
  auto sinc = [&](const Tensor& a) { return tf::where(x == 0, a, tf::sin(a * x) / x); };
  expect_in_both_modes(tf::grad(sinc), tf::constant(0.5), {1 + std::cos(1.0)});
}

TEST_CASE("a zero gradient that is not from where does not hide an infinite derivative") {
  expect_right_or_visibly_not(tf::grad([](const Tensor& x) { return tf::square(tf::sqrt(x)); }), tf::constant(0.0),
                              {1});
}

TEST_CASE("a custom gradient that uses its own result is right at second order") {
  const auto root = tf::custom_gradient([](const Tensor& x) {  // The y with y^3 + y = x.
    double y = 1;
    for (int i = 0; i < 50; ++i) y -= (y * y * y + y - x.item<double>()) / (3 * y * y + 1);
    const Tensor result = tf::constant(y);
    return std::pair{result, [result](const Tensor& dy) { return dy / (3 * result * result + 1); }};
  });
  expect_values(tf::hessian(root)(tf::constant(2.0)), {-0.09375});
  expect_values(tf::hessian([&](const Tensor& x) { return tf::square(root(x)); })(tf::constant(2.0)), {-0.0625});
}

TEST_CASE("the nearest rotation has its true gradient at a rotation and at tiny scales") {
  auto nearest = [](const Tensor& a) {
    const auto [s, u, v] = la::svd(a);
    return weights() * tf::matmul(u, v, {.transpose_b = true});
  };
  expect_in_both_modes(tf::grad(nearest), tf::eye(2, tf::float64), {0, -2, 2, 0});
  expect_in_both_modes(tf::grad(nearest), tf::constant({{3e-200, 0.0}, {0.0, 1e-200}}), {0, -1e200, 1e200, 0}, 1e200);
}

TEST_CASE("the gradient of a matrix logarithm at equal eigenvalues is right or NaN") {
  auto logarithm = [](const Tensor& a) {
    const auto [e, v] = la::eigh(symmetric(a));
    return weights() * tf::matmul(v * tf::log(e), v, {.transpose_b = true});
  };
  expect_right_or_visibly_not(tf::grad(logarithm), 2 * tf::eye(2, tf::float64), {0.5, 2, 2, 1.5});
}

TEST_CASE("a Hessian at equal eigenvalues is right or NaN") {
  expect_right_or_visibly_not(tf::hessian([](const Tensor& a) { return tf::square(la::eigvalsh(symmetric(a))); }),
                              3 * tf::eye(2, tf::float64), {2, 0, 0, 0, 0, 1, 1, 0, 0, 1, 1, 0, 0, 0, 0, 2});
}

TEST_CASE("equal eigenvalues or singular values do no harm if the loss ignores their basis") {
  expect_in_both_modes(tf::grad([](const Tensor& a) { return la::eigh(a).e; }), 5 * tf::eye(2, tf::float64),
                       {1, 0, 0, 1});
  auto leading = [](const Tensor& a) {
    const auto [s, u, v] = la::svd(a);
    return s(0) * tf::reduce_sum(u(tf::all, 0)) * tf::reduce_sum(v(tf::all, 0));
  };
  expect_in_both_modes(tf::grad(leading), tf::fill({3, 3}, 2.0), std::vector<double>(9, 1));
}

TEST_CASE("logsumexp has a finite gradient when a whole row is minus infinity") {
  const Tensor transitions = tf::constant({{0.0, 0.0}, {-kInf, -kInf}});
  auto total = [&](const Tensor& x) { return tf::reduce_logsumexp(tf::reduce_logsumexp(x + transitions, 1)); };
  expect_in_both_modes(tf::grad(total), tf::constant({1.0, 1.0}), {0.5, 0.5});
}

TEST_CASE("norms neither overflow nor underflow") {
  expect_in_both_modes([](const Tensor& x) { return tf::norm(x, {.ord = 20}); }, tf::constant({100.0F, 1.0F}), {100});
  expect_in_both_modes([](const Tensor& x) { return tf::norm(x); }, tf::constant({3e200, 4e200}), {5e200});
  expect_in_both_modes(tf::grad([](const Tensor& x) { return tf::norm(x); }), tf::constant({3e-24F, 4e-24F}),
                       {0.6, 0.8});
}

TEST_CASE("the squared global norm of zeros has a gradient of zero") {
  expect_in_both_modes(tf::grad([](const Tensor& x) { return tf::square(tf::global_norm({x})); }), tf::zeros({2}),
                       {0, 0});
}

TEST_CASE("an infinite limit clips nothing") {
  expect_in_both_modes([](const Tensor& g) { return tf::clip_by_norm(g, kInf); }, tf::constant({3.0, -4.0}), {3, -4});
}

TEST_CASE("padding that a mask hides may hold anything") {
  auto attend = [](const Tensor& padded) {
    return nn::scaled_dot_product_attention(tf::ones({1, 2}, tf::float64), padded, padded,
                                            {.mask = tf::constant({true, false})});
  };
  const Tensor padded = tf::constant({{7.0, 8.0}, {kNan, kInf}});
  expect_in_both_modes(attend, padded, {7, 8});
  expect_in_both_modes(tf::grad(attend), padded, {1, 1, 0, 0});
}

TEST_CASE("standardising a constant column gives zeros") {
  auto standardize = [](const Tensor& x) { return tf::divide_no_nan(x - tf::reduce_mean(x), tf::reduce_std(x)); };
  expect_in_both_modes(standardize, tf::fill({3}, 0.1), {0, 0, 0});
}

TEST_CASE("batch norm of no examples keeps its statistics") {
  const nn::BatchNorm norm(2);
  norm(tf::zeros({0, 2}));
  expect_values(norm.moving_mean(), {0, 0});
  expect_values(norm.moving_variance(), {1, 1});
}

TEST_CASE("the gradient of slicing in a loop takes memory that is linear in the loop's length") {
  auto slope = tf::function(tf::grad([](const Tensor& x) {
    Tensor h = tf::zeros({32, 16});
    for (int t = 0; t < x.shape()[0]; ++t) h = tf::tanh(h + x(t));
    return h;
  }));
  tf::reset_peak_memory();
  slope(tf::ones({1000, 32, 16}));  // The input takes 2 MB.
  CHECK(tf::memory_stats().peak_bytes < 40 << 20);
}
