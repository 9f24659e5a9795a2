// LU factors, vectors as right-hand sides, tridiagonal systems and least squares.
#include <algorithm>
#include <cmath>
#include <functional>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/cumulative.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/linalg.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/transform/scan.hpp"
#include "tapeflow/transform/vmap.hpp"
#include "test/ops/linalg/derivatives.hpp"
#include "test/ops/table/rows.hpp"
#include "test/support/expect.hpp"
#include "test/support/plan_passes.hpp"

namespace {

namespace la = tf::linalg;
using tf::Tensor;
using Solver = std::function<Tensor(const Tensor&, const Tensor&)>;

constexpr double kNan = NAN;

Tensor regular(const tf::Shape& shape) { return values(shape, -1, 1) + 3 * tf::eye(shape[-1], tf::float64); }

Tensor solve_by_lu(const Tensor& a, const Tensor& rhs) {
  const auto [lu, p] = la::lu(a);
  return la::lu_solve(lu, p, rhs);
}

Tensor with_unknown_extents(const Solver& solver, const Tensor& a, const Tensor& rhs) {
  const tf::Graph graph;
  const auto building = graph.as_default();
  const Tensor fed_a = tf::placeholder(a.dtype(), std::vector<int64_t>(a.rank(), -1));
  const Tensor fed_rhs = tf::placeholder(rhs.dtype(), std::vector<int64_t>(rhs.rank(), -1));
  return tf::Session(graph).run(tf::Tensors{solver(fed_a, fed_rhs)}, {{fed_a, a}, {fed_rhs, rhs}})[0];
}

Tensor dense_from(const Tensor& diagonals) {
  const int64_t n = diagonals.shape()[-1];
  const Tensor offsets = tf::range(n) - tf::expand_dims(tf::range(n), -1);
  const auto band = [&](int row) {
    return tf::where(offsets == 1 - row, diagonals(tf::ellipsis, row, tf::all, tf::newaxis), 0);
  };
  return band(0) + band(1) + band(2);
}

/// A matrix with those singular values, and singular vectors in general position.
Tensor with_singular_values(int64_t rows, int64_t columns, const std::vector<double>& s) {
  const auto vectors = [&](int64_t length) { return la::qr(values({length, std::ssize(s)})).q; };
  const Tensor u = vectors(rows);
  return tf::matmul(u * tf::constant(s), vectors(columns), {.transpose_b = true});
}

}  // namespace

TEST_CASE("the LU factors multiply back to the permuted matrix", "[linalg][lu]") {
  for (const tf::DType dtype : {tf::float32, tf::float64}) {
    for (const int64_t n : {0, 1, 3, 32, 33, 100}) {
      CAPTURE(n);
      const Tensor a = values({2, n, n}, -1, 1, dtype);
      const auto [lu, p] = la::lu(a);
      const Tensor l = la::band_part(lu, -1, 0) - la::band_part(lu, 0, 0) + tf::eye(n, dtype);
      CHECK(p.dtype() == tf::int32);
      CHECK(tf::reduce_all(tf::abs(l) <= 1).item<bool>());
      expect_close(tf::matmul(l, la::band_part(lu, 0, -1)), tf::gather(a, p, {.batch_dims = 1}),
                   dtype == tf::float32 ? 2e-5 : 1e-13);
    }
  }
}

TEST_CASE("lu throws neither for a singular matrix nor for NaN", "[linalg][lu]") {
  const auto [lu, p] = la::lu(tf::constant(
      {{{1.0, 2.0}, {2.0, 4.0}}, {{0.0, 1.0}, {0.0, 2.0}}, {{1.0, kNan}, {2.0, 1.0}}, {{1e-320, 0.0}, {2e-320, 2.0}}}));
  expect_values(lu, {2, 4, 0.5, 0, 0, 1, 0, 2, kNan, kNan, kNan, kNan, 0, 2, 0.5, -1}, 1e-15);
  expect_values(p, {1, 0, 0, 1, 0, 1, 1, 0});
  expect_error([] { solve_by_lu(tf::ones({2, 2}), tf::ones({2})); }, {"singular"});

  // Only a zero pivot that elimination divides by takes the derivative away.
  const auto factors = [](const Tensor& a) { return la::lu(a).lu; };
  expect_right_derivatives(factors, tf::constant({{1.0, 2.0}, {2.0, 4.0}}), 2);
  CHECK(tf::reduce_any(tf::is_nan(tf::grad(factors)(tf::constant({{0.0, 1.0}, {0.0, 2.0}})))).item<bool>());
}

