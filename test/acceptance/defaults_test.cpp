// Ordinary programs that must give the right result or an error, and never silently a wrong result.
#include <future>

#include "tapeflow/tapeflow.hpp"
#include "test/acceptance/sample.hpp"
#include "test/support/expect.hpp"
#include "test/support/scratch_folder.hpp"

using tf::Tensor;
namespace nn = tf::nn;

namespace {

// Runs `program` with a step that is called directly, and again with that step traced.
template <class Program>
void expect_tracing_changes_nothing(Program program) {
  const Tensor eager = program([](auto step) { return step; });
  expect_close(program([](auto step) { return tf::function(step); }), eager);
}

}  // namespace

TEST_CASE("a trace follows a captured tensor that is assigned anew") {
  Tensor x = tf::constant(1.0);
  auto twice = tf::function([&] { return x * 2; });
  twice();
  x = tf::constant(5.0);
  expect_values(twice(), {10});
  twice();
  CHECK(twice.trace_count() == 2);
}

TEST_CASE("a trace follows a variable that is made anew, as between folds") {
  tf::Variable w(0.0);
  tf::train::GradientDescent sgd({.learning_rate = 0.25});
  auto step = tf::function([&] { return sgd.minimize([&] { return tf::square(w - 1); }, {w}); });
  step();
  w = tf::Variable(3.0);
  step();
  expect_values(w, {2});
}

TEST_CASE("a trace follows an optimizer that is made anew") {
  tf::Variable w(0.0);
  tf::train::GradientDescent sgd({.learning_rate = 1.0});
  auto step = tf::function([&] { return sgd.minimize([&] { return -w; }, {w}); });
  step();
  sgd = tf::train::GradientDescent({.learning_rate = 0.001});
  step();
  expect_values(w, {1.001});
}

TEST_CASE("a trace follows a layer that is made anew, however it is called") {
  const Tensor x = sample({2, 3, 4}, 1, tf::float32);
  nn::LSTM lstm(4, 4);
  nn::Dense dense(4, 4);
  auto plain = [&](const Tensor& in) { return tf::matmul(lstm.run(in).output, dense.kernel()); };
  auto traced = tf::function(plain);
  traced(x);
  lstm = nn::LSTM(4, 4);
  expect_close(traced(x), plain(x));
  dense = nn::Dense(4, 4);
  expect_close(traced(x), plain(x));
}

TEST_CASE("a loop that feeds a step its own result is traced once") {
  auto step = tf::function([](const Tensor& x) { return x + 1; });
  Tensor x = tf::constant(0.0);
  for (int i = 0; i < 20; ++i) x = step(x);
  expect_values(x, {20});
  CHECK(step.trace_count() == 1);
}

TEST_CASE("one tensor given as two arguments has the same gradient traced as eagerly") {
  auto slope = [](const Tensor& a, const Tensor& b) {
    tf::GradientTape tape;
    tape.watch(a);
    return tape.gradient(a * b, a);
  };
  const Tensor x = tf::constant(3.0);
  const Tensor y = tf::constant(4.0);
  auto traced = tf::function(slope);
  expect_close(traced(x, y), slope(x, y));
  expect_close(traced(x, x), slope(x, x));
}

TEST_CASE("a traced step does not update a variable that only the untaken branch uses") {
  expect_tracing_changes_nothing([](auto wrap) {
    tf::Variable a(1.0);
    tf::Variable b(1.0);
    tf::train::Adam adam({.learning_rate = 0.1});
    auto step = wrap([&](const Tensor& first) {
      return adam.minimize(
          [&] {
            return tf::cond(
                first, [&] { return a * a; }, [&] { return b * b; });
          },
          {a, b});
    });
    for (int i = 0; i < 5; ++i) step(tf::constant(i == 0));
    return tf::stack({a, b});
  });
}

TEST_CASE("taking a batch inside a trace is refused") {
  const auto program = [] {
    tf::data::Batches batches({tf::range(4)}, {.batch_size = 1, .shuffle = false});
    auto step = tf::function([&] { return batches.next().value()[0]; });
    step();
    expect_values(step(), {1});
  };
  expect_error(program, {"traced"});
}

TEST_CASE("reading the step count inside a trace is refused") {
  const auto program = [] {
    expect_tracing_changes_nothing([](auto wrap) {
      tf::Variable w(0.0);
      tf::train::GradientDescent sgd;
      auto step = wrap([&] {
        sgd.set_learning_rate(1.0 / (1 + sgd.iterations()));
        return sgd.minimize([&] { return -w; }, {w});
      });
      for (int i = 0; i < 5; ++i) step();
      return w.value();
    });
  };
  expect_error(program, {"traced"});
}

TEST_CASE("a variable cannot be made from one that the same traced call assigned") {
  const auto program = [] {
    tf::Variable a(1.0);
    tf::Variable b;
    auto f = tf::function([&] {
      a.assign(5.0);
      if (!b.defined()) b = tf::Variable(a * 2);
      return b.value();
    });
    expect_values(f(), {10});
  };
  expect_error(program, {"earlier in this traced call"});
}

