// Frozen variables that are listed for an optimizer.
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/nn/normalization_layers.hpp"
#include "tapeflow/train/lbfgs.hpp"
#include "tapeflow/train/optimizers.hpp"
#include "test/optimize/averaging.hpp"
#include "test/support/expect.hpp"

using namespace tf::train;

TEST_CASE("a step follows freezing and thawing, eagerly and traced", "[optimizers][frozen]") {
  const bool traced = GENERATE(false, true);
  const std::string form = GENERATE("minimize", "compute_gradients", "watched", "zeros", "transform");
  CAPTURE(traced, form);
  const tf::Variable a(1.0);
  const tf::Variable b(1.0);
  const tf::Variables both{a, b};
  const AdamW adam({.learning_rate = 0.1, .weight_decay = 0.1});  // It would move a variable whose gradient is zero.
  const auto loss = [&] { return a * b; };
  const auto plain_step = [&] {
    if (form == "minimize") {
      adam.minimize(loss, both);
    } else if (form == "compute_gradients") {
      adam.apply_gradients(adam.compute_gradients(loss, both));
    } else if (form == "transform") {
      adam.minimize(loss, both, {.transform = [&](const tf::Gradients&) { return tf::Gradients{2 * a, 2 * b}; }});
    } else {
      tf::GradientTape tape;
      if (form == "watched") tape.watch(both);
      adam.apply_gradients(tape.gradient(loss(), both, {.unconnected = tf::Unconnected::zero}), both);
    }
  };
  auto traced_step = tf::function(plain_step);
  for (const bool trainable : {true, false, false, true, false}) {
    b.set_trainable(trainable);
    const double a_before = a.item<double>();
    const double b_before = b.item<double>();
    if (traced) {
      traced_step();
    } else {
      plain_step();
    }
    CHECK(a.item<double>() < a_before);
    CHECK((b.item<double>() != b_before) == trainable);
  }
  CHECK(traced_step.trace_count() == (traced ? 2 : 0));
}

TEST_CASE("a frozen variable has no gradient and gets no slots", "[optimizers][frozen]") {
  const tf::Variable a(1.0);
  const tf::Variable b(1.0, {.name = "b"});
  b.set_trainable(false);
  const Averaging optimizer(0.5);
  const auto loss = [&] { return a * b; };
  CHECK(!optimizer.compute_gradients(loss, {a, b})[1].first.connected());
  const auto look = [](const tf::Gradients& gradients) {
    CHECK(!gradients[1].connected());
    return gradients;
  };
  optimizer.apply_gradients({tf::constant(1.0), tf::constant(1.0)}, {a, b}, {.transform = look});
  CHECK(!optimizer.get_slot(b, "sum"));
  expect_error([&] { optimizer.minimize(loss, {b}); }, {"b float64[]", "frozen", "set_trainable(true)"});
  CHECK(optimizer.iterations() == 1);
  expect_values(tf::stack({a, b}), {0.5, 1}, 0);
}

TEST_CASE("a Graph's step leaves out a frozen variable of its list", "[optimizers][frozen]") {
  const tf::Graph graph;
  std::optional<tf::ScopeGuard> scope(graph.as_default());
  const tf::Variable a(1.0);
  const tf::RefVariable b(2.0);
  b.set_trainable(false);
  const GradientDescent descent({.learning_rate = 1});
  CHECK(!descent.compute_gradients(a * b, {.var_list = {a, b}})[1].first.connected());
  const tf::Operation step = descent.minimize(a * b, {.var_list = {a, b}});
  scope.reset();
  tf::Session(graph).run(step);
  expect_values(tf::stack({a, tf::Session(graph).run(b.value())}), {-1, 2}, 0);
}

TEST_CASE("a Graph's step refuses to move a variable that was frozen after it was built", "[optimizers][frozen]") {
  const tf::Graph graph;
  std::optional<tf::ScopeGuard> scope(graph.as_default());
  const tf::Variable a(1.0);
  const tf::Variable b(2.0, {.name = "gain"});
  const GradientDescent descent({.learning_rate = 1});
  const tf::Tensor loss = a * b;
  const tf::Operation step = descent.minimize(loss, {.var_list = {a, b}});
  scope.reset();
  const tf::Session session(graph);
  session.run(step);

  b.set_trainable(false);
  expect_error([&] { session.run(step); }, {"gain", "frozen after", "build another step"});
  expect_values(session.run(loss), {-1}, 0);
  CHECK(descent.iterations() == 1);
  session.run(descent.minimize(loss, {.var_list = {a, b}}));
  expect_values(tf::stack({a, b}), {-2, 1}, 0);

  b.set_trainable(true);
  session.run(step);
  expect_values(tf::stack({a, b}), {-3, 3}, 0);
}

TEST_CASE("L-BFGS leaves frozen variables alone", "[lbfgs][frozen]") {
  const tf::Variable a(0.0);
  const tf::Variable b(3.0);
  b.set_trainable(false);
  const auto loss = [&] { return tf::square(a - b) + tf::square(b); };
  lbfgs_minimize(loss, {a, b});
  expect_values(a, {3});
  expect_values(b, {3}, 0);
  expect_error([&] { lbfgs_minimize(loss, {b}); }, {"frozen"});
}

TEST_CASE("a module's state is not trained, even if all its variables are listed", "[optimizers][frozen]") {
  struct Shift : tf::nn::Module {
    tf::Variable gain{1.0F};
    tf::Variable offset{1.0F};
    tf::nn::BatchNorm norm{1};
    void list_parts(tf::nn::Parts& parts) const override {
      parts.add("gain", gain);
      parts.add_state("offset", offset);
      parts.add("norm", norm);
    }
    tf::Tensor forward(const tf::Tensor& x) const override { return gain * norm(x) + offset; }
  };
  const Shift model;
  model.set_training(false);
  GradientDescent().minimize([&] { return model(tf::ones({2, 1})); }, model.variables());
  CHECK(model.gain.item<float>() < 1);
  expect_values(model.offset, {1}, 0);
  expect_values(model.norm.moving_mean(), {0}, 0);
  expect_values(model.norm.moving_variance(), {1}, 0);
}

TEST_CASE("a variable made with trainable = false moves only by a gradient that is given", "[optimizers][frozen]") {
  const tf::Variable w(1.0);
  const tf::Variable input(3.0, {.name = "input", .trainable = false});
  const GradientDescent descent({.learning_rate = 0.25});
  const auto loss = [&] { return w * input * input; };
  const std::initializer_list<const char*> mentions{"input", ".trainable = false", "set_trainable(true)"};
  expect_error([&] { descent.minimize(loss, {w, input}); }, mentions);
  expect_error([&] { tf::function([&] { descent.minimize(loss, {w, input}); })(); }, mentions);
  expect_error([&] { descent.compute_gradients(loss, {w, input}); }, mentions);
  expect_error([&] { lbfgs_minimize(loss, {w, input}); }, mentions);
  expect_values(tf::stack({w, input}), {1, 3}, 0);

  tf::GradientTape tape({.persistent = true});
  expect_error([&] { descent.apply_gradients(tape.gradient(loss(), {input}), {input}); }, {"tape.watch"});
  tape.watch(input);
  descent.apply_gradients(tape.gradient(loss(), {input}), {input});
  descent.minimize([&] { return w * 2; }, {w, input});
  expect_values(tf::stack({w, input}), {0.5, 1.5}, 0);
}
