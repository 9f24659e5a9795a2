// Optimizers, schedules and clipping in eager mode.

#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/measure/runtime.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/train/clip.hpp"
#include "tapeflow/train/optimizers.hpp"
#include "test/optimize/averaging.hpp"
#include "test/support/expect.hpp"

using namespace tf::train;

namespace {

tf::Gradient rows_of_three(const std::vector<double>& values, const std::vector<int>& indices) {
  return tf::IndexedSlices{tf::constant(values), tf::constant(indices), {3}};
}

const void* address_of(const tf::Variable& variable) { return variable.value().values<float>().data(); }

}  // namespace

TEST_CASE("minimize explains a loss that is no function, and variables that are integers", "[optimizers]") {
  const tf::Variable w(3.0);
  const tf::Variable whole(3);
  expect_error([&] { Adam().minimize(w * w, {w}); }, {"computed already", "apply_gradients"});
  expect_error([&] { Adam().minimize([&] { return whole * whole; }, {whole}); }, {"int32[]", "floating"});
  const tf::Graph graph;
  const auto building = graph.as_default();
  expect_error([&] { Adam().minimize(w * w, {w}); }, {"var_list"});
}

TEST_CASE("minimize gives the loss, skips unconnected variables and counts its steps", "[optimizers]") {
  const tf::Variable w(3.0);
  const tf::Variable unused(1.0);
  const tf::Variable global_step(10);
  const Momentum momentum({.learning_rate = 0.1, .momentum = 0.5});
  const Momentum copy = momentum;
  const auto loss = [&] { return w * w; };
  CHECK(!momentum.get_slot(w, "momentum"));
  expect_values(momentum.minimize(loss, {w, unused}, {.global_step = global_step}), {9});
  expect_values(w, {2.4}, 1e-15);
  copy.minimize(loss, {w, unused}, {.grad_loss = tf::constant(0.5)});
  expect_values(*momentum.get_slot(w, "momentum"), {5.4}, 1e-15);
  CHECK(!momentum.get_slot(unused, "momentum"));
  CHECK(momentum.iterations() == 2);
  expect_values(global_step, {11});
  CHECK(momentum.get_slot_names() == std::vector<std::string>{"momentum"});
  expect_error([&] { momentum.get_slot(w, "m"); }, {"no slot m", "momentum"});

  const GradientsAndVariables pairs = momentum.compute_gradients(loss, {unused, w});
  CHECK(!pairs[0].first.connected());
  expect_close(pairs[1].first.dense(), 2 * w);
  w.assign(0);
  const auto clip = [](const tf::Gradients& gradients) { return tf::clip_by_global_norm(gradients, 0.25); };
  GradientDescent({.learning_rate = 1}).apply_gradients(pairs, {.transform = clip});
  expect_values(w, {-0.25});
}

TEST_CASE("an update is in place, does not change snapshots, and is hidden from tapes", "[optimizers]") {
  const tf::Variable w(tf::ones({100}));
  const Adam adam({.learning_rate = 0.5});
  const void* storage = address_of(w);
  adam.minimize([&] { return tf::reduce_sum(w * w); }, {w});
  CHECK(address_of(w) == storage);
  const tf::Tensor snapshot = w;
  adam.apply_gradients({snapshot}, {w});
  expect_values(snapshot, std::vector<double>(100, 0.5));

  tf::GradientTape tape;
  Averaging(0.1).apply_gradients({snapshot}, {w});
  CHECK(tape.watched_variables().empty());
}

