// Trains a network with two convolutions on Fashion-MNIST. Flags: --epochs N, --data DIR, --examples N to use only the
// first so many, and --checkpoint FILE to save the run as it goes, and to resume it if that file exists.
#include <filesystem>
#include <tapeflow/tapeflow.hpp>

#include "fashion_data.hpp"
#include "flags.hpp"

namespace tf = tapeflow;
namespace nn = tf::nn;

namespace {

// Batch norm takes the place of the bias. ReLU after pooling gives what it would before, on a quarter of the values.
nn::Sequential convolution_block(int channels, int filters) {
  return {nn::Conv2D(channels, filters, 3, {.padding = tf::Padding::same, .use_bias = false}),
          nn::BatchNorm(filters, {.momentum = 0.9}), nn::MaxPool2D(2), nn::ReLU()};
}

tf::Tensors first_examples(const tf::Tensors& part, int count) {
  return {part[0](tf::Slice{0, count}), part[1](tf::Slice{0, count})};
}

}  // namespace

int main(int argc, char** argv) try {
  int epochs = 8;
  int examples = 60000;
  std::string data = kFashionFolder;
  std::string path;
  parse_flags(argc, argv, {{"epochs", &epochs}, {"data", &data}, {"examples", &examples}, {"checkpoint", &path}});

  tf::random::set_seed(1);
  tf::data::Batches batches(first_examples(load_fashion(data, "train"), examples), {.batch_size = 64});
  const tf::Tensors test = first_examples(load_fashion(data, "t10k"), examples);

  nn::Sequential model{convolution_block(1, 32), convolution_block(32, 64),  nn::Flatten(),
                       nn::Dropout(0.25),        nn::Dense(7 * 7 * 64, 128), nn::ReLU(),
                       nn::Dropout(0.25),        nn::Dense(128, 10)};
  tf::train::Adam adam;
  tf::train::Mean loss;

  tf::Checkpoint checkpoint;
  checkpoint.add("model", model);
  checkpoint.add("optimizer", adam);
  checkpoint.add("batches", batches);
  checkpoint.add("loss", loss.state());
  if (std::error_code unreadable; std::filesystem::exists(path, unreadable)) checkpoint.restore(path);
  // After the restore, so that a resumed run may be given more epochs.
  adam.set_learning_rate(tf::train::cosine_decay(1.5e-3, epochs * batches.size()));

  const auto step = tf::function([&](const tf::Tensor& images, const tf::Tensor& labels) {
    const auto batch_loss = [&] {
      return tf::reduce_mean(nn::sparse_softmax_cross_entropy_with_logits(labels, model(standardize(images))));
    };
    loss.add(adam.minimize(batch_loss, model.trainable_variables()), labels.size());
  });

  while (batches.epoch() < epochs) {
    tf::train::Progress progress(batches.size(), {.label = "epoch " + std::to_string(batches.epoch() + 1),
                                                  .done = batches.size() - batches.remaining()});
    for (const tf::Tensors& batch : batches) {
      step(batch[0], batch[1]);
      if (!path.empty() && batches.remaining() % 250 == 0) checkpoint.save(path);
      progress.step({{"loss", loss.result()}});
    }
    loss.reset();
  }
  std::printf("test accuracy %.4f\n", test_accuracy(model, test));
} catch (const tf::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
