// `fit`, `evaluate` and `predict`.
#include <limits>

#include "tapeflow/tapeflow.hpp"
#include "test/acceptance/sample.hpp"
#include "test/support/expect.hpp"
#include "test/support/scratch_folder.hpp"

namespace nn = tf::nn;
using tf::Tensor;
using tf::Tensors;
using tf::train::Adam;
using tf::train::fit;
using tf::train::History;

namespace {

Tensor squared_error(const Tensor& labels, const Tensor& outputs) { return nn::mean_squared_error(labels, outputs); }

/// Labels that the inputs do not explain, so that a network soon overfits.
Tensors noise(int64_t rows, double seed) {
  return {sample({rows, 3}, seed, tf::float32), sample({rows, 1}, seed + 0.5, tf::float32)};
}

nn::Sequential network() {
  tf::random::set_seed(1);
  return {nn::Dense(3, 16), nn::BatchNorm(16), nn::Tanh(), nn::Dropout(0.1), nn::Dense(16, 1)};
}

void expect_weights(const nn::Module& model, const Tensors& want, double tolerance = 0) {
  const Tensors got = model.get_weights();
  REQUIRE(got.size() == want.size());
  for (size_t i = 0; i < got.size(); ++i) expect_close(got[i], want[i], tolerance);
}

}  // namespace

TEST_CASE("fit takes the steps of the plain loop, and weights a short batch by its size", "[fit]") {
  const Tensors examples = noise(50, 1);
  const auto clip = [](const tf::Gradients& gradients) { return tf::clip_by_global_norm(gradients, 0.1); };
  const nn::Sequential fitted = network();
  const History history = fit(fitted, tf::train::Momentum(), squared_error, examples,
                              {.epochs = 2, .batch_size = 16, .progress = false, .transform = clip});

  const nn::Sequential looped = network();
  const tf::train::Momentum momentum;
  tf::data::Batches batches(examples, {.batch_size = 16});
  std::vector<double> losses(2);
  for (double& loss : losses) {
    for (const Tensors& batch : batches) {
      const auto of_batch = [&] { return squared_error(batch[1], looped(batch[0])); };
      const Tensor mean = momentum.minimize(of_batch, looped.trainable_variables(), {.transform = clip});
      loss += mean.item<double>() * static_cast<double>(batch[1].size()) / 50;
    }
  }
  expect_weights(fitted, looped.get_weights(), 1e-5);
  expect_values(history.series("loss").x, {1, 2});
  expect_values(history.series("loss").y, losses);
}

TEST_CASE("evaluate and predict depend on no batch size, and leave every mode as it was", "[fit]") {
  const nn::Sequential model = network();
  const Tensors examples = noise(50, 1);
  model.set_training(false);
  const Tensor outputs = model(examples[0]);
  model.set_training(true);
  model[1].set_training(false);

  const auto worst = [](const Tensor& labels, const Tensor& got) { return tf::abs(labels - got); };
  for (const int64_t batch_size : {7, 1000}) {
    expect_close(tf::train::predict(model, examples[0], {.batch_size = batch_size}), outputs);
    const auto scores =
        tf::train::evaluate(model, squared_error, examples, {.batch_size = batch_size, .metrics = {{"error", worst}}});
    expect_values(squared_error(examples[1], outputs), {scores.at("loss")});
    expect_values(nn::mean_absolute_error(examples[1], outputs), {scores.at("error")});
  }
  CHECK(tf::train::predict(model, tf::zeros({0, 3})).shape() == tf::Shape{0, 1});

  const Tensor statistics = model[1].get_weights()[2];
  fit(model, Adam(), squared_error, examples, {.epochs = 2, .validation = examples, .progress = false});
  expect_close(model[1].get_weights()[2], statistics, 0);
  CHECK((model.training() && !model[1].training() && model[3].training()));

  model.set_training(false);
  fit(model, Adam(), squared_error, examples, {.progress = false});
  CHECK(tf::reduce_any(model[1].get_weights()[2] != statistics));
  CHECK(!model.training());
}

TEST_CASE("accuracy counts the labels that are not ignored, and a model may have several inputs", "[fit]") {
  const nn::Lambda identity([](const Tensor& x) { return x; });
  const Tensor labels = tf::constant({{0, -1}, {1, 1}, {-1, -1}});
  const Tensor scores = tf::one_hot(tf::constant({{0, 0}, {1, 0}, {1, 1}}), 2);
  const auto no_loss = [](const Tensor& /*labels*/, const Tensor& outputs) { return 0 * outputs; };
  const auto product = [&](const Tensors& inputs) { return identity(inputs[0] * inputs[1]); };
  const auto results = tf::train::evaluate(
      identity, no_loss, {-scores, -tf::ones_like(scores), labels},
      {.batch_size = 1, .metrics = {tf::train::accuracy({.ignore_label = -1})}, .forward = product});
  CHECK(results.at("accuracy") == 2.0 / 3);
  expect_close(tf::train::predict(identity, {scores, 2 * scores}, {.forward = product}), 2 * scores);
}

