// The gradient through many slices of one tensor, and many gradients from one long tape, are correct and stay cheap.
#include <functional>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/measure/memory.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/reduction.hpp"
#include "test/support/expect.hpp"

namespace {

using tf::Tensor;
using X = const Tensor&;
using Pick = std::function<Tensor(X, int64_t)>;

std::vector<Pick> ways_to_pick() {
  const auto row = [](X x, int64_t t) { return x(t); };
  const auto columns = [](X x, int64_t t) { return x(tf::all, tf::Slice{t, t + 2}); };
  const auto window = [](X x, int64_t t) { return tf::slice(x, {t, 1}, {2, 3}); };
  const auto repeated_columns = [](X x, int64_t t) { return x(tf::all, tf::constant({t, t, int64_t{0}})); };
  const auto repeated_rows = [](X x, int64_t t) { return tf::gather(x, tf::constant({t, t})); };
  const auto element = [](X x, int64_t t) { return tf::gather_nd(x, tf::constant({{t, t}})); };
  const auto element_of_reshape = [](X x, int64_t t) { return tf::reshape(x, -1)(3 * t); };
  return {row, columns, window, repeated_columns, repeated_rows, element, element_of_reshape};
}

Tensor term(X part, int64_t t) { return tf::reduce_sum(tf::where(part > -0.5, tf::sin(part * (t + 1)), 0)); }

Tensor sum_of_terms(const Pick& pick, X x, int64_t count) {
  Tensor sum = tf::reduce_sum(x * x);
  for (int64_t t = 0; t < count; ++t) sum = sum + term(pick(x, t), t);
  return sum;
}

}  // namespace

TEST_CASE("many slices of a tensor have the sum of the gradients of each, to second order") {
  const Pick pick = GENERATE(from_range(ways_to_pick()));
  const Tensor x = tf::random::normal({24, 24}, {.dtype = tf::float64});
  const auto f = [&](X v) { return sum_of_terms(pick, v, 20); };
  Tensor slope = 2 * x;
  Tensor curvature = 2 * x;
  for (int64_t t = 0; t < 20; ++t) {
    const auto one = [&](X v) { return term(pick(v, t), t); };
    slope += tf::grad(one)(x);
    curvature += tf::hvp(one, x, x);
  }
  expect_close(tf::grad(f)(x), slope, 1e-10);
  expect_close(tf::function(tf::grad(f))(x), slope, 1e-10);
  expect_close(tf::hvp(f, x, x), curvature, 1e-10);

  const tf::Graph graph;
  const auto building = graph.as_default();
  const Tensor fed = tf::placeholder(tf::float64, {-1, 24});
  expect_close(tf::Session(graph).run({tf::grad(f)(fed)}, {{fed, x}})[0], slope, 1e-10);
}

TEST_CASE("the gradient of many slices of a tensor or a variable takes memory for the whole only a few times") {
  const Pick pick = GENERATE(from_range(ways_to_pick()));
  const Tensor x = tf::ones({402, 402});
  const tf::Variable w(x);
  const auto slopes = tf::function([&](X argument) {
    tf::GradientTape tape;
    tape.watch(argument);
    Tensor sum = tf::constant(0.0F);
    for (int64_t t = 0; t < 400; ++t) sum = sum + term(pick(argument, t), t) + term(pick(w, t), t);
    return tape.gradient(sum, {argument, w});
  });
  tf::reset_peak_memory();
  const size_t before = tf::memory_stats().peak_bytes;
  const tf::Gradients gradients = slopes(x);
  CHECK(tf::memory_stats().peak_bytes - before < 60 * x.size() * sizeof(float));
  expect_close(gradients[1].dense(), gradients[0].dense());
}

TEST_CASE("a gradient from a long persistent tape is that of its own part") {
  const tf::Variable w(0.5);
  tf::GradientTape tape({.persistent = true});
  tf::Tensors states{tf::constant(1.0)};
  tf::Tensors losses;
  tape.watch(states[0]);
  for (int step = 0; step < 500; ++step) {
    states.push_back(tf::sin(states.back()) + w);
    losses.push_back(tf::square(w * step));
  }
  for (const int step : {0, 1, 250, 499}) {
    expect_close(tape.gradient(states[step + 1], states[step]), tf::cos(states[step]), 1e-12);
    const Tensor slope = tape.gradient(losses[step], w);
    expect_values(slope, {1.0 * step * step});
    expect_values(tape.gradient(slope, w), {2.0 * step * step});
    CHECK(!tape.gradient(losses[step], tf::Sources{states[step]})[0].connected());
  }
}
