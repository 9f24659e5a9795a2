// What a GradientTape records, and what it gives.
#include "tapeflow/autodiff/tape.hpp"

#include <optional>
#include <thread>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/check_numerics.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/graph/graph.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/measure/memory.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/train/optimizers.hpp"
#include "test/support/expect.hpp"

using tf::Tensor;

TEST_CASE("every use of a watched tensor contributes, and broadcasting is undone") {
  const Tensor a = tf::constant({{1.0}, {2.0}});
  const Tensor b = tf::constant({10.0, 20.0, 30.0});
  tf::GradientTape tape;
  tape.watch({a, b});
  const tf::Gradients gradients = tape.gradient(a * a * b, {a, b});
  expect_close(gradients[0].dense(), tf::constant({{120.0}, {240.0}}));
  expect_close(gradients[1].dense(), tf::constant({5.0, 5.0, 5.0}));
}

TEST_CASE("upstream gradients default to ones, targets are summed, and any intermediate can be a source") {
  const tf::Variable x(tf::constant({1.0, 2.0}));
  tf::GradientTape tape({.persistent = true});
  const Tensor square = x * x;
  const Tensor y = square * 3;
  expect_values(tape.gradient({y, square}, x), {8, 16});
  expect_values(tape.gradient(y, x, {.output_gradients = tf::constant({1.0, -1.0})}), {6, -12});
  const tf::Gradients gradients = tape.gradient(y, {square, x, y});
  expect_values(gradients[0].dense(), {3, 3});
  expect_values(gradients[1].dense(), {6, 12});
  expect_values(gradients[2].dense(), {1, 1});
  expect_error([&] { tape.gradient(y, x, {.output_gradients = tf::ones({2})}); }, {"float64[2]", "float32[2]"});
}

TEST_CASE("a missing gradient is explained, or zero on request") {
  const tf::Variable a(3.0);
  const tf::Variable other(tf::zeros({2}));
  const Tensor x = tf::constant(1.0);
  tf::GradientTape tape({.persistent = true});
  const Tensor y = a * a * x;
  other.value();
  tape.stop();
  expect_error([&] { tape.gradient(y, x); }, {"never watched", "tape.watch"});
  expect_error([&] { tape.gradient(a * a, a); }, {"not recording"});
  expect_error([&] { tape.gradient(y, tf::constant(1)); }, {"not floating"});
  expect_error([&] { tape.gradient(y, other); }, {"no path"});
  CHECK(!tape.gradient(y, {a, other})[1].connected());
  expect_close(tape.gradient(y, other, {.unconnected = tf::Unconnected::zero}), tf::zeros({2}));
  expect_close(tape.gradient(y, {a, other}, {.unconnected = tf::Unconnected::zero})[1].dense(), tf::zeros({2}));
}

TEST_CASE("an ordinary tape is used once, until it is reset") {
  const tf::Variable w(3.0);
  tf::GradientTape tape;
  const Tensor y = w * w;
  expect_values(tape.gradient(y, w), {6});
  expect_error([&] { tape.gradient(y, w); }, {"persistent"});
  expect_error([&] { tape.jacobian(y, w); }, {"persistent"});
  tape.reset();
  CHECK(tape.watched_variables().empty());
  expect_values(tape.gradient(y * w, w), {9});
}

TEST_CASE("trainable variables are watched when they are read") {
  const tf::Variable w(3.0);
  const tf::Variable frozen(2.0, {.trainable = false});
  tf::GradientTape automatic;
  tf::GradientTape manual({.watch_accessed_variables = false});
  manual.watch(frozen);
  const Tensor y = w * frozen;
  REQUIRE(automatic.watched_variables().size() == 1);
  CHECK(automatic.watched_variables()[0].id() == w.id());
  CHECK(!automatic.gradient(y, {w, frozen})[1].connected());
  const tf::Gradients gradients = manual.gradient(y, {w, frozen});
  CHECK(!gradients[0].connected());
  expect_values(gradients[1].dense(), {3});
}

TEST_CASE("pause stops one tape, and stop_recording all that are open") {
  const tf::Variable w(3.0);
  tf::GradientTape first;
  tf::GradientTape second;
  Tensor y = w;
  Tensor scale;
  {
    const auto paused = first.pause();
    scale = w * 2;
  }
  y *= scale;
  {
    const auto paused = tf::stop_recording();
    tf::GradientTape inside;
    scale = inside.gradient(w * w, w);
  }
  y *= scale;
  expect_values(first.gradient(y, w), {36});
  expect_values(second.gradient(y, w), {72});
}

TEST_CASE("the guards that pause all tapes end in any order") {
  const tf::Variable w(3.0);
  tf::GradientTape tape;
  std::optional<tf::ScopeGuard> older(tf::stop_recording());
  std::optional<tf::ScopeGuard> younger(tf::init_scope());
  older.reset();
  const Tensor unrecorded = w * w;
  younger.reset();
  expect_error([&] { tape.gradient(Tensor(), {w}); }, {"empty handle"});  // This does not use the tape up.
  expect_values(tape.gradient(unrecorded * w, w), {9});
}