TEST_CASE("Early stopping restores the best weights, and resumes exactly", "[fit]") {
  const ScratchFolder folder;
  const Tensors validation = noise(30, 2);
  const auto run = [&](const nn::Module& model, int64_t epochs, const std::string& file) {
    return fit(model, Adam({.learning_rate = 0.02}), squared_error, noise(40, 1),
               {.epochs = epochs,
                .validation = validation,
                .patience = 6,
                .checkpoint = folder.path(file),
                .progress = false});
  };
  const nn::Sequential whole = network();
  const Tensor losses = run(whole, 500, "whole").series("validation_loss").y;
  CHECK(tf::argmin(losses).item<int64_t>() == losses.size() - 7);
  expect_values(tf::reduce_min(losses), {tf::train::evaluate(whole, squared_error, validation).at("loss")}, 1e-6);

  run(network(), losses.size() - 3, "resumed");
  for (int again = 0; again < 2; ++again) {
    const nn::Sequential resumed = network();
    expect_close(run(resumed, 500, "resumed").series("validation_loss").y, losses, 0);
    expect_weights(resumed, whole.get_weights());
    CHECK((folder.read("resumed") == folder.read("whole")));
  }
}

TEST_CASE("What the callback changes is in the checkpoint", "[fit]") {
  const ScratchFolder folder;
  const auto run = [&](int64_t epochs) {
    const Adam adam({.learning_rate = 1});
    const auto halve = [&](int64_t epoch, const History& history) {
      CHECK(history.series("loss").y.size() == epoch);
      adam.set_learning_rate(adam.learning_rate() / 2);
    };
    fit(network(), adam, squared_error, noise(8, 1),
        {.epochs = epochs, .checkpoint = folder.path("run"), .progress = false, .on_epoch = halve});
    return adam.learning_rate();
  };
  CHECK(run(2) == 0.25);
  CHECK(run(3) == 0.125);
}

TEST_CASE("A resumed run has the same examples, and takes the rate and the freezing that the program changed",
          "[fit]") {
  const ScratchFolder folder;
  const auto run = [&](const nn::Sequential& model, double rate, int64_t epochs, const Tensors& examples) {
    const Adam adam({.learning_rate = rate});
    const auto thaw = [&](int64_t epoch, const History& /*history*/) {
      if (epoch == 1) model[0].set_trainable(true);
    };
    model[0].set_trainable(false);
    fit(model, adam, squared_error, examples,
        {.epochs = epochs, .checkpoint = folder.path("run"), .progress = false, .on_epoch = thaw});
    return adam.learning_rate();
  };
  run(network(), 0.1, 1, noise(8, 1));
  const nn::Sequential resumed = network();
  CHECK(run(resumed, 0.01, 2, noise(8, 1)) == 0.01);
  CHECK(resumed[0].trainable_variables().size() == 2);

  const nn::Sequential other = network();
  expect_error([&] { run(other, 0.01, 2, noise(8, 2)); }, {"other examples"});
  expect_weights(other, network().get_weights());
  expect_error([&] { fit(other, Adam(), squared_error, noise(8, 1), {.checkpoint = folder.path("no/run")}); },
               {"no folder"});
}

TEST_CASE("The best weights outlast an error, and are in the checkpoint under the model's paths", "[fit]") {
  const ScratchFolder folder;
  const nn::Sequential model = network();
  Tensors best;
  const auto spoil = [&](int64_t /*epoch*/, const History& /*history*/) {
    best = model.get_weights();
    model.variables()[0].assign(best[0] * std::numeric_limits<float>::quiet_NaN());
  };
  const tf::train::FitOptions options{.epochs = 5,
                                      .validation = noise(8, 2),
                                      .patience = 5,
                                      .checkpoint = folder.path("run"),
                                      .progress = false,
                                      .on_epoch = spoil};
  expect_error([&] { fit(model, Adam(), squared_error, noise(8, 1), options); }, {"epoch 2", "NaN"});
  expect_weights(model, best);

  const nn::Sequential restored = network();
  tf::Checkpoint checkpoint;
  checkpoint.add("best", restored);
  CHECK(checkpoint.restore(folder.path("run"), {.partial = true}).missing.empty());
  expect_weights(restored, best);
}

