// At repeated eigenvalues or singular values, the derivatives of eigh and svd must be either correct or NaN.
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/check_numerics.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/linalg.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/statistics.hpp"
#include "test/ops/table/rows.hpp"
#include "test/support/eager_and_traced.hpp"

namespace {

namespace la = tf::linalg;
using tf::Tensor;

Tensor times_transposed(const Tensor& a, const Tensor& b) { return tf::matmul(a, b, {.transpose_b = true}); }

Tensor symmetric(const Tensor& a) { return 0.5 * (a + tf::transpose(a)); }

Tensor orthonormal(int64_t rows, int64_t columns) { return la::qr(values({rows, columns})).q; }

// Random matrices with the given singular values or eigenvalues, up to rounding.
Tensor with_singular_values(const std::vector<double>& s, int64_t rows, int64_t columns) {
  const Tensor u = orthonormal(rows, std::ssize(s));
  const Tensor v = orthonormal(columns, std::ssize(s));
  return times_transposed(u * tf::constant(s), v);
}

Tensor with_eigenvalues(const std::vector<double>& e) {
  const Tensor v = orthonormal(std::ssize(e), std::ssize(e));
  return times_transposed(v * tf::constant(e), v);
}

Tensor polar_factor(const Tensor& a) {
  const auto [s, u, v] = la::svd(a);
  return times_transposed(u, v);
}

Tensor reconstruction(const Tensor& a) {
  const auto [s, u, v] = la::svd(a);
  return times_transposed(u * s, v);
}

Tensor logarithm(const Tensor& a) {
  const auto [e, v] = la::eigh(symmetric(a));
  return times_transposed(v * tf::log(e), v);
}

/// A scalar loss: the weighted sum of the function's elements.
UnaryFunction weighted(const UnaryFunction& function, const Tensor& weights) {
  return [=](const Tensor& a) { return tf::reduce_sum(function(a) * tf::cast(weights, a.dtype())); };
}

Tensor central_difference(const UnaryFunction& function, const Tensor& a, const Tensor& direction, double step = 1e-5) {
  return (function(a + step * direction) - function(a - step * direction)) / (2 * step);
}

// Richardson's extrapolation, whose error is of fourth order. It allows a long step, which a function needs if it loses
// digits close to repeated values.
Tensor extrapolated_difference(const UnaryFunction& function, const Tensor& a, const Tensor& direction) {
  constexpr double kStep = 1e-3;
  const Tensor fine = central_difference(function, a, direction, kStep);
  const Tensor coarse = central_difference(function, a, direction, 2 * kStep);
  return (4 * fine - coarse) / 3;
}

Tensor gradient_by_differences(const UnaryFunction& loss, const Tensor& a) {
  tf::Tensors slopes;
  for (const Tensor& direction : tf::unstack(tf::eye(a.size(), a.dtype()))) {
    slopes.push_back(central_difference(loss, a, tf::reshape(direction, a.shape())));
  }
  return tf::reshape(tf::stack(slopes), a.shape());
}

bool has_nan(const Tensor& x) { return tf::reduce_any(tf::is_nan(x)).item<bool>(); }

void expect_true_gradient(const UnaryFunction& loss, const Tensor& a) {
  const Tensor want = gradient_by_differences(loss, a);
  expect_eager_and_traced(tf::grad(loss), a, want, 1e-6);
  expect_close(tf::grad(loss)(tf::cast(a, tf::float32)), tf::cast(want, tf::float32), 1e-4);
}

void expect_right_or_nan(const Tensor& got, const Tensor& want) {
  expect_close(tf::where(tf::is_nan(got), want, got), want, 1e-4);
}

double relative_error(const Tensor& got, const Tensor& want) {
  return (tf::norm(tf::cast(got, want.dtype()) - want) / tf::norm(want)).item<double>();
}

/// Compares the float32 gradient with the float64 one, for which the gaps between the values are far above rounding.
void expect_single_precision_gradient(const UnaryFunction& loss, const Tensor& a, double tolerance) {
  CHECK(relative_error(tf::grad(loss)(tf::cast(a, tf::float32)), tf::grad(loss)(a)) < tolerance);
}

}  // namespace

