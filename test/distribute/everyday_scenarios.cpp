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

}  // namespace

void everyday(const Arguments& /*arguments*/) {
  const Replicas replicas;
  empty_shard_under_batch_norm(replicas);
  batches_that_were_read_ahead();
  require_refusal("different learning rates", learning_rate_from_own_loss);
  std::puts("done");
}