TEST_CASE("Padding is left out of the mean of cross_entropy, and a last row out of the statistics", "[fit]") {
  const nn::Dense uniform(1, 4, {.kernel_initializer = tf::initializers::zeros()});
  const Tensors padded{tf::ones({3, 2, 1}), tf::constant({{1, -1}, {0, 2}, {-1, -1}})};
  const tf::train::BatchFunction loss = tf::train::cross_entropy({.ignore_label = -1});
  for (const int64_t batch_size : {1, 2}) {
    CHECK(std::abs(tf::train::evaluate(uniform, loss, padded, {.batch_size = batch_size}).at("loss") - std::log(4)) <
          1e-6);
  }
  CHECK(fit(uniform, Adam({.learning_rate = 0.1}), loss, padded, {.epochs = 9, .batch_size = 1, .progress = false})
            .series("loss")
            .y(-1) < 1.3);

  const auto statistics_after = [](bool drop_remainder) {
    const nn::BatchNorm norm(3);
    const Tensor x = noise(33, 1)[0];
    fit(norm, Adam(), squared_error, {x, x}, {.shuffle = false, .drop_remainder = drop_remainder, .progress = false});
    return norm.get_weights().back();
  };
  expect_close(statistics_after(false), statistics_after(true), 0);

  const nn::BatchNorm norm(3);
  tf::function([&](const Tensor& x) { return norm(x); }, {.input_shapes = {{-1, 3}}})(tf::ones({1, 3}));
  expect_weights(norm, nn::BatchNorm(3).get_weights());
}

TEST_CASE("A loss or a gradient that is not finite changes nothing", "[fit]") {
  const Tensors good = noise(200, 1);
  const nn::Sequential one_batch = network();
  fit(one_batch, Adam(), squared_error, good, {.batch_size = 200, .shuffle = false, .progress = false});

  const auto expect_stop = [&](const Tensors& bad, const tf::train::BatchFunction& loss, const char* cause) {
    const nn::Sequential model = network();
    const Adam adam;
    const Tensors examples{tf::concat({good[0], bad[0]}, 0), tf::concat({good[1], bad[1]}, 0)};
    const auto run = [&] {
      fit(model, adam, loss, examples, {.batch_size = 200, .shuffle = false, .progress = false});
    };
    expect_error(run, {"fit: epoch 1, batch 2", cause});
    expect_weights(model, one_batch.get_weights(), 1e-6);
    CHECK(adam.iterations() == 1);
  };
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  expect_stop({good[0] * kNan, good[1]}, squared_error, "the loss is NaN");

  // For labels of zero this adds sqrt(0), which is finite but has an infinite slope.
  const auto steep = [](const Tensor& labels, const Tensor& outputs) {
    const Tensor zero = outputs - tf::stop_gradient(outputs);
    return squared_error(labels, outputs) + tf::reduce_mean(tf::where(labels == 0, tf::sqrt(zero), 0));
  };
  expect_stop({good[0], 0 * good[1]}, steep, "the gradient is NaN");
  expect_error(
      [&] {
        fit(
            network(), Adam(), [](const Tensor& /*labels*/, const Tensor& got) { return 1e25 * got; }, good);
      },
      {"too large"});
  expect_error(
      [&] {
        fit(network(), Adam(), squared_error, good, {.validation = {good[0], good[1] * kNan}, .progress = false});
      },
      {"validation loss is NaN"});
}

TEST_CASE("fit refuses bad input before it trains", "[fit]") {
  const nn::Sequential model = network();
  const Tensors weights = model.get_weights();
  const Tensors examples = noise(8, 1);
  const auto expect_refusal = [&](const Tensors& given, const tf::train::FitOptions& options, const char* cause) {
    expect_error([&] { fit(model, Adam(), squared_error, given, options); }, {cause});
  };
  expect_refusal({examples[0]}, {}, "last the labels");
  expect_refusal({examples[0], examples[0], examples[1]}, {}, ".forward");
  expect_refusal({examples[0], tf::ones({7, 1})}, {}, "rows");
  expect_refusal(examples, {.epochs = -1}, "epochs");
  expect_refusal(examples, {.batch_size = 0}, "batch_size");
  expect_refusal(examples, {.validation = {examples[0]}}, "validation");
  expect_refusal(examples, {.patience = 2}, "validation");
  expect_refusal(examples, {.validation = examples, .patience = 0}, "patience");
  expect_refusal(examples, {.metrics = {{"loss", squared_error}}}, "taken");
  const nn::Dense stray(3, 3);
  expect_refusal(examples, {.forward = [&](const Tensors& inputs) { return model(stray(inputs[0])); }},
                 "no part of the model");
  expect_weights(model, weights);
  expect_error([&] { tf::train::predict(model, examples[0], {.forward = [](const Tensors& in) { return in[0](0); }}); },
               {"a row for each"});

  expect_error([&] { tf::function([&] { fit(model, Adam(), squared_error, examples); })(); }, {"fit", "outside"});
  expect_error([&] { tf::train::predict(model, tf::constant(1.F)); }, {"predict", "row"});
  expect_error([&] { tf::train::predict(model, examples[0], {.batch_size = 0}); }, {"batch_size"});
}