TEST_CASE("the polar factor has its true derivative at repeated singular values", "[linalg]") {
  for (const auto& [rows, columns] : {std::pair{3, 3}, {5, 3}, {3, 4}}) {
    for (const double gap : {0.0, 1e-15, 1e-13, 1e-10, 1e-7, 1e-4}) {
      CAPTURE(rows, columns, gap);
      for (const Tensor& a : {with_singular_values({1 + gap, 1, 1 - gap}, rows, columns),
                              with_singular_values({2, 1 + gap, 1}, rows, columns)}) {
        const UnaryFunction loss = weighted(polar_factor, values(a.shape()));
        const Tensor want = gradient_by_differences(loss, a);
        const Tensor direction = values(a.shape());
        expect_eager_and_traced(tf::grad(loss), a, want, 1e-6);
        expect_close(tf::grad(loss)(a * 1e-200) * 1e-200, want, 1e-6);
        expect_close(tf::grad(loss)(a * 1e200) * 1e200, want, 1e-6);
        expect_close(tf::jvp(&polar_factor, a, direction).second, central_difference(polar_factor, a, direction), 1e-6);
      }
    }
  }
  const auto checking = tf::check_numerics();
  expect_true_gradient(weighted(polar_factor, values({3, 3})), tf::eye(3, tf::float64));
}

TEST_CASE("rounding is not mistaken for a loss that depends on the basis", "[linalg]") {
  for (const tf::DType dtype : {tf::float32, tf::float64}) {
    for (const auto& [count, size] : {std::pair{2000, 2}, {2000, 3}, {200, 8}, {4, 64}}) {
      CAPTURE(dtype, size);
      const Tensor rotations = la::qr(values({count, size, size}, -1, 1, dtype)).q;
      const Tensor weights = values({count, size, size}, -1, 1, dtype);
      const Tensor want = 0.5 * (weights - tf::matmul(times_transposed(rotations, weights), rotations));
      expect_close(tf::grad(weighted(polar_factor, weights))(rotations), want, dtype == tf::float32 ? 1e-4 : 1e-12);
    }
  }
}

TEST_CASE("other losses that the factors determine have their true gradient", "[linalg]") {
  const auto nearest_rotation = [](const Tensor& a) {
    const auto [s, u, v] = la::svd(a);
    const Tensor last = tf::cast(tf::one_hot(tf::constant(2), 3), a.dtype());
    return times_transposed(u * (1 + last * (la::det(times_transposed(u, v)) - 1)), v);
  };
  expect_true_gradient(weighted(nearest_rotation, values({3, 3})), with_singular_values({1, 1, 0}, 3, 3));
  expect_true_gradient(weighted(reconstruction, values({3, 3})), with_singular_values({2, 1, 0}, 3, 3));

  const auto polar_and_scale = [](const Tensor& a) {
    const auto [s, u, v] = la::svd(a);
    return times_transposed(u, v) * tf::reduce_sum(s);
  };
  expect_true_gradient(weighted(polar_and_scale, values({3, 3})), tf::eye(3, tf::float64));

  const auto projector = [](const Tensor& a) {
    const Tensor lowest = la::eigh(symmetric(a)).v(tf::all, tf::Slice{0, 2});
    return times_transposed(lowest, lowest);
  };
  expect_true_gradient(weighted(projector, values({4, 4})), with_eigenvalues({1, 1, 3, 3}));

  const auto squared_values = [](const Tensor& a) { return tf::reduce_sum(tf::square(la::svdvals(a))); };
  expect_true_gradient(squared_values, with_singular_values({2, 0, 0}, 4, 3));
  const auto from_orthogonal = [](const Tensor& a) { return tf::reduce_sum(tf::square(la::svdvals(a) - 1)); };
  expect_true_gradient(from_orthogonal, orthonormal(6, 6));
  const auto log_determinant = [](const Tensor& a) { return tf::reduce_sum(tf::log(la::eigvalsh(symmetric(a)))); };
  expect_true_gradient(log_determinant, with_eigenvalues({1, 1, 5, 5}));
}

