// Everyday programs that must give the right result or an error, and never silently a wrong result.
#include <cmath>
#include <cstdio>
#include <limits>

#include "tapeflow/tapeflow.hpp"
#include "test/acceptance/sample.hpp"
#include "test/distribute/scenarios.hpp"

namespace {

namespace nn = tf::nn;
using tf::Tensors;

void empty_shard_under_batch_norm(const Replicas& replicas) {
  const Tensors data = {sample({65, 4}, 1, tf::float32), tf::ones({65, 1})};
  const nn::Sequential model{nn::Dense(4, 4), nn::BatchNorm(4), nn::Dense(4, 1)};
  const tf::train::Adam adam;
  for (const Tensors& batch : tf::data::Batches(data)) {
    adam.minimize([&] { return nn::mean_squared_error(batch[1], model(batch[0])); }, model.trainable_variables());
  }
  model.set_training(false);
  require(std::isfinite(replicas.sum(tf::reduce_sum(model(data[0]))).item<double>()), "the predictions are finite");
}

void batches_that_were_read_ahead() {
  std::vector<Tensors> epoch;
  tf::data::Batches batches({tf::range(65, tf::float64)}, {.shuffle = false});
  for (const Tensors& batch : batches) epoch.push_back(batch);
  const tf::Variable w(0.0);
  tf::train::GradientDescent({.learning_rate = 1.0}).minimize([&] { return tf::reduce_mean(w * epoch[0][0]); }, {w});
  require(std::abs(w.item<double>() + 15.5) < 1e-9, "the step is that of the first batch");
}

void learning_rate_from_own_loss() {
  const tf::Variable w(0.0);
  const tf::train::GradientDescent sgd({.learning_rate = 0.1});
  double last = std::numeric_limits<double>::infinity();
  for (const Tensors& batch : tf::data::Batches({sample({1024}, 1)}, {.batch_size = 8})) {
    const auto loss = sgd.minimize([&] { return tf::reduce_mean(tf::square(w - batch[0])); }, {w}).item<double>();
    if (loss > last) sgd.set_learning_rate(sgd.learning_rate() * 0.9);
    last = loss;
  }
}

// The last batch of each epoch has one example, so a rank's shard is empty.
void fit_equals_one_process() {
  const Tensors data = {sample({65, 2}, 1), sample({65, 1}, 2)};
  const nn::Dense model(2, 1, {.kernel_initializer = tf::initializers::zeros(), .dtype = tf::float64});
  const auto loss = [](const tf::Tensor& labels, const tf::Tensor& got) { return nn::mean_squared_error(labels, got); };
  const tf::train::GradientDescent sgd({.learning_rate = 0.1});
  const tf::train::History history =
      tf::train::fit(model, sgd, loss, data,
                     {.batch_size = 64, .validation = data, .patience = 1, .shuffle = false, .progress = false});

  Tensors weights = {tf::zeros({2, 1}, tf::float64), tf::zeros({1}, tf::float64)};
  for (const tf::Slice& rows : {tf::Slice{0, 64}, tf::Slice{64, 65}}) {
    const auto of_weights = [&](const Tensors& w) {
      return loss(data[1](rows), tf::matmul(data[0](rows), w[0]) + w[1]);
    };
    const Tensors gradients = tf::grad(of_weights)(weights);
    for (size_t i = 0; i < weights.size(); ++i) weights[i] -= 0.1 * gradients[i];
  }
  const tf::Tensor outputs = tf::matmul(data[0], weights[0]) + weights[1];
  const auto is_near = [](const tf::Tensor& a, const tf::Tensor& b) { return tf::norm(a - b).item<double>() < 1e-12; };
  require(is_near(tf::train::predict(model, data[0]), outputs), "every rank predicts all the rows");
  require(is_near(history.series("validation_loss").y, loss(data[1], outputs)), "the validation covers all the rows");

  const Tensors one_is_nan = {data[0], data[1] / tf::expand_dims(tf::range(65, tf::float64), 1)};
  require_refusal("the loss is NaN", [&] { tf::train::fit(model, sgd, loss, one_is_nan, {.progress = false}); });
}

/// The weights, the history and the evaluation of a short run. Ignored labels leave the shards with uneven numbers of
/// losses, and some with none.
Tensors fit_tagger(const tf::train::BatchFunction& loss, int64_t batch_size) {
  const tf::Tensor tags = tf::constant({{0, 0, 0}, {1, -1, -1}, {-1, -1, -1}, {1, 1, -1}, {0, -1, -1}});
  const Tensors data = {sample({5, 3, 2}, 1), tags};
  const nn::Dense model(2, 2, {.kernel_initializer = tf::initializers::zeros(), .dtype = tf::float64});
  const std::vector<tf::train::BatchMetric> metrics = {tf::train::accuracy({.ignore_label = -1})};
  const tf::train::History history =
      tf::train::fit(model, tf::train::GradientDescent({.learning_rate = 0.5}), loss, data,
                     {.epochs = 2, .batch_size = batch_size, .metrics = metrics, .shuffle = false, .progress = false});
  const auto scores = tf::train::evaluate(model, loss, data, {.batch_size = batch_size, .metrics = metrics});

  Tensors results = model.get_weights();
  results.push_back(tf::cast(history.series("loss").y, tf::float64));
  results.push_back(tf::cast(history.series("accuracy").y, tf::float64));
  results.push_back(tf::constant({scores.at("loss"), scores.at("accuracy")}));
  return results;
}

void fit_weights_shards_by_their_losses() {
  const auto errors = [](const tf::Tensor& tags, const tf::Tensor& logits) {
    return tf::square(logits(tf::all, tf::all, 0) - tf::cast(tags, tf::float64));
  };
  const auto mean_error = [&](const tf::Tensor& tags, const tf::Tensor& logits) {
    return tf::reduce_mean(errors(tags, logits));
  };
  const tf::train::BatchFunction losses[] = {tf::train::cross_entropy({.ignore_label = -1}), errors, mean_error};
  for (const tf::train::BatchFunction& loss : losses) {
    for (const int64_t batch_size : {2, 5}) {
      const Tensors alone = fit_tagger(loss, batch_size);
      for (const LossReduction reduction : {LossReduction::mean, LossReduction::sum}) {
        const Replicas replicas({.loss_reduction = reduction});
        const Tensors together = fit_tagger(loss, batch_size);
        for (size_t i = 0; i < alone.size(); ++i) {
          require(tf::norm(together[i] - alone[i]).item<double>() < 1e-12,
                  "fit gives " + to_string(together[i]) + " and not " + to_string(alone[i]));
        }
      }
    }
  }
}

}  // namespace

void everyday(const Arguments& /*arguments*/) {
  fit_weights_shards_by_their_losses();
  const Replicas replicas;
  empty_shard_under_batch_norm(replicas);
  batches_that_were_read_ahead();
  fit_equals_one_process();
  require_refusal("different learning rates", learning_rate_from_own_loss);
  std::puts("done");
}
