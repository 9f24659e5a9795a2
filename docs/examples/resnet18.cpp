// Loads a ResNet-18 that was trained in PyTorch, and teaches it Fashion-MNIST's classes with a new head.
// Flags: --weights FILE, the model.safetensors of timm/resnet18.a1_in1k; --data DIR; --examples N.
// With --images FILE, an npy of normalised images [batch, 3, height, width], it writes their ImageNet logits to
// logits.npy, or to --logits FILE, instead.
#include <optional>
#include <tapeflow/tapeflow.hpp>

#include "fashion_data.hpp"
#include "flags.hpp"

namespace tf = tapeflow;
namespace nn = tf::nn;

// The tensors of a file, by PyTorch's names.
struct Weights {
  std::string path;
  tf::io::NamedTensors tensors = tf::io::load_safetensors(path);

  tf::Tensor operator()(const std::string& name) const {
    if (!tensors.contains(name)) throw tf::Error(path + ": it has no " + name + ", so it is not a ResNet-18");
    return tensors.at(name);
  }
};

// A convolution and the batch normalisation after it, which PyTorch's file names separately.
struct ConvNorm : nn::Module {
  nn::Conv2D conv;
  nn::BatchNorm norm;

  // PyTorch pads both sides alike, which with a stride of 2 is not Padding::same.
  ConvNorm(int in, int out, int window, int stride)
      : conv(in, out, window, {.strides = stride, .padding = tf::Padding::exactly(window / 2), .use_bias = false}),
        norm(out, {.epsilon = 1e-5}) {}

  void list_parts(nn::Parts& parts) const override {
    parts.add("conv", conv);
    parts.add("norm", norm);
  }
  tf::Tensor forward(const tf::Tensor& x) const override { return norm(conv(x)); }

  void load(const Weights& weights, const std::string& conv_name, const std::string& norm_name) const {
    conv.kernel().assign(tf::io::from_pytorch_kernel(weights(conv_name + ".weight")));
    norm.gamma().assign(weights(norm_name + ".weight"));
    norm.beta().assign(weights(norm_name + ".bias"));
    norm.moving_mean().assign(weights(norm_name + ".running_mean"));
    norm.moving_variance().assign(weights(norm_name + ".running_var"));
  }
};

struct Block : nn::Module {
  ConvNorm first, second;
  std::optional<ConvNorm> shortcut;  // Only where the block widens, and halves the image.

  Block(int in, int out) : first(in, out, 3, in == out ? 1 : 2), second(out, out, 3, 1) {
    if (in != out) shortcut.emplace(in, out, 1, 2);
  }

  void list_parts(nn::Parts& parts) const override {
    parts.add("first", first);
    parts.add("second", second);
    if (shortcut) parts.add("shortcut", *shortcut);
  }
  tf::Tensor forward(const tf::Tensor& x) const override {
    return nn::relu(second(nn::relu(first(x))) + (shortcut ? (*shortcut)(x) : x));
  }

  void load(const Weights& weights, const std::string& name) const {
    first.load(weights, name + ".conv1", name + ".bn1");
    second.load(weights, name + ".conv2", name + ".bn2");
    if (shortcut) shortcut->load(weights, name + ".downsample.0", name + ".downsample.1");
  }
};

// From images [batch, height, width, 3] to 512 features.
struct Backbone : nn::Module {
  ConvNorm stem{3, 64, 7, 2};
  std::vector<Block> blocks;

  Backbone() {
    for (const int width : {64, 128, 256, 512}) {
      blocks.emplace_back(std::max(width / 2, 64), width);
      blocks.emplace_back(width, width);
    }
  }

  void list_parts(nn::Parts& parts) const override {
    parts.add("stem", stem);
    parts.add("blocks", blocks);
  }
  tf::Tensor forward(const tf::Tensor& images) const override {
    tf::Tensor x = nn::max_pool(nn::relu(stem(images)), 3, {.strides = 2, .padding = tf::Padding::exactly(1)});
    for (const Block& block : blocks) x = block(x);
    return tf::reduce_mean(x, {1, 2});
  }

  void load(const Weights& weights) const {
    stem.load(weights, "conv1", "bn1");
    for (size_t i = 0; i < blocks.size(); ++i) {
      blocks[i].load(weights, "layer" + std::to_string(i / 2 + 1) + "." + std::to_string(i % 2));
    }
  }
};

// The features and labels of the first examples. The backbone does not change, so each image goes through it once.
tf::Tensors extract(const Backbone& backbone, const tf::Tensors& data, int count) {
  const tf::Tensor mean = tf::constant({0.485F, 0.456F, 0.406F});  // ImageNet's, for red, green and blue.
  const tf::Tensor deviation = tf::constant({0.229F, 0.224F, 0.225F});
  tf::Tensors features;
  for (const tf::Tensors& batch : tf::data::Batches(data[0](tf::Slice{0, count}), {.shuffle = false})) {
    const tf::Tensor enlarged = tf::repeat(tf::repeat(batch[0], 3, 1), 3, 2);
    features.push_back(backbone((tf::expand_dims(tf::cast(enlarged, tf::float32), -1) / 255 - mean) / deviation));
  }
  return {tf::concat(features, 0), data[1](tf::Slice{0, count})};
}

void fine_tune(const Backbone& backbone, const std::string& folder, int examples) {
  tf::data::Batches batches(extract(backbone, load_fashion(folder, "train"), examples), {.batch_size = 64});
  const tf::Tensors test = extract(backbone, load_fashion(folder, "t10k"), examples);

  const int epochs = 30;
  const nn::Dense head(512, 10);
  const tf::train::Adam adam({.learning_rate = tf::train::cosine_decay(5e-3, epochs * batches.size())});
  while (batches.epoch() < epochs) {
    for (const tf::Tensors& batch : batches) {
      adam.minimize(
          [&] { return tf::reduce_mean(nn::sparse_softmax_cross_entropy_with_logits(batch[1], head(batch[0]))); },
          head.trainable_variables());
    }
  }
  const tf::train::Accuracy accuracy;
  accuracy.add(test[1], head(test[0]));
  std::printf("test accuracy %.4f\n", accuracy.result());
}

int main(int argc, char** argv) try {
  std::string path, images, logits = "logits.npy", data = kFashionFolder;
  int examples = 2000;
  parse_flags(argc, argv,
              {{"weights", &path}, {"images", &images}, {"logits", &logits}, {"data", &data}, {"examples", &examples}});

  tf::random::set_seed(1);
  const Backbone backbone;
  const nn::Dense imagenet_head(512, 1000);
  backbone.set_training(false);
  if (path.empty()) {
    std::fputs("no --weights, so the network is untrained\n", stderr);
  } else {
    const Weights weights{path};
    backbone.load(weights);
    imagenet_head.kernel().assign(tf::io::from_pytorch_kernel(weights("fc.weight")));
    imagenet_head.bias().assign(weights("fc.bias"));
  }

  if (images.empty()) {
    fine_tune(backbone, data, examples);
  } else {
    tf::io::save_npy(logits, imagenet_head(backbone(tf::io::to_channels_last(tf::io::load_npy(images)))));
  }
} catch (const tf::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