TEST_CASE("lu_solve agrees with solve, and broadcasts", "[linalg][lu]") {
  const Tensor a = values({2, 3, 3});
  for (const tf::Shape& shape : {tf::Shape{3}, {2, 3}, {2, 3, 4}, {2, 3, 0}}) {
    const Tensor rhs = values(shape);
    expect_close(solve_by_lu(a, rhs), la::solve(a, rhs), 1e-12);
    expect_close(with_unknown_extents(solve_by_lu, a, rhs), la::solve(a, rhs), 1e-12);
  }
  const Tensor many = values({5, 1, 3, 2});
  expect_close(solve_by_lu(a, many), tf::matmul(la::inv(a), many), 1e-12);
  expect_close(solve_by_lu(a(0), many), tf::matmul(la::inv(a(0)), many), 1e-12);
  const Tensor vectors = values({2, 3});
  expect_close(tf::vmap(solve_by_lu)(a, vectors), la::solve(a, vectors), 1e-12);
  expect_right_derivatives(solve_by_lu, std::tuple(tf::reverse(regular({3, 3}), 0), values({3})), 3);
  expect_right_derivatives(solve_by_lu, std::tuple(tf::reverse(regular({2, 3, 3}), 1), values({3})), 2);

  expect_error([&] { solve_by_lu(a(0), values({4})); }, {"lu_solve", "3 rows", "[4, 1]"});
  expect_error([&] { with_unknown_extents(solve_by_lu, a(0), values({4})); }, {"lu_solve", "3 rows, not 4"});
  expect_error([&] { solve_by_lu(a, values({3, 3, 1})); }, {"lu_solve", "broadcast"});
  expect_error([&] { solve_by_lu(a, tf::ones({3})); }, {"lu_solve", "float32"});
  expect_error([&] { la::lu_solve(a, ints({0, 1, 2}), vectors); }, {"lu_solve", "int32[3]"});
  expect_error([&] { la::lu(values({2, 3})); }, {"Lu", "square"});
}

TEST_CASE("lu_solve checks its factors, eagerly and in a small program", "[linalg][lu]") {
  const Tensor rhs = tf::constant({1e308, 0.0});
  const Solver once = [&](const Tensor& lu, const Tensor& p) { return la::lu_solve(lu, p, rhs); };
  const Solver looped = tf::function([&](const Tensor& lu, const Tensor& p) {
    return tf::for_loop(
        2, [&](const Tensor& /*i*/, const Tensor& x) { return la::lu_solve(lu, p, x); }, rhs);
  });
  const Tensor identity = tf::eye(2, tf::float64);
  for (const Solver& solve : {once, looped}) {
    expect_error([&] { solve(identity, ints({1, 1})); }, {"lu_solve", "permutation", "lacks 0"});
    expect_error([&] { solve(identity, ints({0, 2})); }, {"lu_solve", "lacks 1"});
    expect_error([&] { solve(identity, ints({-1, 0})); }, {"lu_solve", "lacks 1"});
    expect_error([&] { solve(la::diag(tf::constant({1.0, 0.0})), ints({0, 1})); }, {"lu_solve", "singular"});
    for (const double bad : {HUGE_VAL, kNan}) {
      expect_values(solve(la::diag(tf::constant({bad, 1.0})), ints({0, 1})), {kNan, kNan});
      expect_values(solve(la::diag(tf::constant({bad, 0.0})), ints({0, 1})), {kNan, kNan});
    }
    const auto [overflowed, p] = la::lu(1e308 * tf::constant({{1.0, 1.0}, {-1.0, 1.0}}));
    expect_values(solve(overflowed, p), {kNan, kNan});
  }

  const Tensor batch = tf::stack({identity, la::diag(tf::constant({1.0, HUGE_VAL}))});
  expect_values(once(batch, tf::constant({{1, 0}, {1, 0}})), {0, 1e308, kNan, kNan});
  expect_error([&] { once(batch, tf::constant({{1, 0}, {0, 0}})); }, {"lacks 1", "matrix 1 of the batch"});
}

TEST_CASE("a loop over small LU solves runs no kernel", "[linalg][lu]") {
  const auto iterate = [](const Tensor& a, const Tensor& start) {
    return tf::for_loop(
        3, [&](const Tensor& /*i*/, const Tensor& x) { return solve_by_lu(a + x, x); }, start);
  };
  const Tensor a = tf::reverse(regular({3, 3}), 0);
  const Tensor start = values({3}, -0.5, 0.5);
  const auto traced = tf::function(iterate);
  expect_close(traced(a, start), iterate(a, start), 1e-13);
  const std::vector<std::string> kernels = kernels_run_by([&] { traced(a, start); });
  CAPTURE(kernels);
  CHECK(kernels.size() == 1);
}

