// Tags each word of padded sentences with a bidirectional LSTM, saves the model as ONNX, and tests that file on longer
// sentences. Flags: --epochs N; --checkpoint FILE, from which a stopped run resumes; --out FILE.
#include <random>
#include <tapeflow/onnx.hpp>
#include <tapeflow/tapeflow.hpp>

#include "flags.hpp"

namespace tf = tapeflow;
namespace nn = tf::nn;

const std::vector<std::string> kWords = {"<pad>", "the", "fish", "duck", "watch", "guard", "police", "train"};
const std::vector<std::string> kTags = {"article", "modifier", "noun", "verb"};
constexpr int kPadding = 0, kThe = 1;
constexpr int kArticle = 0, kModifier = 1, kNoun = 2, kVerb = 3;
constexpr int kNoTag = -100;  // The label of padding.

// Returns the word ids and the tags of random sentences, each [count, longest possible length].
//
// A sentence is a subject, a verb and perhaps an object, as in "the police train the guard duck". Any word but "the"
// can be a modifier, a noun or a verb, so only the words on both sides of it tell which.
tf::Tensors make_sentences(int count, int max_modifiers, std::mt19937& random) {
  const int length = 2 * (max_modifiers + 2) + 1;
  std::vector<std::vector<int>> all_ids, all_tags;
  for (int i = 0; i < count; ++i) {
    std::vector<int> tags;
    const auto add_noun_phrase = [&] {
      tags.push_back(kArticle);
      tags.insert(tags.end(), random() % (max_modifiers + 1), kModifier);
      tags.push_back(kNoun);
    };
    add_noun_phrase();
    tags.push_back(kVerb);
    if (random() % 2 == 0) add_noun_phrase();

    std::vector<int> ids;
    for (const int tag : tags) {
      const int any_other_word = kThe + 1 + static_cast<int>(random() % (kWords.size() - 2));
      ids.push_back(tag == kArticle ? kThe : any_other_word);
    }
    ids.resize(length, kPadding);
    tags.resize(length, kNoTag);
    all_ids.push_back(ids);
    all_tags.push_back(tags);
  }
  return {tf::constant(all_ids), tf::constant(all_tags)};
}

// Replaces one tag in ten with a random one. A model that trains for too long learns these mistakes by heart.
tf::Tensor with_mistakes(const tf::Tensor& tags) {
  const tf::Tensor is_replaced = (tf::random::uniform(tags.shape()) < 0.1) & (tags != kNoTag);
  return tf::where(is_replaced, tf::random::integers(tags.shape(), 0, std::ssize(kTags)), tags);
}

// From word ids [batch, length] to logits [batch, length, tags].
struct Tagger : nn::Module {
  nn::Embedding embed{std::ssize(kWords), 16};
  nn::Dropout dropout{0.1};
  nn::LSTM lstm{16, 16, {.return_sequences = true, .bidirectional = true}};
  nn::Dense head{2 * 16, std::ssize(kTags)};

  void list_parts(nn::Parts& parts) const override {
    parts.add("embed", embed);
    parts.add("dropout", dropout);
    parts.add("lstm", lstm);
    parts.add("head", head);
  }

  tf::Tensor forward(const tf::Tensor& ids) const override {
    return head(lstm.run(dropout(embed(ids)), /*state=*/{}, /*mask=*/ids != kPadding).output);
  }
};

void print_tagged(const nn::Module& model, const std::vector<int>& ids) {
  const tf::Tensor logits = model(tf::expand_dims(tf::constant(ids), 0));
  const std::vector<int> tags = tf::argmax(logits, -1).to_vector<int>();
  for (size_t i = 0; i < ids.size(); ++i) std::printf("%s/%s ", kWords[ids[i]].c_str(), kTags[tags[i]].c_str());
  std::printf("\n");
}

int main(int argc, char** argv) try {
  int epochs = 100;
  std::string checkpoint, out = "tagger.onnx";
  parse_flags(argc, argv, {{"epochs", &epochs}, {"checkpoint", &checkpoint}, {"out", &out}});

  std::mt19937 random(1);
  tf::random::set_seed(1);
  const tf::Tensors sentences = make_sentences(1000, /*max_modifiers=*/3, random);
  const tf::data::Split data = tf::data::train_validation_split({sentences[0], with_mistakes(sentences[1])}, 0.2);

  const Tagger tagger;
  const auto loss = tf::train::cross_entropy({.ignore_label = kNoTag});
  const auto accuracy = tf::train::accuracy({.ignore_label = kNoTag});
  tf::train::fit(tagger, tf::train::Adam({.learning_rate = 0.02}), loss, data.train,
                 {.epochs = epochs,
                  .validation = data.validation,
                  .metrics = {accuracy},
                  .patience = 2,
                  .checkpoint = checkpoint});

  // The file takes any batch size and any length. What is loaded from it is a module like any other.
  tf::io::save_onnx(out, tagger, {{"ids", tf::int32, {-1, -1}}});
  const tf::io::OnnxModel saved = tf::io::load_onnx(out);
  print_tagged(saved, {1, 6, 7, 1, 5, 3});  // "the police train the guard duck"
  print_tagged(saved, {1, 6, 7, 5});        // "the police train guard"

  const tf::Tensors test = make_sentences(200, /*max_modifiers=*/5, random);
  const tf::Tensor& ids = test[0];
  const tf::Tensor logits = tf::train::predict(tagger, ids);  // Unlike tagger(ids), this turns dropout off.
  const auto largest_change = [&](const tf::Tensor& others) {
    return tf::reduce_max(tf::abs(tf::boolean_mask(others - logits, ids != kPadding))).item<double>();
  };
  const tf::Tensor more_padded = tf::pad(ids, {{0, 0}, {0, 4}});
  const tf::Tensor padded_logits = saved(more_padded)(tf::all, tf::Slice{0, ids.shape()[1]});
  std::printf("largest change of a logit by saving %.1e\n", largest_change(saved(ids)));
  std::printf("largest change of a logit by saving and more padding %.1e\n", largest_change(padded_logits));
  std::printf("test accuracy %.4f\n", tf::train::evaluate(saved, loss, test, {.metrics = {accuracy}}).at("accuracy"));
} catch (const tf::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
