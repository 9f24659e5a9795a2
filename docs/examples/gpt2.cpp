// Continues a prompt with GPT-2, after fine-tuning it with LoRA if there is a text to learn from.
//   hf download distilbert/distilgpt2 model.safetensors config.json vocab.json merges.txt --local-dir distilgpt2
//   ./tapeflow run docs/examples/gpt2.cpp --model distilgpt2 --prompt "The sea" --tokens 40
// Further flags: --train FILE, --steps N, --save FILE and --load FILE for the LoRA weights, --ids, --no-cache.
#include <chrono>
#include <tapeflow/tapeflow.hpp>

#include "flags.hpp"
#include "gpt2_tokenizer.hpp"

namespace tf = tapeflow;
namespace nn = tf::nn;

namespace {

constexpr int kLoraRank = 8;

// The keys and values of the tokens so far: for each block, [1, heads, positions, depth].
struct Cache {
  tf::Variables keys;
  tf::Variables values;
};

class Gpt2 {
 public:
  explicit Gpt2(const std::string& folder) {
    const nlohmann::json config = read_json(folder + "/config.json");
    if (config.value("activation_function", "") != "gelu_new" || !config.value("scale_attn_weights", true) ||
        config.value("scale_attn_by_inverse_layer_idx", false) || !config.value("tie_word_embeddings", true)) {
      throw tf::Error(folder + "/config.json describes another model than the original GPT-2");
    }
    blocks_ = config.at("n_layer");
    heads_ = config.at("n_head");
    width_ = config.at("n_embd");
    epsilon_ = config.at("layer_norm_epsilon");

    const std::string prefix = "transformer.";  // Only some of the published files have it.
    for (const auto& [name, tensor] : tf::io::load_safetensors(folder + "/model.safetensors")) {
      weights_[name.starts_with(prefix) ? name.substr(prefix.size()) : name] =
          tf::Variable(tensor, {.trainable = false});
    }
    // LoRA adds a product of low rank to each block's queries, keys and values. It starts at zero.
    const nn::DenseOptions from_zero = {.use_bias = false, .kernel_initializer = tf::initializers::zeros()};
    for (int block = 0; block < blocks_; ++block) {
      lora.add(nn::Sequential{nn::Dense(width_, kLoraRank, {.use_bias = false}),
                              nn::Dense(kLoraRank, 3 * width_, from_zero)});
    }
  }

  int64_t context() const { return weights_.at("wpe.weight").shape()[0]; }

  Cache empty_cache(int64_t positions) const {
    Cache cache;
    for (int block = 0; block < blocks_; ++block) {
      cache.keys.emplace_back(tf::zeros({1, heads_, positions, width_ / heads_}));
      cache.values.emplace_back(tf::zeros({1, heads_, positions, width_ / heads_}));
    }
    return cache;
  }

  // From ids [batch, length] to [batch, length, width]. The cache, if any, holds the `start` tokens before them.
  tf::Tensor features(const tf::Tensor& ids, const tf::Tensor& start, const Cache* cache = nullptr) const {
    const tf::Tensor positions = start + tf::range(tf::shape(ids)(1), start.dtype());
    tf::Tensor x = tf::gather(weights_.at("wte.weight"), ids) + tf::gather(weights_.at("wpe.weight"), positions);
    for (int block = 0; block < blocks_; ++block) {
      const std::string name = "h." + std::to_string(block);
      const tf::Tensor normed = norm(name + ".ln_1", x);
      const tf::Tensors parts = tf::split(dense(name + ".attn.c_attn", normed) + lora[block](normed), 3, -1);
      const tf::Tensor query = into_heads(parts[0]);
      tf::Tensor key = into_heads(parts[1]);
      tf::Tensor value = into_heads(parts[2]);
      if (cache != nullptr) {
        key = tf::assign_slice(cache->keys[block], key, start, /*axis=*/2);
        value = tf::assign_slice(cache->values[block], value, start, /*axis=*/2);
      }
      const tf::Tensor heads =
          nn::scaled_dot_product_attention(query, key, value, {.causal = true, .query_offset = start});
      x += dense(name + ".attn.c_proj", join_heads(heads));

      const tf::Tensor hidden = dense(name + ".mlp.c_fc", norm(name + ".ln_2", x));
      x += dense(name + ".mlp.c_proj", nn::gelu(hidden, {.approximate = true}));
    }
    return norm("ln_f", x);
  }

  tf::Tensor logits(const tf::Tensor& features) const {
    return tf::matmul(features, weights_.at("wte.weight"), {.transpose_b = true});
  }

  nn::Sequential lora;  // One module for each block. Nothing else is trained.

 private:
  tf::Tensor dense(const std::string& name, const tf::Tensor& x) const {
    return tf::matmul(x, weights_.at(name + ".weight")) + weights_.at(name + ".bias");
  }
  tf::Tensor norm(const std::string& name, const tf::Tensor& x) const {
    return nn::layer_norm(x, weights_.at(name + ".weight"), weights_.at(name + ".bias"), {.epsilon = epsilon_});
  }
  // From [batch, length, width] to [batch, heads, length, depth], and back.
  tf::Tensor into_heads(const tf::Tensor& x) const {
    return tf::transpose(tf::reshape(x, {x.shape()[0], -1, heads_, width_ / heads_}), {0, 2, 1, 3});
  }
  tf::Tensor join_heads(const tf::Tensor& x) const {
    return tf::reshape(tf::transpose(x, {0, 2, 1, 3}), {x.shape()[0], -1, width_});
  }

