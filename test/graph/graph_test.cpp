// Building graphs: which graph an op goes to, names, scopes, variables, and DOT.
#include "tapeflow/graph/graph.hpp"

#include <optional>
#include <thread>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/random.hpp"
#include "test/support/in_graph.hpp"

using tf::Tensor;

namespace {

Tensor placeholder_in(const tf::Graph& graph, const tf::Shape& shape) {
  const auto building = graph.as_default();
  return tf::placeholder(tf::float32, shape);
}

}  // namespace

TEST_CASE("an op on a symbolic input adds a node even in eager mode, and the thread stays eager") {
  const tf::Graph graph;
  const Tensor x = placeholder_in(graph, {2});
  const Tensor y = x * tf::constant({2.0F, 3.0F});
  expect_error([&] { return x + tf::ones({3}); }, {"[2]", "[3]"});
  CHECK(y.op().graph() == graph);
  CHECK(tf::executing_eagerly());
  expect_values(tf::Session(graph).run(y, {{x, tf::ones({2})}}), {2, 3});
}

TEST_CASE("control dependencies apply to a node that is added from eager mode") {
  const tf::Graph graph;
  const Tensor x = placeholder_in(graph, {});
  const tf::Variable count(0.0F);
  const auto after = tf::control_dependencies({count.assign_add(x)});
  tf::Session(graph).run(x * 2, {{x, tf::constant(3.0F)}});
  expect_values(count, {3});
}

TEST_CASE("tensors of two graphs do not mix") {
  const tf::Graph first;
  const tf::Graph second;
  const Tensor a = placeholder_in(first, {});
  const Tensor b = placeholder_in(second, {});
  expect_error([&] { return a + b; }, {"another graph"});
  CHECK(tf::executing_eagerly());
  const auto building = second.as_default();
  expect_error([&] { return a * 2; }, {"another graph"});
  expect_error([&] { const auto after = tf::control_dependencies({a}); }, {"another graph"});
}

TEST_CASE("what exists only in a graph is refused eagerly") {
  expect_error([] { return tf::placeholder(tf::float32, {}); }, {"as_default"});
  expect_error([] { return tf::get_default_graph(); }, {"as_default"});
  expect_error([] { return tf::RefVariable(1.0F); }, {"tf::Variable"});
  expect_error([] { return tf::constant(1).name(); }, {"concrete"});
  CHECK(!tf::group({tf::constant(1)}).defined());
}

TEST_CASE_METHOD(InGraph, "graph mode captures concrete inputs, and init_scope leaves it") {
  const Tensor concrete = [] {
    const auto eager = tf::init_scope();
    return tf::constant(2.0F) + 1;
  }();
  CHECK(!concrete.is_symbolic());
  CHECK(graph.operations().empty());
  const Tensor y = concrete * concrete;
  CHECK(tf::get_default_graph() == graph);
  CHECK(y.op().input(0).op() == y.op().input(1).op());
  expect_error([&] { return y.item<float>(); }, {"symbolic"});
  expect_values(session.run(y), {9});
}

TEST_CASE_METHOD(InGraph, "a new thread starts eager, with no tapes", "[threads]") {
  const tf::Variable v(3.0F);
  const tf::GradientTape tape;
  Tensor y;
  std::thread([&] { y = v * 2; }).join();
  expect_values(y, {6});
  CHECK(tape.watched_variables().empty());
}

TEST_CASE_METHOD(InGraph, "a tape records in graph mode, attributes included, and computes nothing") {
  const Tensor x = tf::placeholder(tf::float32, {1, 2});
  tf::GradientTape tape;
  tape.watch(x);
  const Tensor slope = tape.gradient(tf::matmul(x, x, {.transpose_b = true}), x);
  expect_values(session.run(slope, {{x, tf::constant({{1.0F, 2.0F}})}}), {2, 4});
}

TEST_CASE_METHOD(InGraph, "nodes are named as in TensorFlow") {
  const Tensor a = tf::constant(0.0);
  const Tensor b = 2.0 * a;
  CHECK(b.name() == "mul:0");
  CHECK(b.op().input(0).name() == "mul/x:0");
  CHECK(b.op().input(1).name() == "Const:0");
  CHECK((a + b).name() == "add:0");
  CHECK((a - b).name() == "sub:0");
  CHECK((a / 2).op().input(1).name() == "truediv/y:0");
  CHECK(graph.get_operation("add").type() == "AddV2");
  CHECK(tf::identity(a, {.name = "ADD"}).name() == "ADD_1:0");
  CHECK(tf::identity(a, {.name = "add_2"}).name() == "add_2:0");
  CHECK((a + a).name() == "add_3:0");
}