TEST_CASE("a refused step changes nothing", "[optimizers]") {
  const tf::Variable a(tf::ones({3}, tf::float64), {.name = "first"});
  const tf::Variable b(tf::ones({3}, tf::float64), {.name = "second"});
  const tf::Tensor fine = tf::ones({3}, tf::float64);
  const Adam adam;
  const auto refused = [&](const tf::Gradient& second, std::initializer_list<const char*> mentions) {
    expect_error([&] { adam.apply_gradients({fine, second}, {a, b}); }, mentions);
  };
  refused(tf::ones({4}, tf::float64), {"Adam", "second", "[4]", "[3]"});
  refused(tf::ones({3}), {"second", "float32[3]"});
  refused(rows_of_three({1, 1}, {0, 3}), {"second", "index 3"});
  refused(rows_of_three({1}, {-1}), {"second", "index -1"});
  refused(tf::IndexedSlices{tf::constant({1.0}), tf::constant({0}), {5}}, {"second", "[5]"});
  expect_error([&] { adam.apply_gradients({fine, fine, fine}, {a, b, a}); }, {"first", "twice"});
  expect_error([&] { adam.apply_gradients({fine}, {a, b}); }, {"1 gradients", "2 variables"});
  expect_error([&] { adam.apply_gradients({fine, tf::constant(1)}, {a, tf::Variable(1)}); }, {"not floating"});
  expect_error([&] { adam.apply_gradients({fine}, {a}, {.global_step = b}); }, {"global_step", "second"});
  expect_error([&] { adam.apply_gradients({fine}, {a}, {.transform = [](auto&) { return tf::Gradients(); }}); },
               {"0 gradients"});
  expect_error([&] { adam.minimize([] { return tf::constant(1.0); }, {a, b}); }, {"first", "second"});
  expect_error([&] { adam.minimize([&] { return a * a; }, {}); }, {"no variables"});
  expect_values(a, {1, 1, 1}, 0);
  CHECK(adam.iterations() == 0);
  CHECK(!adam.get_slot(a, "m"));
}

TEST_CASE("options out of range are refused", "[optimizers]") {
  expect_error([] { Adam({.beta2 = 1}); }, {"Adam", "beta2", "below 1"});
  expect_error([] { AdamW({.weight_decay = -1}); }, {"AdamW", "weight_decay", "-1"});
  expect_error([] { RMSProp({.decay = NAN}); }, {"decay", "nan"});
  expect_error([] { Adagrad({.initial_accumulator_value = 0}); }, {"initial_accumulator_value"});
  expect_error([] { Momentum({.name = ""}); }, {"name"});
  expect_error([] { GradientDescent({.learning_rate = -0.1}); }, {"learning rate", "-0.1"});
  expect_error([] { cosine_decay(1, 0); }, {"cosine_decay", "steps"});
  expect_error([] { warm_up(2, warm_up(3, 1)); }, {"already"});
}