TEST_CASE("repeated values that the loss does not touch are no obstacle", "[linalg]") {
  const auto rank_one = [](const Tensor& a) {
    const auto [s, u, v] = la::svd(a);
    const tf::Slice first{0, 1};
    return times_transposed(u(tf::all, first) * s(0), v(tf::all, first));
  };
  const auto top_eigenpair = [](const Tensor& a) {
    const auto [e, v] = la::eigh(symmetric(a));
    return times_transposed(v(tf::all, tf::Slice{2}) * e(2), v(tf::all, tf::Slice{2}));
  };
  const std::pair<UnaryFunction, Tensor> cases[] = {{rank_one, with_singular_values({3, 1, 1}, 3, 3)},
                                                    {rank_one, with_singular_values({3, 0, 0}, 5, 3)},
                                                    {rank_one, la::diag(tf::constant({3.0, 0.0, 0.0}))},
                                                    {top_eigenpair, with_eigenvalues({1, 1, 3})},
                                                    {top_eigenpair, la::diag(tf::constant({0.0, 0.0, 3.0}))}};
  for (const auto& [function, a] : cases) {
    const UnaryFunction loss = weighted(function, values(a.shape()));
    const Tensor direction = values(a.shape());
    expect_true_gradient(loss, a);
    expect_close(tf::jvp(function, a, direction).second, central_difference(function, a, direction), 1e-6);
    expect_right_or_nan(tf::hvp(loss, a, direction), central_difference(tf::grad(loss), a, direction, 1e-3));
  }
}

TEST_CASE("gradients that the factors determine have true derivatives of their own", "[linalg]") {
  const auto top_projector = [](const Tensor& a) {
    const Tensor top = la::eigh(symmetric(a)).v(tf::all, tf::Slice{2});
    return times_transposed(top, top);
  };
  const auto largest = [](const Tensor& a) { return la::svdvals(a)(0); };
  const std::pair<UnaryFunction, Tensor> cases[] = {{polar_factor, tf::eye(3, tf::float64)},
                                                    {polar_factor, with_singular_values({1, 1, 1}, 5, 3)},
                                                    {polar_factor, with_singular_values({2, 1, 1}, 3, 4)},
                                                    {top_projector, with_eigenvalues({1, 1, 3})},
                                                    {top_projector, with_eigenvalues({0, 0, 3, 3})},
                                                    {largest, with_singular_values({3, 0, 0}, 4, 3)}};
  int number = 0;
  for (const auto& [function, a] : cases) {
    INFO("case " << number);
    ++number;
    const Tensor direction = values(a.shape());
    const UnaryFunction loss = weighted(function, values(function(a).shape()));
    const UnaryFunction second = [&](const Tensor& t) { return tf::hvp(loss, t, direction); };
    expect_eager_and_traced(second, a, central_difference(tf::grad(loss), a, direction, 1e-4), 1e-5);
    expect_right_or_nan(tf::grad(weighted(second, direction))(a), extrapolated_difference(second, a, direction));
  }
}

