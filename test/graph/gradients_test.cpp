// tf::gradients and each of its options.
#include "tapeflow/graph/gradients.hpp"

#include <algorithm>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"
#include "test/support/in_graph.hpp"

using tf::Tensor;

namespace {

Tensor gradient_of(const tf::TensorList& ys, const tf::Source& x, const tf::GradientsOptions& options = {}) {
  return tf::gradients(ys, {x}, options)[0].dense();
}

}  // namespace

TEST_CASE_METHOD(InGraph, "stop_gradients receive a gradient and pass none on") {
  const Tensor a = tf::constant(0.0);
  const Tensor b = 2.0 * a;
  const Tensor y = a + b;
  const tf::Gradients partial = tf::gradients(y, {a, b}, {.stop_gradients = {a, b}});
  CHECK(partial[0].dense().name() == "gradients/Fill:0");
  CHECK(partial[1].dense().name() == "gradients/Fill:0");
  expect_values(session.run(gradient_of(y, a)), {3});
  expect_values(session.run(gradient_of(y, a, {.stop_gradients = {b}})), {1});
}

TEST_CASE_METHOD(InGraph, "a gradient's terms are summed in one AddN, or two at a time in a tree") {
  const Tensor x = tf::constant(7.0F);
  const Tensor y = x * x * x * tf::constant(0.1F);
  const Tensor at_once = gradient_of(y, x);
  CHECK(at_once.name() == "gradients/AddN:0");
  REQUIRE(at_once.op().inputs().size() == 3);
  CHECK(at_once.op().input(0).name().starts_with("gradients/mul_1_grad/"));
  CHECK(session.run(at_once).item<float>() == 14.700001F);

  const Tensor tree = gradient_of(y, x, {.aggregation_method = tf::AggregationMethod::tree, .name = "tree"});
  CHECK(tree.name() == "tree/add_1:0");
  CHECK(tree.op().input(0).name() == "tree/add:0");
  expect_values(session.run(tree), {14.7});
}

TEST_CASE_METHOD(InGraph, "several ys add, each weighted by its grad_ys") {
  const Tensor x = tf::constant({1.0, 2.0});
  const tf::Tensors ys{x * x, tf::reduce_sum(x), x};
  expect_values(session.run(gradient_of(ys, x)), {4, 6});
  const Tensor seed = tf::placeholder(tf::float64, {-1});
  const Tensor weighted = gradient_of(ys, x, {.grad_ys = {seed, tf::constant(100.0), seed}});
  expect_values(session.run(weighted, {{seed, tf::constant({1.0, 10.0})}}), {103, 150});
  expect_error([&] { return session.run(weighted, {{seed, tf::ones({3}, tf::float64)}}); }, {"[3]"});
  expect_error([&] { return gradient_of(ys, x, {.grad_ys = {seed}}); }, {"3", "1"});
  expect_error([&] { return gradient_of(x, x, {.grad_ys = {tf::ones({2})}}); }, {"float32"});
}

TEST_CASE_METHOD(InGraph, "an integer, or a source with no path to the ys, is unconnected or gets zeros") {
  const Tensor x = tf::constant(1.0F);
  const Tensor other = tf::placeholder(tf::float32, {-1});
  const tf::Variable assigned(1.0F);
  const Tensor integers = tf::strided_slice(tf::constant({{11, 12, 13}, {21, 22, 23}}), {0, 0}, {2, 3}, {2, 2});
  const tf::Tensors ys{tf::stop_gradient(x), integers + integers, assigned.assign_add(x)};
  for (const tf::Gradient& gradient : tf::gradients(ys, {x, other, integers, assigned})) CHECK(!gradient.connected());
  expect_values(session.run(integers), {11, 13});
  const Tensor zero = gradient_of(x, other, {.unconnected = tf::Unconnected::zero});
  expect_values(session.run(zero, {{other, tf::ones({3})}}), {0, 0, 0});
}

TEST_CASE_METHOD(InGraph, "two unknown extents may differ") {
  const Tensor a = tf::placeholder(tf::float32, {-1});
  const Tensor b = tf::placeholder(tf::float32, {-1});
  const Tensor of_product = gradient_of(tf::reduce_mean(a * b), a);
  const Tensor one = tf::constant({5.0F});
  expect_values(session.run(of_product, {{a, one}, {b, tf::ones({4})}}), {1});
  expect_values(session.run(of_product, {{a, tf::ones({4})}, {b, one}}), {1.25, 1.25, 1.25, 1.25});
  expect_values(session.run(gradient_of(a + b, a), {{a, one}, {b, tf::ones({4})}}), {4});
}

