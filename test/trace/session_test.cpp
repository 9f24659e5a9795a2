// Fetches, feeds, targets and pruning.
#include <atomic>
#include <thread>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/extend/execute.hpp"
#include "tapeflow/graph/control_flow.hpp"
#include "tapeflow/graph/gradients.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"
#include "test/support/in_graph.hpp"

using tf::Tensor;
using tf::Tensors;

namespace {

int preparations = 0;

constexpr tf::OpDef kCountPreparations = tf::OpDef("CountPreparations")
                                             .input("x", tf::float32)
                                             .output("y", tf::float32)
                                             .shape([](const tf::OpCall&) { return tf::Shape(); })
                                             .kernel([](const tf::OpCall&) -> tf::Kernel {
                                               ++preparations;
                                               return [](tf::Buffers buffers) { *buffers.out<float>() = 0; };
                                             });

}  // namespace

TEST_CASE_METHOD(InGraph, "a run computes several fetches and its targets, and nothing else") {
  const Tensor x = tf::placeholder(tf::float32, {});
  const tf::Variable runs(0);
  const Tensor bump = runs.assign_add(1);
  tf::placeholder(tf::float32, {}) * x;  // It is never fed, so running it would throw.
  const Tensor y = x * x;
  const tf::Feeds feeds{{x, tf::constant(3.0F)}};
  const Tensors results = session.run({y, x, y + 1, y}, feeds, {bump, bump});
  const std::vector<double> expected{9, 3, 10, 9};
  for (size_t i = 0; i < results.size(); ++i) expect_values(results[i], {expected.at(i)});
  session.run(y, feeds);
  session.run(bump.op());
  expect_values(session.run(runs), {2});
}

TEST_CASE_METHOD(InGraph, "any tensor can be fed, and the nodes that compute it then do not run") {
  const Tensor unfed = tf::placeholder(tf::float32, {2});
  const Tensor middle = tf::exp(unfed);
  const Tensor scale = tf::constant(2.0F);
  const Tensor y = middle * scale;
  expect_values(session.run(y, {{middle, tf::ones({2})}}), {2, 2});
  expect_values(session.run(y, {{middle, tf::ones({2})}, {scale, tf::constant(5.0F)}}), {5, 5});

  const Tensors halves = tf::split(tf::constant({1, 2}), 2);
  expect_values(session.run(halves[0] + halves[1], {{halves[0], tf::constant({10})}}), {12});

  const Tensor read = tf::Variable(1.0F).value();
  expect_values(session.run(read * scale, {{read, tf::constant(4.0F)}}), {8});

  const Tensor axis = tf::constant(0);
  expect_values(session.run(tf::reduce_sum(tf::constant({{1, 2}, {3, 4}}), axis), {{axis, tf::constant(1)}}), {3, 7});
}

TEST_CASE_METHOD(InGraph, "a constant that a gradient or a branch was built for cannot be fed") {
  const Tensor x = tf::ones({2, 2});
  const Tensor axis = tf::constant(0, {.name = "axis"});
  const Tensor y = tf::gather(x, tf::constant({0, 0}), {.axis = 1}) * tf::reduce_prod(x, axis + 0);
  const Tensor slope = tf::gradients(y, {x})[0].dense();
  expect_error([&] { return session.run(slope, {{axis, tf::constant(1)}}); }, {"axis", "placeholder"});

  const Tensor limit = tf::constant(3, {.name = "limit"});
  const Tensor turns = tf::while_loop([&](const Tensors& now) { return now[0] < limit; },
                                      [](const Tensors& now) { return Tensors{now[0] + 1}; }, {tf::constant(0)})[0];
  expect_values(session.run(turns), {3});
  expect_error([&] { return session.run(turns, {{limit, tf::constant(5)}}); }, {"limit", "placeholder"});
}

TEST_CASE_METHOD(InGraph, "a missing or wrong feed gets an error that names the node") {
  const Tensor x = tf::placeholder(tf::float32, {-1, 2}, {.name = "images"});
  const Tensor y = tf::reshape(x, {4});
  const Tensor good = tf::ones({2, 2});
  expect_error([&] { return session.run(y); }, {"images", "Placeholder", "float32[-1, 2]"});
  expect_error([&] { return session.run(y, {{x, tf::ones({2, 3})}}); }, {"images", "[2, 3]", "[-1, 2]"});
  expect_error([&] { return session.run(y, {{x, tf::ones({2, 2}, tf::float64)}}); }, {"images", "float64"});
  expect_error([&] { return session.run(y, {{x, tf::ones({3, 2})}}); }, {"node Reshape", "[3, 2]"});
  expect_error([&] { return session.run(y, {{x, good}, {x, good}}); }, {"images", "twice"});
  expect_error([&] { return session.run(y, {{tf::RefVariable(1.0F, {.name = "r"}), good}}); }, {"r is a variable"});
  expect_error([&] { return tf::Session(tf::Graph()).run(y); }, {"Reshape:0", "graph"});
  expect_error([&] { session.run(tf::Operation()); }, {"empty"});
  CHECK(tf::get_default_graph() == graph);
  expect_values(session.run(y, {{x, good}}), {1, 1, 1, 1});
}

TEST_CASE_METHOD(InGraph, "kernels are prepared once for each signature") {
  const Tensor x = tf::placeholder(tf::float32, {-1});
  const Tensor y = tf::execute(kCountPreparations, {x});
  preparations = 0;
  for (const int size : {1, 2, 1, 2, 2}) session.run(y, {{x, tf::ones({size})}});
  CHECK(preparations == 2);
}

TEST_CASE_METHOD(InGraph, "no tape records a run") {
  const Tensor x = tf::placeholder(tf::float32, {});
  const tf::Variable w(2.0F);
  const Tensor y = tf::cond(
      x > 0, [&] { return x * w; }, [&] { return x; });
  const auto eager = tf::init_scope();
  const Tensor fed = tf::constant(3.0F);
  tf::GradientTape tape;
  tape.watch(fed);
  for (const tf::Gradient& gradient : tape.gradient(session.run({x, y}, {{x, fed}}), {fed, w})) {
    CHECK(!gradient.connected());
  }
}

TEST_CASE_METHOD(InGraph, "threads may share a session", "[threads]") {
  const Tensor x = tf::placeholder(tf::float32, {-1});
  const Tensor total = tf::reduce_sum(x * 2 + 1);
  const tf::Variable runs(0);
  const Tensor bump = runs.assign_add(1);
  std::atomic<int> wrong = 0;
  const auto work = [&](int value) {
    for (int size = 1; size <= 100; ++size) {
      const Tensor result = session.run(total, {{x, tf::ones({size}) * value}}, {bump});
      if (result.item<int>() != size * (2 * value + 1)) ++wrong;
    }
  };
  std::vector<std::thread> threads;
  for (int value = 0; value < 4; ++value) threads.emplace_back(work, value);
  for (std::thread& thread : threads) thread.join();
  CHECK(wrong == 0);
  expect_values(session.run(runs), {400});
}
