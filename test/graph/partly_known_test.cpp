// A graph knows the entries of a computed shape that are the same in every run.
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/graph/control_flow.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/nn/layers.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/reduction.hpp"
#include "test/support/expect.hpp"

using tf::constant;
using tf::Shape;
using tf::Slice;
using tf::Tensor;

namespace {

using UnaryFunction = std::function<Tensor(const Tensor&)>;

Tensor counting(int64_t batch, int64_t time) {
  return tf::reshape(tf::cast(tf::range(batch * time * 16), tf::float32), {batch, time, 16});
}

/// Traces `f` once for [batch, time, 16], and compares it with eager code for two such shapes.
void expect_traced_shape(const UnaryFunction& f, const Shape& want) {
  std::vector<Shape> seen;
  const auto noting = [&](const Tensor& x) {
    const Tensor y = f(x);
    seen.push_back(y.shape());
    return y;
  };
  const auto traced = tf::function(noting, {.input_shapes = {{-1, -1, 16}}});
  for (const Tensor& x : {counting(2, 3), counting(5, 1)}) expect_close(traced(x), f(x));
  CHECK(seen == std::vector{want});
}

/// [batch, time, 4, 4]
Tensor split_shape(const Tensor& x) {
  return tf::stack({tf::shape(x)(0), tf::shape(x)(1), constant(4, tf::int32), constant(4, tf::int32)});
}

void expect_known_entries(const UnaryFunction& of_shape, const Shape& want) {
  expect_traced_shape([&](const Tensor& x) { return tf::fill(of_shape(tf::shape(x)), 1.0F); }, want);
}

}  // namespace

TEST_CASE("The ops that take a shape keep its known entries", "[partly_known]") {
  const Shape split = {-1, -1, 4, 4};
  expect_traced_shape([](const Tensor& x) { return tf::reshape(x, split_shape(x)); }, split);
  expect_traced_shape([](const Tensor& x) { return tf::broadcast_to(x(0, 0, 0), split_shape(x)); }, split);
  expect_traced_shape([](const Tensor& x) { return tf::zeros(split_shape(x)); }, split);
  expect_traced_shape([](const Tensor& x) { return 0 * tf::random::uniform(split_shape(x)); }, split);
  expect_traced_shape([](const Tensor& x) { return tf::tile(tf::ones({1, 1, 2, 1}), split_shape(x)); }, {-1, -1, 8, 4});
  expect_traced_shape(
      [](const Tensor& x) {
        return tf::slice(x, {0, 0, 2}, split_shape(x)(Slice{0, 3}));
      },
      {-1, -1, 4});
}

TEST_CASE("Known entries pass through the ops that shapes are computed with", "[partly_known]") {
  expect_known_entries([](const Tensor& s) { return s; }, {-1, -1, 16});
  expect_known_entries([](const Tensor& s) { return tf::cast(s, tf::int64)(Slice{1, {}}); }, {-1, 16});
  expect_known_entries([](const Tensor& s) { return tf::gather(s, constant({2, 0}, tf::int32)); }, {16, -1});
  expect_known_entries(
      [](const Tensor& s) {
        return tf::concat({tf::reverse(s, {0}), s}, 0);
      },
      {16, -1, -1, -1, -1, 16});
  expect_known_entries([](const Tensor& s) { return tf::stack({tf::unstack(s)[1], tf::floordiv(s(2), 4)}); }, {-1, 4});
  expect_known_entries([](const Tensor& s) { return s * constant({1, 2, 3}, tf::int32) + 1; }, {-1, -1, 49});
  expect_known_entries(
      [](const Tensor& s) {
        return tf::stack({tf::reduce_prod(s), s(2) * s(0), s(2)});
      },
      {-1, -1, 16});
  expect_known_entries([](const Tensor& s) { return tf::gather(s, tf::floormod(s, 3)); }, {-1, -1, -1});
  expect_known_entries([](const Tensor& s) { return tf::floordiv(s, s * s + s - 1); }, {-1, -1, 0});
}

TEST_CASE("A -1 in a computed shape stays unknown", "[partly_known]") {
  const auto heads = [](const Tensor& x) {
    return tf::reshape(x, tf::stack({tf::shape(x)(0), constant(-1, tf::int32), constant(8, tf::int32)}));
  };
  expect_traced_shape(heads, {-1, -1, 8});
}

TEST_CASE("A layer checks its input after a reshape to a computed shape", "[partly_known]") {
  const tf::nn::Dense fitting(4, 3);
  expect_traced_shape([&](const Tensor& x) { return fitting(tf::reshape(x, split_shape(x))); }, {-1, -1, 4, 3});

  tf::Graph graph;
  const auto scope = graph.as_default();
  const Tensor x = tf::placeholder(tf::float32, {-1, -1, 16});
  expect_error([&] { tf::nn::Dense(5, 3)(tf::reshape(x, split_shape(x))); }, {"Dense", "4, 4]"});
}

TEST_CASE("A branch knows the entries of a shape that it captures", "[partly_known]") {
  const auto in_branches = [](const Tensor& x) {
    const Tensor shape = split_shape(x);
    return tf::cond(
        tf::shape(x)(0) > 2, [&] { return tf::reshape(x, shape); }, [&] { return tf::zeros(shape); });
  };
  expect_traced_shape(in_branches, {-1, -1, 4, 4});
}

TEST_CASE("The unknown entries of a shape can be fed after a known one was relied on", "[partly_known]") {
  tf::Graph graph;
  Tensor rows;
  Tensor columns;
  Tensor filled;
  {
    const auto scope = graph.as_default();
    rows = tf::placeholder(tf::int32, {});
    columns = constant(2, tf::int32);
    const Tensor width = tf::stack({rows, columns})(1);
    const auto fill = [&] { return tf::ones(tf::stack({rows, width})); };
    filled = tf::cond(rows > 0, fill, fill);
  }
  CHECK(filled.shape() == Shape{-1, 2});
  tf::Session session(graph);
  const Tensor three = constant(3, tf::int32);
  CHECK(session.run(filled, {{rows, three}}).shape() == Shape{3, 2});
  expect_error([&] { session.run(filled, {{rows, three}, {columns, three}}); }, {"cannot feed"});
}
