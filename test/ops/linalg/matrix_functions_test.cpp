// The exponential, logarithm and square root of matrices.
#include <cmath>
#include <functional>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/linalg.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"
#include "test/ops/linalg/derivatives.hpp"
#include "test/ops/table/rows.hpp"
#include "test/support/expect.hpp"

namespace {

namespace la = tf::linalg;
using tf::Tensor;
using Function = std::function<Tensor(const Tensor&)>;

constexpr double kNan = NAN;

Tensor symmetric_part(const Tensor& a) { return (a + la::matrix_transpose(a)) / 2; }

/// A matrix with those eigenvalues, and eigenvectors in general position. It is symmetric but for rounding.
Tensor with_eigenvalues(const std::vector<double>& e) {
  const Tensor v = la::qr(values({std::ssize(e), std::ssize(e)})).q;
  return tf::matmul(v * tf::constant(e), v, {.transpose_b = true});
}

/// Compares each element relative to its own size.
void expect_digits(const Tensor& got, const Tensor& want, double tolerance) {
  expect_close(got / want, tf::ones_like(want), tolerance);
}

/// The derivative of `f` along one direction, `order` times.
Function derivative(Function f, const Tensor& direction, int order) {
  for (int i = 0; i < order; ++i) {
    f = [inner = f, direction](const Tensor& a) { return tf::jvp(inner, a, direction).second; };
  }
  return f;
}

}  // namespace

TEST_CASE("expm scales each matrix of a batch by its own norm", "[linalg][expm]") {
  const Tensor angles = tf::constant({1e-200, 1e-9, 0.4, 30.0, 1e4});
  const Tensor quarter_turn = tf::constant({{0.0, -1.0}, {1.0, 0.0}});
  const auto times = [](const Tensor& numbers, const Tensor& a) {
    return numbers(tf::all, tf::newaxis, tf::newaxis) * a;
  };
  const Tensor want = times(tf::cos(angles), tf::eye(2, tf::float64)) + times(tf::sin(angles), quarter_turn);
  const Tensor got = la::expm(times(angles, quarter_turn));
  expect_digits(got(tf::Slice{0, 4}), want(tf::Slice{0, 4}), 1e-14);
  expect_digits(got(4), want(4), 1e-11);
  expect_close(la::expm(tf::cast(times(angles, quarter_turn), tf::float32)), tf::cast(want, tf::float32), 1e-7);

  expect_values(la::expm(tf::zeros({2, 2})), {1, 0, 0, 1}, 0);
  expect_values(la::expm(tf::reshape(tf::constant({kNan, HUGE_VAL, -1e308, 1e3, 0.0}), {5, 1, 1})),
                {kNan, kNan, 0, HUGE_VAL, 1}, 0);
  CHECK(la::expm(tf::zeros({2, 0, 0})).shape() == tf::Shape{2, 0, 0});
  expect_error([] { la::expm(tf::zeros({2, 3})); }, {"Expm", "square"});
}

TEST_CASE("expm keeps the small elements of stiff and badly scaled matrices", "[linalg][expm]") {
  struct Triangle {
    double first;
    double corner;
    double last;
  };
  for (const auto& [first, corner, last] : {Triangle{1, 1e17, -1}, {-1e10, 1, -1}, {-500, 3, -600}}) {
    CAPTURE(first);
    const Tensor got = la::expm(tf::constant({{first, corner}, {0.0, last}}));
    expect_digits(got(0, 1), tf::constant(corner * (std::exp(first) - std::exp(last)) / (first - last)), 1e-12);
    expect_digits(got(1, 1), tf::constant(std::exp(last)), 1e-12);
  }

  const Tensor a = values({3, 3});
  const Tensor scales = tf::constant({1e-140, 1.0, 1e140});
  const Tensor similarity = tf::expand_dims(scales, 1) / scales;
  expect_digits(la::expm(a * similarity), la::expm(a) * similarity, 1e-12);
  expect_digits(tf::jvp(la::expm, a * similarity, similarity).second,
                tf::jvp(la::expm, a, tf::ones_like(a)).second * similarity, 1e-12);
}

TEST_CASE("expm is as accurate as its condition allows for a dense matrix that is far from normal", "[linalg][expm]") {
  // N^2 = 0, so exp(N) = I + N, and its derivative along E is E + (N E + E N) / 2 + N E N / 6. Rounding the elements of
  // N would change those by 1e-4. Plain squaring gets the first digit wrong.
  const Tensor n = 1234567.891 * tf::constant({{1.0, 1.0}, {-1.0, -1.0}});
  const Tensor e = tf::constant({{1.0, 2.0}, {6.0, 3.0}});
  const Tensor ne = tf::matmul(n, e);
  const auto [value, slope] = tf::jvp(la::expm, n, e);
  expect_digits(value, tf::eye(2, tf::float64) + n, 1e-3);
  expect_digits(slope, e + (ne + tf::matmul(e, n)) / 2 + tf::matmul(ne, n) / 6, 1e-3);
}