TEST_CASE("any size and thread count gives each element the same update", "[optimizers][threads]") {
  const int64_t size = GENERATE(0, 1, 15, 17, 70'001);
  const int threads_before = tf::num_threads();
  tf::set_num_threads(3);
  const tf::Variable many(tf::ones({size}));
  const tf::Variable one(1.0F);
  const AdamW adam({.learning_rate = 0.1});
  for (const float gradient : {0.3F, -2.F}) {
    adam.apply_gradients({tf::fill({size}, gradient), tf::constant(gradient)}, {many, one});
  }
  tf::set_num_threads(threads_before);
  expect_values(many, std::vector<double>(size, one.item<double>()), 0);
}

TEST_CASE("moments decay to zero rather than stay denormal", "[optimizers]") {
  const tf::Variable w(1.0F);
  const Adam adam({.beta2 = 0.9});
  adam.apply_gradients({tf::constant(1.0F)}, {w});
  for (int step = 0; step < 900; ++step) adam.apply_gradients({tf::constant(0.0F)}, {w});
  expect_values(*adam.get_slot(w, "m"), {0}, 0);
  expect_values(*adam.get_slot(w, "v"), {0}, 0);
}

TEST_CASE("float32 updates keep their precision at every scale of gradient", "[optimizers]") {
  std::vector<float> gradient{0};
  for (float size = 1e-15F; size < 1e19F; size *= 1.01F) gradient.push_back(size);
  const auto step_in = [&](tf::DType dtype) {
    const tf::Variable w(tf::zeros({gradient.size()}, dtype));
    Adam({.learning_rate = 1, .beta1 = 0.5, .beta2 = 0.75})
        .apply_gradients({tf::cast(tf::constant(gradient), dtype)}, {w});
    return tf::cast(w, tf::float64);
  };
  expect_values(step_in(tf::float32), step_in(tf::float64).to_vector<double>(), 2.5e-7);

  const tf::Variable w(tf::ones({2}));
  Adagrad().apply_gradients({tf::constant({1e30F, NAN})}, {w});
  expect_values(w, {1, NAN});
}

TEST_CASE("centered RMSProp stays finite under a steady gradient", "[optimizers]") {
  const tf::Variable w(tf::zeros({64}));
  const RMSProp rmsprop({.decay = 0.5, .centered = true});
  for (int step = 0; step < 60; ++step) rmsprop.apply_gradients({tf::linspace(0.1F, 7.F, 64)}, {w});
  CHECK(std::isfinite(tf::reduce_sum(w).item<float>()));
}

TEST_CASE("a derived optimizer gets its slots, its state and distinct rows", "[optimizers]") {
  const tf::Variable w(tf::zeros({3}, tf::float64));
  const Averaging averaging(0.5);
  averaging.apply_gradients({tf::constant({2.0, 4.0, 6.0})}, {w});
  averaging.apply_gradients({rows_of_three({1, 2, 5}, {2, 0, 2})}, {w});
  expect_values(*averaging.get_slot(w, "sum"), {4, 4, 12});
  expect_values(w, {-2, -2, -6});
  expect_error([&] { assign_rows(w, tf::constant({0, 3}), tf::constant({1.0, 1.0})); }, {"index 3"});
  expect_error([&] { assign_rows(w, tf::constant({0, 1}), tf::constant({1.0})); }, {"[2]", "[1]"});
  expect_values(w, {-2, -2, -6});
}

TEST_CASE("schedules follow their formulas", "[schedules]") {
  const auto rates = [](const Schedule& schedule) {
    const tf::Variable w(0.0);
    const GradientDescent descent({.learning_rate = schedule});
    std::vector<double> used;
    for (int step = 0; step < 6; ++step) {
      const double announced = descent.learning_rate();
      w.assign(0);
      descent.apply_gradients({tf::constant(-1.0)}, {w});
      used.push_back(w.item<double>());
      CHECK((used.back() == announced && announced == schedule(step)));
    }
    return tf::constant(used);
  };
  expect_values(rates(0.1), std::vector<double>(6, 0.1), 0);
  expect_values(rates(step_decay(8, 2, 0.5)), {8, 8, 4, 4, 2, 2});
  expect_values(rates(exponential_decay(32, 2, 0.25)), {32, 16, 8, 4, 2, 1});
  expect_values(rates(cosine_decay(5, 3, 1)), {5, 4, 2, 1, 1, 1});
  expect_values(rates(warm_up(3, step_decay(6, 1, 0.5))), {2, 4, 6, 6, 3, 1.5});
}

TEST_CASE("clipping sums repeated rows first, and passes unconnected gradients on", "[clip]") {
  const tf::Gradients gradients{rows_of_three({1, 4, 2}, {0, 2, 0}), {}, tf::constant({12.F})};
  expect_close(tf::global_norm(gradients), tf::constant(13.0));
  const auto expect_clipped = [](const tf::Gradients& clipped, const std::vector<double>& rows, double last) {
    expect_values(clipped[0].dense(), rows);
    CHECK(clipped[0].is_sparse() == (rows[1] == 0));
    CHECK(!clipped[1].connected());
    expect_values(clipped[2].dense(), {last});
  };
  expect_clipped(tf::clip_by_global_norm(gradients, 6.5), {1.5, 0, 2}, 6);
  expect_clipped(tf::clip_by_global_norm(gradients, 20), {3, 0, 4}, 12);
  expect_clipped(tf::clip_by_norm(gradients, 2.5), {1.5, 0, 2}, 2.5);
  expect_clipped(tf::clip_by_value(gradients, -1, 2.5), {2.5, 0, 2.5}, 2.5);
  expect_clipped(tf::clip_by_value(gradients, 1, 3.5), {3, 1, 3.5}, 3.5);
  expect_error([&] { tf::clip_by_global_norm(gradients, 0); }, {"clip_norm"});
  expect_error([&] { tf::clip_by_value(gradients, 2, 1); }, {"2", "1"});
}

TEST_CASE("norms for clipping cope with zero, huge and infinite gradients", "[clip]") {
  expect_values(tf::global_norm({}), {0});
  expect_values(tf::clip_by_norm(tf::constant({3e30F, 4e30F}), 5), {3, 4});
  expect_values(tf::clip_by_global_norm({tf::constant({1.F, INFINITY})}, 1)[0].dense(), {NAN, NAN});
  const tf::Variable zero(tf::zeros({2}));
  tf::GradientTape tape;
  expect_values(tape.gradient(tf::clip_by_norm(zero, 1), zero), {1, 1});
}