TEST_CASE("solvers take vectors wherever they cannot be mistaken for matrices", "[linalg]") {
  const Tensor a = regular({3, 3, 3});
  const Tensor one = values({3});
  const Tensor each = values({3, 3});
  const Solver solve = [](const Tensor& matrix, const Tensor& rhs) { return la::solve(matrix, rhs); };
  expect_close(la::matvec(a(0), la::solve(a(0), one)), one, 1e-13);
  expect_close(la::matvec(a, la::solve(a, each)), each, 1e-13);
  expect_close(la::solve(a, one), la::solve(a, tf::stack({one, one, one})), 0);
  expect_close(la::solve(a, one, {.adjoint = true}), la::solve(la::matrix_transpose(a), one), 1e-13);
  expect_close(with_unknown_extents(solve, a, one), la::solve(a, one), 0);
  expect_right_derivatives(solve, std::tuple(a, one), 2);
  expect_error([&] { la::solve(a, values({2, 3})); }, {"MatrixSolve", "batch"});
  expect_error([&] { la::solve(a, values({1})); }, {"MatrixSolve", "3 rows"});

  const Tensor lower = la::band_part(a, -1, 0);
  expect_close(la::triangular_solve(a, one), la::solve(lower, one), 1e-13);
  expect_close(la::cholesky_solve(a, one), la::solve(tf::matmul(lower, lower, {.transpose_b = true}), one), 1e-13);
  // Their batch axes broadcast, so two axes are one matrix for the whole batch.
  expect_close(la::triangular_solve(a, each), tf::matmul(la::inv(lower), each), 1e-13);
}

TEST_CASE("tridiagonal_solve agrees with the dense solver", "[linalg][tridiagonal]") {
  for (const int64_t n : {0, 1, 2, 3, 40}) {
    CAPTURE(n);
    const Tensor diagonals = values({2, 3, n});
    for (const tf::Shape& shape : {tf::Shape{n}, {2, n}, {2, n, 3}}) {
      const Tensor rhs = values(shape);
      expect_close(la::tridiagonal_solve(diagonals, rhs), la::solve(dense_from(diagonals), rhs), 1e-10);
    }
  }

  // This one needs pivoting, and its corners must not be read.
  const Tensor swapping = tf::constant({{2.0, kNan}, {0.0, 0.0}, {kNan, 4.0}});
  const auto solve = [](const Tensor& diagonals) { return la::tridiagonal_solve(diagonals, tf::constant({2.0, 8.0})); };
  expect_values(solve(swapping), {2, 1});
  expect_values(tf::grad(solve)(swapping), {-0.5, 0, -1, -0.25, 0, -0.5});
  expect_values(solve(tf::stack({swapping + HUGE_VAL, swapping})), {kNan, kNan, 2, 1});
}

TEST_CASE("the outer diagonals may have their unread elements or not", "[linalg][tridiagonal]") {
  const Tensor diagonals = values({3, 4});
  const Tensor rhs = values({4});
  const Tensor want = la::tridiagonal_solve(diagonals, rhs);
  const Solver with_superdiag = [&](const Tensor& superdiag, const Tensor& b) {
    return la::tridiagonal_solve(superdiag, diagonals(1), diagonals(2, tf::Slice{1}), b);
  };
  for (const Tensor& superdiag : {diagonals(0), diagonals(0, tf::Slice{0, 3})}) {
    expect_close(with_superdiag(superdiag, rhs), want, 0);
    expect_close(with_unknown_extents(with_superdiag, superdiag, rhs), want, 0);
    expect_right_derivatives(with_superdiag, std::tuple(superdiag, rhs), 3);
  }
  expect_error([&] { with_superdiag(values({2}), rhs); }, {"tridiagonal_solve", "superdiag", "[2]", "[4]"});
  expect_error([&] { with_unknown_extents(with_superdiag, values({2}), rhs); });
  expect_error([&] { la::tridiagonal_solve(values({4, 4}), rhs); }, {"TridiagonalSolve", "[..., 3, n]"});
  expect_error([&] { la::tridiagonal_solve(diagonals, values({5})); }, {"TridiagonalSolve", "4 rows"});
}