TEST_CASE("a gradient is refused if part of the loss was computed on another thread") {
  const auto program = [] {
    tf::Variable w(3.0);
    tf::GradientTape tape;
    const Tensor other = std::async(std::launch::async, [&] { return w * w; }).get();
    expect_values(tape.gradient(w * w + other, w), {12});
  };
  expect_error(program, {"another thread"});
}

TEST_CASE("other threads may load data, evaluate, and hand back what is meant as a constant") {
  tf::Variable w(3.0);
  tf::GradientTape tape;
  const Tensor data = std::async(std::launch::async, [] { return tf::constant(1.0) + 1; }).get();
  const Tensor target = std::async(std::launch::async, [&] { return tf::stop_gradient(w * w); }).get();
  expect_values(std::async(std::launch::async, [&] { return w + 1; }).get(), {4});
  expect_values(tape.gradient(w * data + w * target, w), {11});
}

TEST_CASE("a recomputed function whose capture has changed is refused") {
  const auto program = [] {
    const Tensor x = tf::constant(1.0);
    Tensor h = x;
    Tensor factor;
    tf::GradientTape tape;
    tape.watch(x);
    for (const double value : {2.0, 3.0, 5.0}) {
      factor = tf::constant(value);
      h = tf::recompute_grad([&](const Tensor& in) { return in * factor; })(h);
    }
    expect_values(tape.gradient(h, x), {30});
  };
  expect_error(program, {"captured"});
}

TEST_CASE("a checkpoint saves a layer that was added to its model later") {
  const ScratchFolder folder;
  nn::Sequential model{nn::Dense(4, 4)};
  tf::Checkpoint checkpoint;
  checkpoint.add("model", model);
  model.add(nn::Dense(4, 1));
  checkpoint.save(folder.path("grown.safetensors"));
  CHECK(tf::io::load_safetensors(folder.path("grown.safetensors")).contains("model/1/kernel"));
}

TEST_CASE("a checkpoint saves the new variable after an added one is replaced") {
  const ScratchFolder folder;
  tf::Variable best(1.0);
  tf::Checkpoint checkpoint;
  checkpoint.add("best", best);
  best = tf::Variable(7.0);
  checkpoint.save(folder.path("best.safetensors"));
  expect_values(tf::io::load_safetensors(folder.path("best.safetensors")).at("best"), {7});
}

TEST_CASE("an optimizer does not update a frozen weight, even if it is listed") {
  nn::Sequential model{nn::Dense(2, 2), nn::Dense(2, 1)};
  model[0].set_trainable(false);
  const Tensor before = model[0].variables()[0];
  tf::train::Adam().minimize([&] { return model(tf::ones({1, 2})); }, model.variables());
  expect_close(model[0].variables()[0], before);
}

TEST_CASE("a member that list_parts leaves out is refused") {
  struct Net : nn::Cloneable<Net> {
    nn::Dense first{2, 2};
    nn::Dense second{2, 1};
    void list_parts(nn::Parts& parts) const override { parts.add("first", first); }
    Tensor forward(const Tensor& x) const override { return second(first(x)); }
    Net rebuild() const override { return {}; }
  };
  expect_error([] { Net()(tf::ones({1, 2})); }, {"list_parts"});
}

TEST_CASE("a module may use one that it does not own") {
  struct Student : nn::Module {
    explicit Student(const nn::Dense& teacher) : teacher(teacher) {}
    const nn::Dense& teacher;
    Tensor forward(const Tensor& x) const override { return teacher(x); }
  };
  const nn::Dense teacher(2, 1);
  expect_close(Student(teacher)(tf::ones({1, 2})), teacher(tf::ones({1, 2})));
}

TEST_CASE("causal attention of one new query over a cache needs a query_offset") {
  const Tensor values = tf::constant({{1.0}, {2.0}, {6.0}});
  const Tensor keys = tf::zeros_like(values);
  const Tensor query = keys(tf::Slice{2});
  expect_error([&] { nn::scaled_dot_product_attention(query, keys, values, {.causal = true}); }, {"query_offset"});
  expect_values(nn::scaled_dot_product_attention(query, keys, values, {.causal = true, .query_offset = 2}), {3});
}

TEST_CASE("the profiler sees an eager update") {
  tf::Variable w(tf::ones({100}));
  tf::train::Adam adam;
  tf::Profiler profiler;
  adam.minimize([&] { return w * w; }, {w});
  profiler.stop();
  CHECK(profiler.table().find("UpdateAdam") != std::string::npos);
}

TEST_CASE("an error names the layer's place in the model") {
  struct Net : nn::Module {
    nn::Sequential encoder{nn::Dense(4, 8), nn::ReLU(), nn::Dense(16, 2)};
    void list_parts(nn::Parts& parts) const override { parts.add("encoder", encoder); }
    Tensor forward(const Tensor& x) const override { return encoder(x); }
  };
  expect_error([] { Net()(tf::ones({1, 4})); }, {"encoder/2", "16", "8"});
}

TEST_CASE("the error for a mistyped name of a weight suggests the right one") {
  const ScratchFolder folder;
  tf::io::save_safetensors(folder.path("w.safetensors"), {{"h.0.weight", tf::ones({1})}});
  expect_error([&] { tf::io::load_safetensors(folder.path("w.safetensors")).at("h.0.wieght"); },
               {"h.0.wieght", "h.0.weight"});
}
