// Matrix factorisation: recovers a matrix of low rank from a few noisy entries. A batch gathers some rows of two
// tables, so their gradients are sparse and a step touches only those rows. Flags: --epochs N.
#include <cmath>
#include <tapeflow/tapeflow.hpp>

#include "flags.hpp"

namespace tf = tapeflow;
namespace nn = tf::nn;

namespace {

constexpr int kUsers = 2000;
constexpr int kItems = 1000;
constexpr int kRank = 8;
constexpr int kRatings = 200000;

struct Factors : nn::Module {
  explicit Factors(double stddev)
      : users(kUsers, kRank, {.embeddings_initializer = tf::initializers::normal(stddev)}),
        items(kItems, kRank, {.embeddings_initializer = tf::initializers::normal(stddev)}) {}

  nn::Embedding users;
  nn::Embedding items;

  void list_parts(nn::Parts& parts) const override {
    parts.add("users", users);
    parts.add("items", items);
  }
  tf::Tensor rate(const tf::Tensor& user, const tf::Tensor& item) const {
    return tf::reduce_sum(users(user) * items(item), -1);
  }
  tf::Tensor matrix() const { return tf::matmul(users.embeddings(), items.embeddings(), {.transpose_b = true}); }
};

}  // namespace

int main(int argc, char** argv) try {
  int epochs = 15;
  parse_flags(argc, argv, {{"epochs", &epochs}});

  tf::random::set_seed(1);
  const Factors planted(std::pow(kRank, -0.25));  // The entries of its matrix have a deviation of 1.
  const tf::Tensor users = tf::random::integers({kRatings}, 0, kUsers);
  const tf::Tensor items = tf::random::integers({kRatings}, 0, kItems);
  const tf::Tensor ratings = planted.rate(users, items) + tf::random::normal({kRatings}, {.stddev = 0.05});
  const auto [train, validation] = tf::data::train_validation_split({users, items, ratings}, 0.1);

  const Factors model(0.1);
  const auto loss = [&](const tf::Tensors& some) {
    return nn::mean_squared_error(some[2], model.rate(some[0], some[1]));
  };
  tf::train::Adagrad adagrad({.learning_rate = 0.3, .initial_accumulator_value = 1e-6});
  tf::data::Batches batches(train, {.batch_size = 256});
  while (batches.epoch() < epochs) {
    for (const tf::Tensors& batch : batches) adagrad.minimize([&] { return loss(batch); }, model.trainable_variables());
    tf::print("epoch", batches.epoch(), "validation error", tf::sqrt(loss(validation)));
  }
  const tf::Tensor error = tf::norm(model.matrix() - planted.matrix()) / tf::norm(planted.matrix());
  std::printf("relative error of the whole matrix %.4f\n", error.item<double>());
} catch (const tf::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