TEST_CASE_METHOD(InGraph, "gate_gradients makes each result of a rule wait for the others") {
  const Tensor a = tf::placeholder(tf::float32, {}, {.name = "a"});
  const Tensor b = tf::placeholder(tf::float32, {});
  const tf::Feeds only_b{{b, tf::constant(3.0F)}};
  expect_values(session.run(tf::gradients(a * b, {a, b})[0].dense(), only_b), {3});
  const tf::Gradients gated = tf::gradients(a * b, {a, b}, {.gate_gradients = true});
  CHECK(gated[0].dense().op().control_inputs() == gated[1].dense().op().control_inputs());
  CHECK(gated[0].dense().op().control_inputs().at(0).control_inputs().size() == 2);
  expect_values(session.run(gated[0].dense(), {only_b[0], {a, tf::constant(2.0F)}}), {3});
}

TEST_CASE_METHOD(InGraph, "colocate_gradients_with_ops gives gradient nodes their forward node's place") {
  const Tensor x = tf::constant(1.0F);
  const Tensor y = [&] {
    const auto on_device = tf::device("/cpu:1");
    return tf::tanh(x);
  }();
  const Tensor z = [&] {
    const auto beside = tf::colocate_with(y);
    return tf::sin(x);
  }();
  CHECK(gradient_of(y, x).op().device().empty());
  CHECK(!gradient_of(y, x).op().colocated_with().defined());
  for (const Tensor& forward : {y, z}) {
    const tf::Operation backward = gradient_of(forward, x, {.colocate_gradients_with_ops = true}).op();
    CHECK(backward.device() == "/cpu:1");
    CHECK(backward.colocated_with() == y.op());
  }
  CHECK(tf::tanh(x).op().device().empty());
}

TEST_CASE_METHOD(InGraph, "both kinds of variable have gradients, to any order, and gathering gives sparse ones") {
  const Tensor initial = tf::constant({1.0F, 2.0F, 3.0F});
  const bool is_ref_variable = GENERATE(false, true);
  const tf::Variable v = is_ref_variable ? tf::RefVariable(initial) : tf::Variable(initial);
  const Tensor first = gradient_of(v * v * v, v);
  expect_values(session.run(gradient_of(gradient_of(first, v), v)), {6, 6, 6});
  const tf::Gradient sparse = tf::gradients(tf::gather(v, tf::constant({2, 2})) * 5, {v})[0];
  REQUIRE(sparse.is_sparse());
  expect_values(session.run(sparse.slices().indices), {2, 2});
  expect_values(session.run(sparse.dense()), {0, 0, 10});
}

TEST_CASE_METHOD(InGraph, "gradients refuses concrete tensors and other graphs, and leaves the scope as it was") {
  const Tensor x = tf::constant(1.0F);
  {
    const auto eager = tf::init_scope();
    expect_error([] { return gradient_of(tf::constant(1.0F), tf::constant(1.0F)); }, {"GradientTape"});
    CHECK(gradient_of(x * x, x).is_symbolic());
    CHECK(tf::executing_eagerly());
    const auto elsewhere = tf::Graph().as_default();
    expect_error([&] { return gradient_of(x, tf::constant(1.0F)); }, {"another graph"});
    expect_error([&] { return gradient_of({x, tf::constant(1.0F)}, x); }, {"different graphs"});
  }
  expect_error([&] { return gradient_of(x, x, {.name = ""}); }, {"empty"});
  CHECK(tf::tanh(x).name() == "Tanh:0");
}

TEST_CASE_METHOD(InGraph, "a chain of 200,000 nodes is built, differentiated, run and freed") {
  const Tensor x = tf::placeholder(tf::float64, {});
  Tensor y = x;
  for (int link = 0; link < 100'001; ++link) y = -y;
  const tf::Tensors results = session.run({y, gradient_of(y, x, {.grad_ys = {x}})}, {{x, tf::constant(3.0)}});
  CHECK(graph.operations().size() > 200'000);
  expect_values(results[0], {-3});
  expect_values(results[1], {-3});
}

TEST_CASE_METHOD(InGraph, "grad_ys with unknown extents are checked when the graph runs") {
  const Tensor x = tf::placeholder(tf::float32, {-1});
  const Tensor seed = tf::placeholder(tf::float32, {-1});
  const Tensor gradient = gradient_of(x * x, x, {.grad_ys = {seed}});
  const auto eager = tf::init_scope();
  expect_values(session.run(gradient, {{x, tf::ones({3})}, {seed, tf::ones({3})}}), {2, 2, 2});
  expect_error([&] { return session.run(gradient, {{x, tf::ones({3})}, {seed, tf::ones({1})}}); });
}
