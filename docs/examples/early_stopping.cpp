// Trains until the validation loss has stopped falling, and goes back to the best weights. Flags: --patience N,
// --epochs N to stop there at the latest, and --checkpoint FILE to save each epoch, and to resume if that file exists.
#include <cmath>
#include <filesystem>
#include <tapeflow/tapeflow.hpp>

#include "flags.hpp"

namespace tf = tapeflow;
namespace nn = tf::nn;

namespace {

// Few examples, much noise and inputs that tell nothing, so that the network soon overfits.
tf::data::Split make_data() {
  const tf::Tensor x = tf::random::normal({400, 6});
  const tf::Tensor y = tf::sin(2 * x(tf::all, tf::Slice{0, 1})) + tf::random::normal({400, 1}, {.stddev = 0.3});
  return tf::data::train_validation_split({x, y}, 0.5);
}

tf::Tensor evaluate(const nn::Module& model, const tf::Tensors& examples) {
  model.set_training(false);
  tf::Tensor loss = nn::mean_squared_error(examples[1], model(examples[0]));
  model.set_training(true);
  return loss;
}

}  // namespace

int main(int argc, char** argv) try {
  int patience = 20;
  int epochs = 1000;
  std::string path;
  parse_flags(argc, argv, {{"patience", &patience}, {"epochs", &epochs}, {"checkpoint", &path}});

  tf::random::set_seed(1);
  const tf::data::Split data = make_data();
  tf::data::Batches batches(data.train, {.batch_size = 20});
  const nn::Sequential model{nn::Dense(6, 128), nn::ReLU(), nn::Dropout(0.1), nn::Dense(128, 1)};
  const tf::train::Adam adam({.learning_rate = 0.01});

  // Whatever a resumed run needs is in variables, which the checkpoint holds.
  const nn::Sequential best = model.clone();
  const tf::Variable best_loss(INFINITY, {.trainable = false});
  const tf::Variable epochs_since_best(0);

  tf::Checkpoint checkpoint;
  checkpoint.add("model", model);
  checkpoint.add("optimizer", adam);
  checkpoint.add("batches", batches);
  checkpoint.add("best", best);
  checkpoint.add("best_loss", best_loss);
  checkpoint.add("epochs_since_best", epochs_since_best);
  if (std::error_code unreadable; std::filesystem::exists(path, unreadable)) {
    checkpoint.restore(path);
    tf::print("resuming after epoch", batches.epoch());
  }

  const auto step = tf::function([&](const tf::Tensor& x, const tf::Tensor& y) {
    adam.minimize([&] { return nn::mean_squared_error(y, model(x)); }, model.trainable_variables());
  });
  while (epochs_since_best < patience && batches.epoch() < epochs) {
    for (const tf::Tensors& batch : batches) step(batch[0], batch[1]);
    if (const tf::Tensor loss = evaluate(model, data.validation); loss < best_loss) {
      best.set_weights(model.get_weights());
      best_loss.assign(loss);
      epochs_since_best.assign(0);
    } else {
      epochs_since_best += 1;
    }
    if (!path.empty()) checkpoint.save(path);
  }

  tf::print("stopped after epoch", batches.epoch(), "at a validation loss of", evaluate(model, data.validation));
  tf::print("the best was epoch", batches.epoch() - epochs_since_best.item<int>(), "at", best_loss);
  model.set_weights(best.get_weights());
  tf::print("with its weights back, the loss is", evaluate(model, data.validation));
} catch (const tf::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