TEST_CASE("expm gives NaN where rounding leaves no digit, but not for every large norm", "[linalg][expm]") {
  const std::vector<double> all_nan(4, kNan);
  const Tensor generator = tf::constant({{-1.0, 1.0}, {2.0, -2.0}});
  expect_values(3 * la::expm(1e10 * generator), {2, 1, 2, 1}, 1e-4);
  for (const double scale : {1e17, 1e20, 1e50, 1e300}) {
    CAPTURE(scale);
    expect_values(la::expm(scale * generator), all_nan);
    expect_values(tf::grad(la::expm)(scale * generator), all_nan);
    expect_values(la::expm(scale * tf::constant({{0.0, -1.0}, {1.0, 0.0}})), all_nan);

    expect_values(la::expm(la::diag(tf::constant({-scale, 1.0}))), {0, 0, 0, std::exp(1)}, 1e-14);
    expect_values(la::expm(scale * tf::constant({{-1.0, 1.0}, {0.0, 0.0}})), {0, 1, 0, 1}, 1e-14);
    expect_values(la::expm(scale * tf::constant({{-2.0, 1.0}, {1.0, -2.0}})), {0, 0, 0, 0}, 0);
  }
  expect_values(la::expm(tf::constant({{-1e20, 1e20}, {1.0, -2.0}})), {0, std::exp(-1), 0, std::exp(-1)}, 1e-13);
}

TEST_CASE("expm has derivatives of every order, for upstream gradients of any size", "[linalg][expm]") {
  const Tensor a = values({3, 3}, -1, 1);
  const Tensor e = values({3, 3});
  expect_right_derivatives(la::expm, a, 4);
  expect_right_derivatives(la::expm, tf::zeros_like(a), 3);
  expect_close(derivative(la::expm, tf::eye(3, tf::float64), 5)(a), la::expm(a), 1e-13);

  const Tensor blocks = tf::concat({tf::concat({a, e}, 1), tf::concat({0 * a, a}, 1)}, 0);
  expect_close(tf::jvp(la::expm, a, e).second, la::expm(blocks)(tf::Slice{0, 3}, tf::Slice{3, 6}), 1e-13);
  for (const double scale : {1e-290, 1e290}) {
    expect_close(tf::vjp(la::expm, a, e * scale).second / scale, tf::vjp(la::expm, a, e).second, 1e-13);
  }
}

TEST_CASE("logm and sqrtm invert expm and the square, to every order and at repeated eigenvalues", "[linalg][expm]") {
  const Function exp_of_log = [](const Tensor& a) { return la::expm(la::logm(a)); };
  const Function square_of_root = [](const Tensor& a) { return tf::matmul(la::sqrtm(a), la::sqrtm(a)); };
  const Tensor e = symmetric_part(values({3, 3}, -1, 1));
  for (const Tensor& a :
       {2 * tf::eye(3, tf::float64), with_eigenvalues({1, 1, 3}), with_eigenvalues({1, 1 + 1e-9, 1 + 1e-14})}) {
    for (const Function& round_trip : {exp_of_log, square_of_root}) {
      expect_close(round_trip(a), a, 1e-14);
      expect_close(round_trip(tf::cast(a, tf::float32)), tf::cast(a, tf::float32), 1e-6);
      expect_close(derivative(round_trip, e, 1)(a), e, 1e-13);
      for (const int order : {2, 3}) expect_close(derivative(round_trip, e, order)(a), 0 * e, 1e-12);
    }
    expect_right_derivatives([](const Tensor& x) { return la::logm(symmetric_part(x)); }, a, 4);
    expect_right_derivatives([](const Tensor& x) { return la::sqrtm(symmetric_part(x)); }, a, 4);
  }

  const Tensor a = with_eigenvalues({1, 2, 3});
  for (const double scale : {1e-290, 1e290}) {
    expect_close(tf::jvp(la::logm, a * scale, e).second * scale, tf::jvp(la::logm, a, e).second, 1e-13);
  }
}

