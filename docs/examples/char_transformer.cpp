// Trains a small transformer to predict the next character of a text, compares it with a bigram model on a part that
// neither has seen, and samples from it. Flags: --text FILE, --steps N, --plot FILE.
#include <cmath>
#include <fstream>
#include <map>
#include <sstream>
#include <tapeflow/tapeflow.hpp>

#include "flags.hpp"

namespace tf = tapeflow;
namespace nn = tf::nn;

namespace {

constexpr int kContext = 64;
constexpr int kWidth = 64;

struct Block : nn::Cloneable<Block> {
  nn::Sequential attention{nn::LayerNorm(kWidth), nn::MultiHeadAttention(kWidth, 4, {.causal = true}),
                           nn::Dropout(0.1)};
  nn::Sequential mlp{nn::LayerNorm(kWidth), nn::Dense(kWidth, 4 * kWidth), nn::GELU(), nn::Dense(4 * kWidth, kWidth),
                     nn::Dropout(0.1)};

  void list_parts(nn::Parts& parts) const override {
    parts.add("attention", attention);
    parts.add("mlp", mlp);
  }
  tf::Tensor forward(const tf::Tensor& x) const override {
    const tf::Tensor mixed = x + attention(x);
    return mixed + mlp(mixed);
  }
  Block rebuild() const override { return {}; }
};

struct AddPositions : nn::Cloneable<AddPositions> {
  tf::Variable table{tf::random::normal({kContext, kWidth})};

  void list_parts(nn::Parts& parts) const override { parts.add("table", table); }
  tf::Tensor forward(const tf::Tensor& x) const override {
    // tf::shape is a tensor, so unlike x.shape()[1] it also works in a trace that serves every length.
    const tf::Tensor length_and_width = tf::shape(x)(tf::Slice{1});
    return x + tf::slice(table, {0, 0}, length_and_width);
  }
  AddPositions rebuild() const override { return {}; }
};

struct Text {
  std::vector<std::string> alphabet;
  std::vector<int> ids;
};

Text read_text(const std::string& path) {
  std::ostringstream content;
  if (!(content << std::ifstream(path).rdbuf())) throw tf::Error(path + " is empty or unreadable; give --text FILE");
  const std::string bytes = content.str();
  Text text;
  std::map<std::string, int> known;
  for (size_t start = 0, end = 1; start < bytes.size(); start = end++) {
    while (end < bytes.size() && (bytes[end] & 0xC0) == 0x80) ++end;  // The rest of a UTF-8 character.
    const auto [entry, is_new] = known.try_emplace(bytes.substr(start, end - start), known.size());
    if (is_new) text.alphabet.push_back(entry->first);
    text.ids.push_back(entry->second);
  }
  if (text.ids.size() < 1000) throw tf::Error(path + " is too short; give a text of 1000 characters or more");
  return text;
}

// A row of kContext + 1 ids from each start.
tf::Tensor windows(const tf::Tensor& ids, const tf::Tensor& starts) {
  return tf::gather(ids, tf::expand_dims(starts, 1) + tf::range(kContext + 1));
}

tf::Tensor loss_of(const nn::Module& model, const tf::Tensor& rows) {
  const tf::Tensor logits = model(rows(tf::all, tf::Slice{0, kContext}));
  return tf::reduce_mean(nn::sparse_softmax_cross_entropy_with_logits(rows(tf::all, tf::Slice{1}), logits));
}

double bigram_loss(const tf::Tensor& train, const tf::Tensor& rows, int alphabet) {
  constexpr double kPrior = 0.1;  // Added to every count, so that no pair is impossible.
  std::vector<std::map<int, double>> pairs(alphabet);
  std::vector<double> totals(alphabet, kPrior * alphabet);
  const tf::Values<int> seen = train.values<int>();
  for (size_t i = 1; i < seen.size(); ++i) {
    ++pairs[seen[i - 1]][seen[i]];
    ++totals[seen[i - 1]];
  }
  const tf::Values<int> before = rows(tf::all, tf::Slice{0, kContext}).values<int>();
  const tf::Values<int> after = rows(tf::all, tf::Slice{1}).values<int>();
  double sum = 0;
  for (size_t i = 0; i < after.size(); ++i) sum -= std::log((pairs[before[i]][after[i]] + kPrior) / totals[before[i]]);
  return sum / static_cast<double>(after.size());
}

// Continues the last few characters of the text. The context grows up to kContext, and one trace serves all its
// lengths.
std::string sample(const nn::Module& model, const Text& text, int length) {
  constexpr int kPrompt = 8;
  constexpr double kTemperature = 0.9;
  const auto draw_next = [&](const tf::Tensor& ids) {
    const tf::Tensor logits = model(tf::expand_dims(ids, 0))(0, -1);
    return tf::random::categorical(logits / kTemperature, 1);
  };
  const auto next_id = tf::function(draw_next, {.input_shapes = {{-1}}});

  std::vector<int> recent(text.ids.end() - kPrompt, text.ids.end());
  std::string written;
  for (int i = 0; i < length; ++i) {
    recent.push_back(next_id(tf::constant(recent)).item<int>());
    if (recent.size() > kContext) recent.erase(recent.begin());
    written += text.alphabet[recent.back()];
  }
  return written;
}

}  // namespace