TEST_CASE("a singular tridiagonal matrix is refused, and a long ill-conditioned one is not", "[linalg][tridiagonal]") {
  expect_error([] { la::tridiagonal_solve(tf::ones({3, 2}), tf::ones({2})); }, {"TridiagonalSolve", "is singular"});
  for (const tf::DType dtype : {tf::float32, tf::float64}) {
    // A chain of springs with free ends.
    const Tensor springs = values({49}, 0.1, 1, dtype);
    const Tensor sums = tf::pad(springs, {{0, 1}}) + tf::pad(springs, {{1, 0}});
    expect_error([&] { la::tridiagonal_solve(-springs, sums, -springs, sums); }, {"singular"});

    // With fixed ends and a uniform load it sags in a parabola. A dense gradient would take 40 GB.
    constexpr int64_t kLength = 100'000;
    const Tensor ones = tf::ones({kLength}, dtype);
    const Tensor position = tf::cumsum(ones);
    const Tensor parabola = position * (kLength + 1 - position) / 2;
    const auto sag = [&](const Tensor& middle) { return la::tridiagonal_solve(-ones, middle, -ones, ones); };
    expect_close(sag(2 * ones), parabola, 1e-6);
    expect_close(tf::grad(sag)(2 * ones), -parabola * parabola, 1e-6);
  }
}

TEST_CASE("a singular tridiagonal matrix is refused if its pivots lose their digits slowly", "[linalg][tridiagonal]") {
  // The generators of random walks with a drift, whose rows sum to zero.
  for (const tf::DType dtype : {tf::float32, tf::float64}) {
    for (const int64_t n : {20, 30, 200}) {
      for (const auto& [up, down] : {std::pair(1, 3), {3, 1}, {3, 7}, {1, 10}}) {
        CAPTURE(n, up, down);
        const Tensor above = up * tf::ones({n - 1}, dtype);
        const Tensor below = down * tf::ones({n - 1}, dtype);
        const Tensor sums = tf::pad(above, {{0, 1}}) + tf::pad(below, {{1, 0}});
        expect_error([&] { la::tridiagonal_solve(above, -sums, below, sums); }, {"singular"});
        expect_error([&] { la::tridiagonal_solve(below, -sums, above, sums); }, {"singular"});
      }
    }
  }
}

TEST_CASE("lstsq overflows and underflows only where its solution does", "[linalg][pinv]") {
  const auto solve = [](double first, double second, const Tensor& rhs) {
    return la::lstsq(la::diag(tf::constant({first, second})), rhs, {.rcond = 0});
  };
  const Tensor rhs = tf::constant({{1e300, 1e290}, {1e300, 1e-15}});
  const Tensor want = tf::constant({{1.0, 1e-10}, {1e10, 1e-305}});
  expect_values(solve(1e300, 1e290, rhs) / want, {1, 1, 1, 1}, 1e-14);
  expect_values(solve(1e300, 1e200, tf::constant({1e300, 1e300})), {1, 1e100}, 1e-14);
  expect_values(la::lstsq(tf::fill({4, 1}, 1e308), tf::fill({4}, 1e308)), {1}, 1e-14);
  expect_values(la::lstsq(tf::constant({{1e-200}, {0.0}}), tf::constant({1.0, 1e200})), {1e200}, 1e-14);
}

TEST_CASE("pinv meets Penrose's conditions at every shape and rank", "[linalg][pinv]") {
  for (const tf::DType dtype : {tf::float32, tf::float64}) {
    for (const tf::Shape& sizes : {tf::Shape{5, 3, 3}, {3, 5, 3}, {6, 5, 2}, {4, 4, 0}, {0, 3, 0}, {3, 0, 0}}) {
      INFO("rows, columns and rank " << to_string(sizes));
      const double tolerance = dtype == tf::float32 ? 1e-4 : 1e-12;
      const Tensor left = values({2, sizes[0], sizes[2]}, -1, 1, dtype);
      const Tensor a = tf::matmul(left, values({2, sizes[2], sizes[1]}, -1, 1, dtype));
      const Tensor p = la::pinv(a);
      const Tensor ap = tf::matmul(a, p);
      const Tensor pa = tf::matmul(p, a);
      expect_close(tf::matmul(ap, a), a, tolerance);
      expect_close(tf::matmul(pa, p), p, tolerance);
      expect_close(la::matrix_transpose(ap), ap, tolerance);
      expect_close(la::matrix_transpose(pa), pa, tolerance);
      const Tensor rhs = values({2, sizes[0]}, -1, 1, dtype);
      expect_close(la::lstsq(a, rhs), la::matvec(p, rhs), tolerance);
    }
  }
  expect_values(la::lstsq(tf::ones({3, 2}, tf::float64), tf::constant({1.0, 2.0, 3.0})), {1, 1}, 1e-15);
  expect_values(la::pinv(tf::fill({2, 2}, 1e308)) * 1e308, {0.25, 0.25, 0.25, 0.25}, 1e-13);
  expect_values(la::pinv(tf::constant({{{1.0, kNan}}, {{2.0, 0.0}}})), {kNan, kNan, 0.5, 0});
  expect_values(la::lstsq(tf::constant({{HUGE_VAL, 1.0}}), tf::constant({1.0})), {kNan, kNan});
  expect_values(la::pinv(la::diag(tf::constant({4.0, 1.0})), {.rcond = 0.3}), {0.25, 0, 0, 0});
  expect_error([] { la::pinv(tf::eye(2), {.rcond = -1}); }, {"pinv", "rcond", "-1"});
  expect_error([] { la::lstsq(tf::ones({3, 2}), tf::ones({2})); }, {"MatrixLstsq", "3 rows"});
}

