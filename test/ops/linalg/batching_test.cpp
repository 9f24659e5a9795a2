// Which ops `vmap` makes of products and solves, and the cases that the table of ops cannot hold.
#include <algorithm>
#include <cmath>
#include <functional>
#include <string>
#include <vector>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/graph/graph.hpp"
#include "tapeflow/linalg.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/transform/vmap.hpp"
#include "test/ops/table/rows.hpp"
#include "test/support/expect.hpp"

namespace {

namespace la = tf::linalg;
using tf::Tensor;
using Names = std::vector<std::string>;

/// The ops of the mapped function that compute or copy values, in order.
Names working_ops(const std::function<Tensor(const Tensor&)>& function, const tf::Shape& batch) {
  const tf::Graph graph;
  const auto building = graph.as_default();
  tf::vmap(function)(tf::placeholder(tf::float64, batch));

  const Names free_ops = {"Placeholder", "Const", "Identity", "Reshape", "ExpandDims", "Squeeze"};
  Names names;
  for (const tf::Operation& operation : graph.operations()) {
    if (std::ranges::count(free_ops, operation.type()) == 0) names.push_back(operation.type());
  }
  return names;
}

}  // namespace

TEST_CASE("a shared matrix times a batch of vectors is one product, with no copy") {
  const Tensor w = values({3, 3});
  const tf::MatMulOptions options = {.transpose_a = GENERATE(false, true), .transpose_b = GENERATE(false, true)};
  const tf::Shape columns = {7, 3, 1};
  const tf::Shape rows = {7, 1, 3};
  const auto on_left = [&](const Tensor& x) { return tf::matmul(w, x, options); };
  const auto on_right = [&](const Tensor& x) { return tf::matmul(x, w, options); };
  CHECK(working_ops(on_left, options.transpose_b ? rows : columns) == Names{"MatMul"});
  CHECK(working_ops(on_right, options.transpose_a ? columns : rows) == Names{"MatMul"});
}

TEST_CASE("a shared matrix times a batch of matrices is one product") {
  const Tensor w = values({3, 3});
  CHECK(working_ops([&](const Tensor& x) { return tf::matmul(x, w); }, {7, 2, 4, 3}) == Names{"MatMul"});
  CHECK(working_ops([&](const Tensor& x) { return tf::matmul(w, x); }, {7, 3, 4}) ==
        Names{"Transpose", "MatMul", "Transpose"});
}

TEST_CASE("a shared matrix is solved once for the right-hand sides of all examples") {
  const Tensor a = values({3, 3});
  CHECK(working_ops([&](const Tensor& b) { return la::solve(a, b); }, {7, 3, 2}) ==
        Names{"Transpose", "MatrixSolve", "Transpose"});
  CHECK(working_ops([&](const Tensor& b) { return la::triangular_solve(a, b); }, {7, 3, 1}) ==
        Names{"Transpose", "MatrixTriangularSolve", "Transpose"});
}

TEST_CASE("mapped products and solves may have results of the highest rank") {
  const Tensor a = values({3, 3}) + 7 * tf::eye(3, tf::float64);
  const Tensor batch = values({2, 1, 2, 1, 1, 2, 3, 2});
  expect_close(tf::vmap([&](const Tensor& b) { return tf::matmul(a, b); })(batch), tf::matmul(a, batch), 1e-12);
  expect_close(tf::vmap([&](const Tensor& b) { return la::triangular_solve(a, b); })(batch),
               la::triangular_solve(a, batch), 1e-12);
}

TEST_CASE("a matrix that is not positive definite gives NaN for its own example only") {
  const double nan = std::nan("");
  const Tensor identity = tf::eye(2, tf::float64);
  expect_values(tf::vmap(la::cholesky)(tf::stack({-identity, identity})), {nan, 0, nan, nan, 1, 0, 0, 1});
}

TEST_CASE("a singular matrix is an error under vmap too") {
  const Tensor identity = tf::eye(2, tf::float64);
  const auto invert = [](const Tensor& a) { return la::inv(a); };
  expect_error([&] { tf::vmap(invert)(tf::stack({identity, 0 * identity})); }, {"matrix 1", "singular"});
  const auto solve_singular = [&](const Tensor& b) { return la::solve(0 * identity, b); };
  expect_error([&] { tf::vmap(solve_singular)(values({3, 2, 1})); }, {"MatrixSolve", "singular"});
}
