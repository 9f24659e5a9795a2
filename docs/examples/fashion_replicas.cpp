// fashion_mnist.cpp on several processes: tapeflow run --replicas 2 fashion_replicas.cpp
// Flags: --epochs N, --data DIR, and --checkpoint FILE, from which it resumes on any number of replicas.
#include <filesystem>
#include <tapeflow/distribute.hpp>
#include <tapeflow/tapeflow.hpp>

#include "fashion_data.hpp"
#include "flags.hpp"

namespace tf = tapeflow;
namespace nn = tf::nn;

int main(int argc, char** argv) try {
  int epochs = 10;
  std::string data = kFashionFolder;
  std::string file;
  parse_flags(argc, argv, {{"epochs", &epochs}, {"data", &data}, {"checkpoint", &file}});

  const tf::distribute::Replicas replicas;  // The one line that makes what follows data-parallel.
  tf::random::set_seed(1);
  tf::data::Batches batches(load_fashion(data, "train"), {.batch_size = 128});  // Each replica gets a part of the 128.
  nn::Sequential model{nn::Flatten(),       nn::Dense(784, 256), nn::ReLU(),
                       nn::Dense(256, 128), nn::ReLU(),          nn::Dense(128, 10)};
  const tf::train::Adam adam({.learning_rate = tf::train::cosine_decay(2e-3, epochs * batches.size())});

  tf::Checkpoint checkpoint;
  checkpoint.add("model", model);
  checkpoint.add("optimizer", adam);
  checkpoint.add("batches", batches);
  if (std::filesystem::exists(file)) checkpoint.restore(file);

  const tf::train::Mean mean_loss;
  auto step = tf::function([&](const tf::Tensor& images, const tf::Tensor& labels) {
    const auto loss = [&] {
      return tf::reduce_mean(nn::sparse_softmax_cross_entropy_with_logits(labels, model(standardize(images))));
    };
    mean_loss.add(adam.minimize(loss, model.trainable_variables()), labels.size());
  });

  while (batches.epoch() < epochs) {
    mean_loss.reset();
    tf::train::Progress progress(batches.remaining(), {.label = "epoch " + std::to_string(batches.epoch() + 1)});
    for (const tf::Tensors& batch : batches) {
      step(batch[0], batch[1]);
      progress.step({{"loss", mean_loss.result()}});
    }
    if (!file.empty()) checkpoint.save(file);
  }
  std::printf("test accuracy %.4f\n", test_accuracy(model, load_fashion(data, "t10k")));
} catch (const tf::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