TEST_CASE("lstsq does not square the condition number, and leaves a small residual", "[linalg][pinv]") {
  const Tensor a = with_singular_values(20, 4, {1, 1e-3, 1e-7, 1e-11});
  const Tensor x = values({4});
  const Tensor rhs = la::matvec(a, x);
  expect_close(la::lstsq(a, rhs), x, 1e-4);
  expect_close(la::matvec(a, la::lstsq(a, rhs)), rhs, 1e-14);
}

TEST_CASE("a long float32 matrix keeps its small singular values, and needs no large square", "[linalg][pinv]") {
  constexpr int64_t kRows = 100'000;
  const Tensor scales = tf::constant({1.0F, 1e-2F, 1e-5F});
  const Tensor a = values({kRows, 3}, -1, 1, tf::float32) * scales;
  expect_values(la::lstsq(a, la::matvec(a, 1 / scales)) * scales, {1, 1, 1});
  expect_values(la::lstsq(tf::fill({kRows, 2}, 0.1F), tf::ones({kRows})), {5, 5});

  // Both functions are homogeneous of degree -1, so Euler's theorem gives their derivatives along the matrix.
  const Tensor tall = values({kRows, 3});
  for (const Tensor& matrix : {tall, tf::transpose(tall)}) {
    const Tensor rhs = values({matrix.shape()[0]});
    const auto invert = [](const Tensor& m) { return la::pinv(m, {.rcond = 1e-3}) * kRows; };
    const auto solve = [&](const Tensor& m) { return la::lstsq(m, rhs) * kRows; };
    expect_close(tf::jvp(invert, matrix, matrix).second, -invert(matrix), 1e-10);
    expect_close(tf::jvp(solve, matrix, matrix).second, -solve(matrix), 1e-10);
  }
}

TEST_CASE("pinv and lstsq have every derivative at repeated singular values and deficient ranks", "[linalg][pinv]") {
  const auto check = [](const auto& make_matrix, const Tensor& point, const la::PinvOptions& options) {
    const Tensor rhs = values({make_matrix(point).shape()[0]});
    expect_right_derivatives([&](const Tensor& x) { return la::pinv(make_matrix(x), options); }, point, 3);
    expect_right_derivatives([&](const Tensor& x, const Tensor& b) { return la::lstsq(make_matrix(x), b, options); },
                             std::tuple(point, rhs), 3);
  };
  const auto itself = [](const Tensor& a) { return a; };
  check(itself, tf::eye(2, tf::float64), {});
  check(itself, with_singular_values(3, 2, {1, 1}), {});
  check(itself, with_singular_values(2, 3, {1, 1}), {.rcond = 1e-3});

  const auto of_rank_two = [](const Tensor& x) { return tf::matmul(x(tf::Slice{1}), x, {.transpose_b = true}); };
  check(of_rank_two, with_singular_values(4, 2, {1, 1}), {});

  // With a cutoff of its own, the function is smooth in the directions that raise the rank too.
  check(itself, with_singular_values(4, 3, {2, 2}), {.rcond = 1e-3});
  check(itself, with_singular_values(4, 4, {2, 2, 0.7, 0.7}), {.rcond = 0.5});
}

TEST_CASE("the gradients of pinv and lstsq do not overflow or underflow on the way", "[linalg][pinv]") {
  const Tensor a = tf::cast(with_singular_values(4, 2, {2, 1}), tf::float32);
  const Tensor rhs = values({4}, -1, 1, tf::float32);
  const auto gradient_at = [&](float scale) {
    return tf::grad([&](const Tensor& x) {
      return tf::Tensors{la::pinv(x * scale) * scale, la::lstsq(x * scale, rhs * scale)};
    })(a);
  };
  for (const float scale : {1e-25F, 1e25F}) expect_close(gradient_at(scale), gradient_at(1));
}