int main(int argc, char** argv) try {
  std::string path = "/usr/share/common-licenses/GPL-3";
  int steps = 1000;
  std::string plot;
  parse_flags(argc, argv, {{"text", &path}, {"steps", &steps}, {"plot", &plot}});

  // The text ends with one part that picks the best model, and one that judges it.
  const Text text = read_text(path);
  const int alphabet = static_cast<int>(text.alphabet.size());
  const int held_out = static_cast<int>(std::min<size_t>(text.ids.size() / 10, 10000));
  const tf::Tensors parts = tf::split(tf::constant(text.ids), {-1, held_out, held_out});
  const tf::Tensor end_to_end = tf::range(0, held_out - kContext, kContext);
  const tf::Tensor validation = windows(parts[1], end_to_end);
  const tf::Tensor test = windows(parts[2], end_to_end);

  tf::random::set_seed(1);
  nn::Sequential model{nn::Embedding(alphabet, kWidth, {.embeddings_initializer = tf::initializers::normal(1)}),
                       AddPositions(),
                       Block(),
                       Block(),
                       nn::LayerNorm(kWidth),
                       nn::Dense(kWidth, alphabet)};
  tf::train::AdamW adam(
      {.learning_rate = tf::train::warm_up(50, tf::train::cosine_decay(5e-3, steps)), .weight_decay = 0.1});
  const auto step = tf::function([&] {
    const tf::Tensor rows = windows(parts[0], tf::random::integers({16}, 0, parts[0].size() - kContext));
    return adam.minimize([&] { return loss_of(model, rows); }, model.trainable_variables());
  });

  nn::Sequential best;
  double best_loss = INFINITY;
  tf::train::Mean loss;
  tf::train::History history("step");
  tf::train::Progress progress(steps);
  for (int done = 1; done <= steps; ++done) {
    loss.add(step());
    progress.step({{"loss", loss.result()}});
    if (done % 50 != 0 && done != steps) continue;
    model.set_training(false);
    const double validation_loss = loss_of(model, validation).item<double>();
    if (validation_loss < best_loss) {
      best_loss = validation_loss;
      best = model.clone();
    }
    model.set_training(true);
    history.add(done, {{"training", loss.result()}, {"validation", validation_loss}});
    loss.reset();
  }

  if (!plot.empty()) history.save_plot(plot, {.title = "Loss", .y_label = "nats per character"});
  tf::print(sample(best, text, 300));
  std::printf("held-out loss %.4f, bigram %.4f\n", loss_of(best, test).item<double>(),
              bigram_loss(parts[0], test, alphabet));
} catch (const tf::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