TEST_CASE("a derivative that the factors do not determine is never a wrong number", "[linalg]") {
  const auto squared_eigenvalues = [](const Tensor& a) { return tf::square(la::eigvalsh(symmetric(a))); };
  const Tensor identity = tf::eye(3, tf::float64);
  const std::pair<UnaryFunction, Tensor> cases[] = {
      {logarithm, identity},
      {logarithm, 2 * identity},
      {logarithm, with_eigenvalues({1, 1, 2})},
      {logarithm, with_eigenvalues({2, 2 + 1e-13, 3})},
      {logarithm, la::diag(tf::constant({2.0, 2 + 1e-15, 3.0}))},
      {reconstruction, identity},
      {reconstruction, 0 * identity},
      {reconstruction, la::diag(tf::constant({1.0, 0.0, 0.0}))},
      {reconstruction, tf::constant({{1.0, 0.0}, {0.0, 0.0}, {0.0, 0.0}})},
      {reconstruction, with_singular_values({2, 1, 0}, 3, 5)}};
  int number = 0;
  for (const auto& [function, a] : cases) {
    INFO("case " << number);
    ++number;
    // One element, or the plain sum, is the loss most easily mistaken for one that does not depend on the basis.
    tf::Tensors choices = tf::unstack(tf::eye(a.size(), tf::float64));
    choices.push_back(tf::ones({a.size()}, tf::float64));
    choices.push_back(values({a.size()}));
    for (const Tensor& choice : choices) {
      const Tensor weights = tf::reshape(choice, a.shape());
      const UnaryFunction loss = weighted(function, weights);
      expect_right_or_nan(tf::grad(loss)(a), gradient_by_differences(loss, a));
      expect_right_or_nan(tf::jvp(function, a, weights).second, central_difference(function, a, weights));
    }
  }

  const Tensor direction = values({3, 3});
  const auto frobenius = [&](const Tensor& a) { return tf::reduce_sum(squared_eigenvalues(a)); };
  expect_right_or_nan(tf::hvp(frobenius, 3 * identity, direction), 2 * symmetric(direction));
  const auto distance = [&](const Tensor& a) { return tf::reduce_sum(tf::square(reconstruction(a) - identity)); };
  expect_right_or_nan(tf::hvp(distance, identity, direction), 2 * direction);
  // On the subspace of the repeated values, the symmetric part of these weights is a multiple of the identity. That
  // holds only at this very matrix, so it does not carry over to the second derivative.
  const UnaryFunction linear =
      weighted(reconstruction, tf::constant({{2.0, 1.0, 3.0}, {-1.0, 1.0, 0.0}, {4.0, 0.0, 1.0}}));
  expect_right_or_nan(tf::hvp(linear, la::diag(tf::constant({2.0, 1.0, 1.0})), direction), 0 * direction);
}

TEST_CASE("a derivative that does not exist is NaN, in its own matrix only", "[linalg]") {
  const UnaryFunction losses[] = {[](const Tensor& a) { return la::eigvalsh(a)(tf::all, 0); },
                                  [](const Tensor& a) { return la::eigh(a).v(tf::all, tf::all, 0); },
                                  [](const Tensor& a) { return la::svdvals(a)(tf::all, 2); },
                                  [](const Tensor& a) { return la::svd(a).u(tf::all, tf::all, 2); }};
  const Tensor batch = tf::stack({with_eigenvalues({1, 1, 2}), tf::eye(3, tf::float64), with_eigenvalues({1, 2, 3})});
  for (const UnaryFunction& loss : losses) {
    for (const Tensor& slopes : {tf::grad(loss)(batch), tf::jvp(loss, batch, values({3, 3, 3})).second}) {
      CHECK(has_nan(slopes(0)));
      CHECK(has_nan(slopes(1)));
      CHECK(!has_nan(slopes(2)));
    }
  }
  CHECK(has_nan(tf::grad(weighted(polar_factor, values({3, 3})))(with_singular_values({1, 0, 0}, 3, 3))));
  CHECK(has_nan(tf::grad(weighted(polar_factor, values({4, 2})))(with_singular_values({1, 0}, 4, 2))));
  CHECK(has_nan(tf::grad(&la::svdvals)(with_singular_values({1, 0}, 2, 2))));
}