  tf::io::NameMap<tf::Variable> weights_;  // Not tensors, of which a trace would keep a second, packed copy.
  int blocks_;
  int64_t heads_;
  int64_t width_;
  double epsilon_;
};

// Trains the LoRA weights on random windows of the text. The end of the text is held out, to report the loss.
void fine_tune(const Gpt2& model, const std::vector<int>& text, int steps) {
  constexpr int64_t kBatch = 4;
  const int64_t window = std::min({int64_t{64}, model.context(), std::ssize(text) / 10});
  if (window < 2) throw tf::Error("the text to train on is too short; give 20 tokens or more");
  const int64_t held_out = std::min(kBatch, std::ssize(text) / 10 / window);
  const tf::Tensors parts = tf::split(tf::constant(text), {-1, held_out * window});

  const auto loss_of = [&](const tf::Tensor& rows) {
    const tf::Tensor logits = model.logits(model.features(rows(tf::all, tf::Slice{0, -1}), tf::constant(0)));
    return tf::reduce_mean(nn::sparse_softmax_cross_entropy_with_logits(rows(tf::all, tf::Slice{1}), logits));
  };
  const auto held_out_loss = [&] { return loss_of(tf::reshape(parts[1], {held_out, window})).item<double>(); };
  tf::train::Adam adam({.learning_rate = 2e-3});
  const auto step = tf::function([&] {
    const tf::Tensor starts = tf::random::integers({kBatch, 1}, 0, parts[0].size() - window + 1);
    const tf::Tensor rows = tf::gather(parts[0], starts + tf::range(window, starts.dtype()));
    return adam.minimize([&] { return loss_of(rows); }, model.lora.trainable_variables());
  });

  const double before = held_out_loss();
  tf::train::Progress progress(steps);
  for (int done = 0; done < steps; ++done) progress.step({{"loss", step()}});
  std::printf("held-out loss %.4f before, %.4f after\n", before, held_out_loss());
}

// Appends the most likely token `count` times. It passes each to `show`, and stops early if that gives false.
void generate(const Gpt2& model, std::vector<int> ids, int count, bool use_cache,
              const std::function<bool(int)>& show) {
  const Cache cache = model.empty_cache(std::ssize(ids) + count);
  const auto most_likely_next = [&](const tf::Tensor& unread, const tf::Tensor& start) {
    const tf::Tensor features = model.features(tf::expand_dims(unread, 0), start, use_cache ? &cache : nullptr);
    return tf::argmax(model.logits(features(tf::all, -1)), -1);
  };
  // The length is left open and the start is a tensor, so one trace reads the prompt and every token after it.
  const auto next = tf::function(most_likely_next, {.input_shapes = {{-1}, {}}});

  const auto began = std::chrono::steady_clock::now();
  int cached = 0;
  int written = 0;
  while (written < count) {
    const int id = next(tf::constant(std::vector(ids.begin() + cached, ids.end())), tf::constant(cached)).item<int>();
    if (use_cache) cached = static_cast<int>(ids.size());
    ids.push_back(id);
    ++written;
    if (!show(id)) break;
  }
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - began;
  std::puts("");
  std::fflush(stdout);
  std::fprintf(stderr, "%d tokens in %.3f s, from %d trace\n", written, took.count(), next.trace_count());
}

}  // namespace

int main(int argc, char** argv) try {
  std::string folder = "distilgpt2";
  std::string prompt = "The meaning of life is";
  std::string train;
  std::string save;
  std::string load;
  int tokens = 40;
  int steps = 100;
  bool as_ids = false;
  bool no_cache = false;
  parse_flags(argc, argv,
              {{"model", &folder},
               {"prompt", &prompt},
               {"tokens", &tokens},
               {"ids", &as_ids},
               {"no-cache", &no_cache},
               {"train", &train},
               {"steps", &steps},
               {"save", &save},
               {"load", &load}});

  tf::random::set_seed(1);
  const Tokenizer tokenizer(folder);
  const Gpt2 model(folder);
  const std::vector<int> ids = tokenizer.encode(prompt);
  if (ids.empty()) throw tf::Error("the prompt is empty");
  if (std::ssize(ids) + tokens > model.context()) {
    throw tf::Error("the prompt's " + std::to_string(ids.size()) + " tokens and " + std::to_string(tokens) +
                    " new ones exceed the model's context of " + std::to_string(model.context()));
  }

  tf::Checkpoint checkpoint;
  checkpoint.add("lora", model.lora);
  if (!load.empty()) checkpoint.restore(load);
  if (!train.empty()) fine_tune(model, tokenizer.encode(read_file(train)), steps);
  if (!save.empty()) checkpoint.save(save);

  const auto show = [&](int id) {
    const std::string text = as_ids ? std::to_string(id) + " " : tokenizer.decode(id);
    std::fwrite(text.data(), 1, text.size(), stdout);
    std::fflush(stdout);
    return id != tokenizer.end_of_text();
  };
  for (const int id : ids) show(id);
  generate(model, ids, tokens, !no_cache, show);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