TEST_CASE_METHOD(InGraph, "scopes nest, stay unique, and may end in any order") {
  const Tensor x = tf::constant(1.0F);
  std::optional outer = tf::name_scope("layer");
  CHECK(tf::tanh(x).name() == "layer/Tanh:0");
  CHECK(tf::tanh(x).name() == "layer/Tanh_1:0");
  std::optional inner = tf::name_scope("gate");
  outer.reset();
  CHECK(tf::tanh(x).name() == "layer/gate/Tanh:0");
  inner.reset();
  CHECK(tf::tanh(x).name() == "Tanh:0");
  expect_error([] { const auto unnamed = tf::name_scope(""); }, {"empty"});
  const auto again = tf::name_scope("layer");
  CHECK(tf::tanh(x).name() == "layer_1/Tanh:0");
}

TEST_CASE_METHOD(InGraph, "a node tells its inputs, attributes and device, and is found by name") {
  const Tensor x = tf::placeholder(tf::float64, {-1, 3}, {.name = "x"});
  const auto on_device = tf::device("/cpu:1");
  const auto after = tf::control_dependencies({x});
  const tf::Operation product = tf::matmul(x, x, {.transpose_a = true}).op();
  CHECK(product.output().shape() == tf::Shape{3, 3});
  CHECK(product.attr("transpose_a").get<bool>());
  CHECK(product.attr("T").get<tf::DType>() == tf::float64);
  CHECK(product.device() == "/cpu:1");
  CHECK(product.control_inputs() == tf::Operations{x.op()});
  CHECK(graph.operations() == tf::Operations{x.op(), product});
  CHECK(graph.get_tensor("MatMul:0").op() == product);
  expect_error([&] { return graph.get_tensor("x"); }, {"x:0"});
  expect_error([&] { return graph.get_tensor("x:1"); }, {"no output 1"});
  expect_error([&] { return graph.get_operation("y"); }, {"y"});
  expect_error([&] { return product.input(2); }, {"no input 2"});
  expect_error([&] { return product.attr("alpha"); }, {"alpha"});
  expect_error([&] { return x.shape()[0]; }, {"unknown"});
}

TEST_CASE_METHOD(InGraph, "a variable has its value at once, and the graph lists it if it is trainable") {
  const tf::Variable drawn(tf::random::uniform({3}) + 5, {.name = "drawn"});
  const tf::RefVariable reference(drawn * 2, {.name = "reference"});
  const tf::Variable frozen(1.0F, {.trainable = false});
  const tf::Variable counter(0);
  const tf::Variables trainable = graph.trainable_variables();
  REQUIRE(trainable.size() == 2);
  CHECK(trainable[0].id() == drawn.id());
  CHECK(trainable[1].value().name() == "reference:0");
  expect_close(session.run(reference), session.run(drawn + drawn));
  expect_error([] { return tf::Variable(tf::placeholder(tf::float32, {})); }, {"Placeholder"});
}

TEST_CASE_METHOD(InGraph, "a Variable's read is a snapshot, and a RefVariable's tensor an alias") {
  const bool aliases = GENERATE(false, true);
  const tf::Variable v = aliases ? tf::RefVariable(1.0F) : tf::Variable(1.0F);
  const Tensor read_before = v.value();
  const Tensor bump = v.assign_add(10);
  expect_values(session.run(read_before * 1), {1});
  const auto after = tf::control_dependencies({bump});
  expect_values(session.run(read_before * 1), {aliases ? 11.0 : 1.0});
  expect_values(session.run(v * 1), {21});
  expect_error([&] { return v.assign(tf::ones({2})); }, {"[2]"});
}

TEST_CASE_METHOD(InGraph, "group_effects gathers the assignments of some code") {
  const tf::Variable a(1);
  const tf::RefVariable b(2);
  a += 100;
  session.run(tf::group_effects([&] {
    a += 10;
    b -= 10;
  }));
  expect_values(session.run(a), {11});
  expect_values(session.run(b), {-8});
}

TEST_CASE_METHOD(InGraph, "DOT has scopes as clusters and shapes on edges, and escapes names") {
  const Tensor x = tf::placeholder(tf::float32, {-1, 3}, {.name = R"(a"]; \N &lt;)"});
  const auto scope = tf::name_scope("layer");
  const auto after = tf::control_dependencies({x});
  tf::tanh(x);
  const std::string dot = graph.to_dot();
  for (const char* part : {R"(subgraph cluster_0 { label="layer";)", R"(n0 -> n1 [label=" [-1, 3]"])",
                           "n0 -> n1 [style=dashed]", R"(label="a\"]; \\N &amp;lt;\nPlaceholder")"}) {
    INFO(dot << "should have " << part);
    CHECK(dot.find(part) != std::string::npos);
  }
}