TEST_CASE("tapes end in any order, and each records the backward passes of the others") {
  const tf::Variable x(2.0);
  std::optional<tf::GradientTape> older(std::in_place);
  tf::GradientTape younger;
  const Tensor slope = older->gradient(x * x * x, x);
  older.reset();
  expect_values(younger.gradient(slope * x, x), {36});

  tf::GradientTape outer;
  tf::GradientTape inner;
  expect_values(outer.gradient(x * inner.gradient(x * x, x), x), {8});
}

TEST_CASE("a persistent tape differentiates its own gradients while it records") {
  const tf::Variable x(3.0);
  tf::GradientTape tape({.persistent = true});
  const Tensor second = tape.gradient(tape.gradient(x * x * x, x), x);
  expect_values(second, {18});
  tape.stop();
  const Tensor third = tape.gradient(second, x);
  expect_values(third, {6});
  expect_error([&] { tape.gradient(third, x); }, {"not recording"});
}

TEST_CASE("no tape records an optimizer's update or a Session's run") {
  const tf::Variable w(3.0);
  const tf::Graph graph;
  const Tensor square = [&] {
    const auto scope = graph.as_default();
    return w * w;
  }();
  tf::GradientTape tape;
  expect_values(tf::Session(graph).run(square), {9});
  tf::train::Adam({.learning_rate = 0.5}).apply_gradients({tf::constant(1.0)}, {w});
  CHECK(tape.watched_variables().empty());
  expect_values(w, {2.5});
}

TEST_CASE("gathering gives sparse terms, which concatenate, or become dense beside dense ones") {
  const tf::Variable table(tf::zeros({4, 1}));
  tf::GradientTape tape({.persistent = true});
  const Tensor picked = tf::gather(table, tf::constant({3, 1})) + 2 * tf::gather(table, tf::constant({3}));
  const tf::Gradient sparse = tape.gradient(picked, {table})[0];
  REQUIRE(sparse.is_sparse());
  CHECK(sparse.slices().indices.size() == 3);
  CHECK(sparse.slices().dense_shape == tf::Shape{4, 1});
  expect_values(sparse.dense(), {0, 1, 0, 5});
  const tf::Gradient mixed = tape.gradient({picked, table}, {table})[0];
  CHECK(!mixed.is_sparse());
  expect_values(mixed.dense(), {1, 2, 1, 6});
}

TEST_CASE("assignments and reused temporaries change nothing that was recorded") {
  const Tensor start = tf::fill({1000}, 3.0);
  const tf::Variable a(start);
  const tf::Variable b(start);
  tf::GradientTape tape;
  const Tensor y = -tf::square((a + 1) * (b * 2)) + 1;
  a += start;
  const tf::Gradients gradients = tape.gradient(y, {a, b});
  expect_close(gradients[0].dense(), start * -96);
  expect_close(gradients[1].dense(), start * -128);
}

TEST_CASE("a backward pass visits each op once, not each path, and does not recurse") {
  const tf::Variable x(1.0);
  tf::GradientTape tape;
  Tensor y = x;
  for (int i = 0; i < 60; ++i) y = y + y;
  for (int i = 0; i < 1'000'000; ++i) y += 1;
  expect_values(tape.gradient(y, x), {std::ldexp(1, 60)});
}

TEST_CASE("a kept result holds no history") {
  const tf::Variable w(tf::ones({256}));
  Tensor total = tf::constant(0.0F);
  const auto live_after = [&](int steps) {
    for (int i = 0; i < steps; ++i) {
      tf::GradientTape tape;
      const Tensor loss = tf::reduce_sum(w * w);
      total += loss;
      w -= tape.gradient(loss, w) * 1e-6;
    }
    return tf::memory_stats().live_bytes;
  };
  const size_t early = live_after(10);
  CHECK(live_after(2000) == early);
}

TEST_CASE("threads have their own tapes", "[threads]") {
  const tf::Variable w(3.0);
  const auto sum_of_slopes = [&](int factor) {
    double sum = 0;
    for (int i = 0; i < 2000; ++i) {
      tf::GradientTape tape;
      sum += tape.gradient(w * w * factor, w).item<double>();
    }
    return sum;
  };
  double other = 0;
  std::thread worker([&] { other = sum_of_slopes(2); });
  CHECK(sum_of_slopes(1) == 12'000);
  worker.join();
  CHECK(other == 24'000);
}

TEST_CASE("a tape that outlives its thread gives gradients, and is freed", "[threads]") {
  const tf::Variable w(3.0);
  const size_t before = tf::memory_stats().live_bytes;
  {
    std::optional<tf::GradientTape> tape;
    Tensor y;
    std::thread([&] {
      tape.emplace(tf::TapeOptions{.persistent = true});
      y = w * w;
    }).join();
    expect_values(tape->gradient(y, w), {6});
    expect_error([&] { tape->reset(); }, {"reset", "another thread"});
  }
  CHECK(tf::memory_stats().live_bytes == before);
}