TEST_CASE("small values are not repeated just because another is large", "[linalg]") {
  const auto log_eigenvalues = [](const Tensor& a) { return tf::log(la::eigvalsh(a)); };
  const auto log_singular_values = [](const Tensor& a) { return tf::log(la::svdvals(a)); };
  for (const float largest : {1e6F, 1e10F, 1e30F}) {
    CAPTURE(largest);
    const Tensor diagonal = tf::constant({largest, 2.0F, 1.0F});
    const Tensor a = la::diag(diagonal);
    expect_eager_and_traced(tf::grad(log_eigenvalues), a, la::diag(1 / diagonal));
    expect_eager_and_traced(tf::grad(log_singular_values), a, la::diag(1 / diagonal));
    expect_close(tf::grad(&la::svdvals)(a), tf::eye(3));
    expect_values(tf::grad([](const Tensor& t) { return logarithm(t)(1, 2); })(a)(1, 2), {std::log(2.0) / 2});
  }
  // LAPACK resolves the two small eigenvalues, but their exponentials are equal in float32.
  const auto exponential = [](const Tensor& a) {
    const auto [e, v] = la::eigh(symmetric(a));
    return times_transposed(v * tf::exp(e), v)(0, 1);
  };
  expect_right_or_nan(tf::grad(exponential)(la::diag(tf::constant({1e-8F, 2e-8F, 1.0F})))(0, 1), tf::constant(0.5F));
}

TEST_CASE("eigenvalues that overflow are not repeated", "[linalg]") {
  const Tensor a = tf::constant({{1.0F, 1.0F}, {1.0F, -1.0F}});
  expect_close(tf::abs(la::eigh(a * 3e38).v), tf::abs(la::eigh(a).v));
}

TEST_CASE("ordinary float32 matrices with a wide spectrum have gradients", "[linalg]") {
  for (const int size : {50, 200}) {
    const auto log_determinant = [size](const Tensor& length) {  // Of a Gaussian process's kernel matrix.
      const Tensor x = tf::cast(tf::range(size), length.dtype()) / size;
      const Tensor kernel = tf::exp(-tf::square(x - tf::expand_dims(x, 1)) / length);
      return tf::log(la::eigvalsh(kernel + 0.01 * tf::eye(size, length.dtype())));
    };
    expect_single_precision_gradient(log_determinant, tf::constant(0.1), 1e-3);
  }
  expect_single_precision_gradient(&la::svdvals, values({128, 128}) + 100, 0.05);

  const auto whitening = [](const Tensor& x) {
    const auto [e, v] = la::eigh(tf::matmul(x, x, {.transpose_a = true}));
    return times_transposed(v * tf::rsqrt(e), v);
  };
  const Tensor scales = tf::concat({tf::constant({100.0}), tf::ones({63}, tf::float64)}, 0);
  const Tensor samples = values({256, 64}) * scales;
  expect_single_precision_gradient(weighted(whitening, values({64, 64})), samples, 1e-4);
}

TEST_CASE("small values that differ only by the rounding of a large one are repeated", "[linalg]") {
  const auto smallest = [](const Tensor& a) { return la::eigvalsh(a)(0); };
  for (const tf::DType dtype : {tf::float32, tf::float64}) {
    CHECK(has_nan(tf::grad(smallest)(tf::ones({3, 3}, dtype))));
    for (int trial = 0; trial < 100; ++trial) {
      CHECK(has_nan(tf::grad(smallest)(tf::cast(with_eigenvalues({1, 1, 1000}), dtype))));
      CHECK(has_nan(tf::grad(&la::svdvals)(tf::cast(with_singular_values({1, 0}, 2, 2), dtype))));
    }
  }
}