TEST_CASE("eigenvalues within rounding of zero count as zeros, and more negative ones give NaN", "[linalg][expm]") {
  const std::vector<double> all_nan(4, kNan);
  const auto diagonal = [](double last) { return la::diag(tf::constant({4.0, last})); };
  for (const double zero : {0.0, -1e-17}) {
    expect_values(la::sqrtm(diagonal(zero)), {2, 0, 0, 0}, 0);
    expect_values(tf::grad(la::sqrtm)(diagonal(zero)), all_nan);
    expect_values(la::logm(diagonal(zero)), all_nan);
  }
  for (const double bad : {-1e-9, kNan, HUGE_VAL}) {
    expect_values(la::sqrtm(tf::stack({diagonal(bad), diagonal(9)})), {kNan, kNan, kNan, kNan, 2, 0, 0, 3});
    expect_values(la::logm(diagonal(bad)), all_nan);
  }
  expect_values(la::sqrtm(tf::zeros({2, 2})), {0, 0, 0, 0}, 0);
  expect_values(la::sqrtm(-tf::eye(2)), all_nan);
  expect_values(la::sqrtm(la::diag(tf::constant({1e6F, -1.0F}))), all_nan);
  expect_values(la::logm(diagonal(1e-20)), {std::log(4), 0, 0, std::log(1e-20)}, 1e-15);

  const Tensor projector = with_eigenvalues({0, 0, 0, 1, 1});
  expect_close(la::sqrtm(projector), projector, 1e-14);
  expect_close(la::sqrtm(tf::cast(projector, tf::float32)), tf::cast(projector, tf::float32), 1e-6);
  expect_values(la::logm(projector)(0, 0), {kNan});
}

TEST_CASE("logm and sqrtm keep the small eigenvalues of graded covariances", "[linalg][expm]") {
  // These two figures are from mpmath.
  const Tensor first = tf::constant({{1e6, 500.0, 3e9}, {500.0, 1.0, 4e6}, {3e9, 4e6, 1e14}});
  const Tensor second = tf::constant({{1e8, 5e3, 3e11}, {5e3, 1.0, 4e7}, {3e11, 4e7, 1e16}});
  expect_values(la::logm(first)(1, 1), {-0.38372283629623366}, 1e-13);
  expect_values(la::sqrtm(second)(1, 1), {0.825436939618737}, 1e-13);

  // Ordering the variables by size would not be enough at this order.
  constexpr int64_t kOrder = 60;
  const Tensor deviations = tf::exp(values({kOrder}, 0, 25));
  const Tensor scales = deviations * tf::expand_dims(deviations, 1);
  const auto correlations = [](int64_t samples) {
    const Tensor data = values({kOrder, samples});
    return tf::matmul(data, data, {.transpose_b = true}) / samples;
  };
  const Tensor c = correlations(3 * kOrder);
  const auto trace_of_log = [](const Tensor& a) { return tf::reduce_sum(la::diag_part(la::logm(a))); };
  const Tensor log_determinant = la::slogdet(c).log_abs_determinant + 2 * tf::reduce_sum(tf::log(deviations));
  expect_close(trace_of_log(c * scales), log_determinant, 1e-13);
  expect_close(tf::grad(trace_of_log)(c * scales) * scales, la::inv(c), 1e-11);

  // The second has a deficient rank, and the third a variable that is constant.
  const Tensor varies = tf::cast(tf::range(kOrder) != 7, tf::float64);
  for (const Tensor& unscaled : {c, correlations(kOrder / 2), c * varies * tf::expand_dims(varies, 1)}) {
    for (const tf::DType dtype : {tf::float32, tf::float64}) {
      const Tensor root = tf::cast(la::sqrtm(tf::cast(unscaled * scales, dtype)), tf::float64);
      expect_close(tf::matmul(root, root) / scales, unscaled, dtype == tf::float32 ? 1e-4 : 1e-11);
    }
  }
}

TEST_CASE("logm and sqrtm refuse a matrix that is clearly not symmetric", "[linalg][expm]") {
  const Tensor upper = tf::constant({{2.0, 1.0}, {0.0, 2.0}});
  expect_error([&] { la::sqrtm(upper); }, {"Sqrtm", "not symmetric", "0 at [1, 0]", "1 at [0, 1]"});
  expect_error([&] { la::logm(tf::stack({symmetric_part(upper), upper})); }, {"Logm", "matrix 1 of the batch"});
  // A large element does not hide it.
  expect_error([] { la::logm(tf::constant({{1e10, 0.0, 0.0}, {0.0, 2.0, 1.0}, {0.0, 0.0, 2.0}})); }, {"symmetric"});

  const Tensor a = with_eigenvalues({1e-4, 1e-2, 1, 2});
  expect_close(la::logm(la::inv(a)), -la::logm(a), 1e-10);
}
