// Trains a 784-256-128-10 network to tell clothes apart. Flags: --epochs N, --data DIR, --traced.
#include <tapeflow/tapeflow.hpp>

#include "fashion_data.hpp"
#include "flags.hpp"

namespace tf = tapeflow;
namespace nn = tf::nn;

int main(int argc, char** argv) try {
  int epochs = 10;
  std::string data = kFashionFolder;
  bool traced = false;
  parse_flags(argc, argv, {{"epochs", &epochs}, {"data", &data}, {"traced", &traced}});

  tf::random::set_seed(1);
  tf::data::Batches batches(load_fashion(data, "train"), {.batch_size = 128});
  const tf::Tensors test = load_fashion(data, "t10k");

  nn::Sequential model{nn::Flatten(),       nn::Dense(784, 256), nn::ReLU(),
                       nn::Dense(256, 128), nn::ReLU(),          nn::Dense(128, 10)};
  const tf::Variables weights = model.trainable_variables();
  tf::train::Adam adam({.learning_rate = tf::train::cosine_decay(2e-3, epochs * batches.size())});

  const auto step = [&](const tf::Tensor& images, const tf::Tensor& labels) {
    tf::GradientTape tape;  // Records from here until it is asked for the gradient.
    const tf::Tensor logits = model(standardize(images));
    const tf::Tensor loss = tf::reduce_mean(nn::sparse_softmax_cross_entropy_with_logits(labels, logits));
    adam.apply_gradients(tape.gradient(loss, weights), weights);
    return loss;
  };
  auto traced_step = tf::function(step);  // The same step, run once to trace it and then replayed as a plan.

  for (int epoch = 1; epoch <= epochs; ++epoch) {
    tf::train::Mean loss;
    tf::train::Progress progress(batches.size(), {.label = "epoch " + std::to_string(epoch)});
    for (const tf::Tensors& batch : batches) {
      loss.add(traced ? traced_step(batch[0], batch[1]) : step(batch[0], batch[1]));
      progress.step({{"loss", loss.result()}});
    }
  }
  std::printf("test accuracy %.4f\n", test_accuracy(model, test));
} catch (const tf::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