TEST_CASE("a second derivative near repeated values has correct digits or is NaN", "[linalg]") {
  const Tensor direction = tf::constant({{1.0, 2.0}, {6.0, 3.0}});
  const Tensor identity = tf::eye(2, tf::float64);
  const UnaryFunction loss = weighted(logarithm, direction);
  const UnaryFunction off_diagonal = [](const Tensor& a) { return logarithm(a)(0, 1); };
  for (const auto& [dtype, wide_gap] : {std::pair{tf::float32, 5e-3}, {tf::float64, 1e-6}}) {
    for (int halvings = 6; halvings < 50; ++halvings) {
      const double gap = std::ldexp(1, -halvings);
      CAPTURE(dtype, gap);
      const auto check = [&, dtype = dtype, wide_gap = wide_gap](const UnaryFunction& f, const Tensor& split,
                                                                 const Tensor& want) {
        const Tensor a = tf::cast(identity + gap * split, dtype);
        const Tensor along = tf::cast(direction, dtype);
        for (const Tensor& got : {tf::hvp(f, a, along), tf::jvp(tf::grad(f), a, along).second}) {
          if (gap > wide_gap || !has_nan(got)) CHECK(relative_error(got, want) < 0.25);
        }
      };
      check(loss, tf::constant({{0.5, 0.3}, {0.3, -0.5}}), tf::constant({{-17.0, -16.0}, {-16.0, -25.0}}));
      check(off_diagonal, la::diag(tf::constant({1.0, 0.0})), tf::constant({{-2.0, -1.0}, {-1.0, -2.0}}));
    }
  }
}

TEST_CASE("second derivatives in which nothing cancels survive a small gap", "[linalg]") {
  const auto top_projector = [](const Tensor& a) {
    const Tensor top = la::eigh(symmetric(a)).v(tf::all, tf::Slice{2});
    return times_transposed(top, top);
  };
  const Tensor direction = values({3, 3});
  for (const double gap : {1e-2, 3e-3, 1e-3, 5e-4, 2e-4}) {
    for (const UnaryFunction& function : {UnaryFunction(polar_factor), UnaryFunction(top_projector)}) {
      CAPTURE(gap);
      const UnaryFunction loss = weighted(function, values({3, 3}));
      const Tensor a = with_eigenvalues({0.5, 1, 1 + gap});
      const Tensor got = tf::hvp(loss, tf::cast(a, tf::float32), tf::cast(direction, tf::float32));
      CHECK(relative_error(got, tf::hvp(loss, a, direction)) < 0.05);
    }
  }
}

TEST_CASE("the vectors of repeated values are orthonormal and multiply back to their matrix", "[linalg]") {
  const Tensor square = la::diag(tf::constant({2.0, 2.0, 0.0, 0.0}));
  const Tensor tall = tf::concat({square, 0 * square}, 0);
  for (const Tensor& a : {square, tall, tf::transpose(tall), 0 * tall}) {
    expect_close(reconstruction(a), a, 1e-14);
    for (const bool full : {false, true}) {
      const auto [s, u, v] = la::svd(a, {.full_matrices = full});
      for (const Tensor& q : {u, v}) {
        expect_close(tf::matmul(q, q, {.transpose_a = true}), tf::eye(q.shape()[1], tf::float64), 1e-14);
      }
    }
  }
  const auto [e, v] = la::eigh(square);
  expect_close(times_transposed(v * e, v), square, 1e-14);
  expect_close(times_transposed(v, v), tf::eye(4, tf::float64), 1e-14);
}

TEST_CASE("jvp of a function that treats repeated values alike is true", "[linalg]") {
  const Tensor direction = tf::constant({{1.0, 2.0}, {2.0, 3.0}});
  const auto slope_of = [&](const auto& f) { return tf::jvp(f, tf::eye(2, tf::float64), direction).second; };
  const auto eigenvalues = [](const Tensor& a) { return tf::linalg::eigvalsh(a); };
  expect_values(slope_of([](const Tensor& a) { return tf::reduce_sum(tf::linalg::svdvals(a)); }), {4});
  expect_values(slope_of([&](const Tensor& a) { return tf::reduce_sum(tf::square(eigenvalues(a))); }), {8});
  expect_values(slope_of([&](const Tensor& a) { return tf::reduce_sum(tf::log(eigenvalues(a))); }), {4});
  CHECK(tf::reduce_all(tf::is_nan(slope_of(eigenvalues))).item<bool>());
}
