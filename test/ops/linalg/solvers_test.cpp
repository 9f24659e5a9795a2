// LU factors, vectors as right-hand sides, tridiagonal systems and least squares.
#include <algorithm>
#include <cmath>
#include <functional>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/check_gradients.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/linalg.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/transform/scan.hpp"
#include "tapeflow/transform/vmap.hpp"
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

template <class F, class X>
void expect_right_derivatives(F f, const X& x, int order) {
  const tf::GradientReport report = tf::check_gradients(f, x, {.order = order});
  INFO(to_string(report));
  CHECK(report.ok());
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
  expect_error([&] { with_unknown_extents(solve_by_lu, a(0), values({4})); });
  expect_error([&] { la::lu_solve(a, ints({0, 1, 2}), vectors); }, {"lu_solve", "int32[3]"});
  expect_error([&] { la::lu(values({2, 3})); }, {"Lu", "square"});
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
