// A traced function under an eager tape runs as plans, and still gives the tape all that the eager call would.
#include "tapeflow/tapeflow.hpp"
#include "test/support/expect.hpp"
#include "test/support/plan_passes.hpp"

using tf::Tensor;
using tf::Tensors;

TEST_CASE("a traced loss under an outer tape runs its forward and backward passes as plans") {
  const WithoutSmallPrograms each_op_shows;
  const tf::Variable w(tf::constant({{0.5, -1.0}, {2.0, 0.25}}));
  const auto plain = [&](const Tensor& x) {
    return tf::reduce_sum(tf::tanh(tf::matmul(tf::tanh(tf::matmul(x, w)), w)));
  };
  const auto traced = tf::function(plain);
  const Tensor x = tf::constant({{1.0, 2.0}});
  const auto slope_of = [&](const auto& loss) {
    tf::GradientTape tape;
    return tape.gradient(loss(x), w);
  };
  expect_close(slope_of(traced), slope_of(plain), 1e-12);

  tf::Profiler profiler;
  slope_of(traced);
  profiler.stop();
  int64_t products = 0;
  for (const tf::ProfileEntry& entry : profiler.entries()) {
    if (entry.op.find("MatMul") == std::string::npos) continue;
    CHECK(entry.traced);
    products += entry.calls;
  }
  CHECK(products == 5);  // Two forward, and none of those again.
}

TEST_CASE("a tape follows one result of a traced function to another") {
  const Tensor captured = tf::constant(5.0);
  const tf::Variable calls(0);
  const auto traced = tf::function([&](const Tensor& x) {
    const Tensor side = tf::exp(x);
    const Tensor hidden = x * x;
    calls += 1;
    return Tensors{hidden * hidden * captured + side, hidden, x, hidden, captured};
  });
  const Tensor x = tf::constant(2.0);
  tf::GradientTape tape({.persistent = true});
  tape.watch({x, captured});
  const Tensors results = traced(x);
  expect_values(tape.gradient(results[0], results[1]), {40});
  expect_values(tape.gradient(results[0], results[3]), {40});
  expect_values(tape.gradient(results[0], results[2]), {160 + std::exp(2)});
  expect_values(tape.gradient(results[0], results[4]), {16});
  expect_values(tape.gradient(results[1], x), {4});
  expect_values(calls, {1});
}

TEST_CASE("the mask of a where passes into and out of a traced function, and of a traced branch") {
  const auto root = tf::function([](const Tensor& x) { return tf::sqrt(x); });
  const auto select = tf::function([](const Tensor& x, const Tensor& y) { return tf::where(x > 0, y, 0); });
  const std::function<Tensor(const Tensor&)> forms[] = {
      [&](const Tensor& x) { return tf::where(x > 0, root(x), 0); },
      [&](const Tensor& x) { return select(x, tf::sqrt(x)); },
      tf::function([&](const Tensor& x) {
        return select(x, tf::cond(
                             x(0) < 0, [&] { return root(x); }, [&] { return x; }));
      }),
  };
  const Tensor x = tf::constant({-1.0, 0.0, 4.0});
  for (const auto& f : forms) {
    expect_values(tf::grad(f)(x), {0, 0, 0.25});
    expect_values(tf::grad(tf::grad(f))(x), {0, 0, -1.0 / 32});
  }
}

TEST_CASE("a tape watches what a traced function reads, and gets sparse and unconnected gradients from it") {
  const tf::Variable table(tf::ones({3, 2}));
  const tf::Variable stopped(1.0F);
  const tf::Variable assigned(1.0F);
  const auto traced = tf::function([&](const Tensor& ids) {
    assigned += 1;
    return tf::gather(table, ids) * tf::stop_gradient(stopped);
  });
  tf::GradientTape tape;
  const Tensor rows = traced(tf::constant({2}));
  CHECK(tape.watched_variables().size() == 2);
  const tf::Gradients gradients = tape.gradient(rows, {table, stopped, assigned});
  expect_values(gradients[0].slices().indices, {2});
  CHECK_FALSE(gradients[1].connected());
  CHECK_FALSE(gradients[2].connected());
}

TEST_CASE("a gradient rule may still read values, and an axis may be an argument") {
  static constexpr tf::OpDef kReadsValues =
      tf::OpDef("ReadsValues")
          .input("x", tf::float64)
          .output("y", tf::float64)
          .trait(tf::Trait::aliases_input)
          .shape([](const tf::OpCall& call) { return call.shape(0); })
          .gradient(0, tf::kInput0, [](const tf::Backward& b) { return b.upstream() * b.input(0).item<double>(); });
  const auto reading = tf::function([](const Tensor& x) { return tf::execute(kReadsValues, {tf::exp(x)}); });
  expect_values(tf::grad(reading)(tf::constant(1.0)), {std::exp(2)});

  const auto product = tf::function([](const Tensor& x, const Tensor& axis) { return tf::reduce_prod(x, axis); });
  const Tensor x = tf::constant({{1.0, 2.0}, {3.0, 4.0}});
  expect_values(tf::grad([&](const Tensor& t) { return product(t, tf::constant(0)); })(x), {3, 4, 1, 2});
  expect_values(tf::grad([&](const Tensor& t) { return product(t, tf::constant(1)); })(x), {2, 1, 4, 3});
}
