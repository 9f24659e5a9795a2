// Learns to predict one column of a table from the others, and gives its accuracy on a second table.
// Flags: --train FILE, --test FILE, --label COLUMN.
#include <tapeflow/tapeflow.hpp>

#include "flags.hpp"

namespace tf = tapeflow;
namespace nn = tf::nn;

int main(int argc, char** argv) try {
  std::string train_path = "docs/examples/seedlings_train.csv";
  std::string test_path = "docs/examples/seedlings_test.csv";
  std::string label = "outcome";
  parse_flags(argc, argv, {{"train", &train_path}, {"test", &test_path}, {"label", &label}});

  const tf::io::CsvOptions options{.text_columns = tf::io::TextColumns::categorical, .convert_text = true};
  const tf::io::Table train = tf::io::load_csv(train_path, options);
  const tf::io::Table test = tf::io::load_csv(test_path, options);

  // One encoder serves both tables, so a category means the same in each, even if the second lacks some.
  const tf::data::TableEncoder encoder(train, {.exclude = {label}});
  const auto examples = [&](const tf::io::Table& table) {
    return tf::Tensors{encoder(table), encoder.codes(table, label)};
  };

  tf::random::set_seed(1);
  const tf::data::Split data = tf::data::train_validation_split(examples(train), 0.2);
  const int64_t classes = std::ssize(encoder.categories(label));
  const nn::Sequential model{nn::Dense(encoder.num_features(), 32), nn::ReLU(), nn::Dense(32, classes)};
  const auto loss = nn::sparse_softmax_cross_entropy_with_logits;

  tf::train::fit(model, tf::train::Adam({.learning_rate = 0.01}), loss, data.train,
                 {.epochs = 100, .validation = data.validation, .metrics = {tf::train::accuracy()}, .patience = 5});
  const auto scores = tf::train::evaluate(model, loss, examples(test), {.metrics = {tf::train::accuracy()}});
  std::printf("test accuracy %.4f\n", scores.at("accuracy"));
} catch (const tf::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
