// Loads an image model from ONNX, trains all of it on Fashion-MNIST under a new head, and saves it as ONNX again.
// Flags: --model FILE, a model that takes [batch, 3, height, width] with ImageNet's scaling; --out FILE; --data DIR;
// --examples N; --epochs N. With --features NAME, the head takes that value of the model in place of its output.
#include <tapeflow/onnx.hpp>
#include <tapeflow/tapeflow.hpp>

#include "fashion_data.hpp"
#include "flags.hpp"

namespace tf = tapeflow;
namespace nn = tf::nn;

// The shape of a batch: what the model declares, with a choice of ours for the extents that it leaves open.
tf::Shape batch_shape(const tf::io::OnnxModel& model) {
  const std::vector<tf::io::OnnxPort> inputs = model.inputs();
  const tf::Shape declared = inputs.size() == 1 ? inputs[0].shape.value_or(tf::Shape()) : tf::Shape();
  if (!declared.is_compatible_with({-1, 3, -1, -1})) throw tf::Error("the model must take [batch, 3, height, width]");
  tf::Shape shape = {32, 3, 64, 64};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (declared.dim(axis) != tf::Shape::kUnknown) shape.set(axis, declared[axis]);
  }
  return shape;
}

// Takes Fashion-MNIST's own bytes, so that the saved model needs no code around it.
struct Classifier : nn::Module {
  tf::io::OnnxModel backbone;
  tf::Shape shape = batch_shape(backbone);
  nn::Dense head{backbone(tf::zeros(shape)).size() / shape[0], 10};

  explicit Classifier(tf::io::OnnxModel loaded) : backbone(std::move(loaded)) {}

  void list_parts(nn::Parts& parts) const override {
    parts.add("backbone", backbone);
    parts.add("head", head);
  }

  tf::Tensor forward(const tf::Tensor& images) const override {
    const tf::Tensor mean = tf::constant({0.485F, 0.456F, 0.406F});  // ImageNet's, for red, green and blue.
    const tf::Tensor deviation = tf::constant({0.229F, 0.224F, 0.225F});
    const tf::Tensor grey = tf::image::resize(tf::expand_dims(images, -1), {shape[2], shape[3]}) / 255;
    const tf::Tensor features = backbone(tf::transpose((grey - mean) / deviation, {0, 3, 1, 2}));
    return head(tf::reshape(features, {-1, head.kernel().shape()[0]}));
  }
};

// The first examples of a part, in whole batches, since a model may take only one size of batch.
tf::Tensors first_examples(const tf::Tensors& part, int64_t count, int64_t batch_size) {
  const tf::Slice first = {0, std::min(count, part[0].shape()[0]) / batch_size * batch_size};
  return {part[0](first), part[1](first)};
}

int main(int argc, char** argv) try {
  std::string path, features, out = "fine_tuned.onnx", data = kFashionFolder;
  int examples = 4000, epochs = 2;
  parse_flags(argc, argv,
              {{"model", &path},
               {"features", &features},
               {"out", &out},
               {"data", &data},
               {"examples", &examples},
               {"epochs", &epochs}});
  if (path.empty()) throw tf::Error("pass --model FILE");

  tf::random::set_seed(1);
  tf::io::OnnxLoadOptions options;
  if (!features.empty()) options.outputs = {features};
  const Classifier model(tf::io::load_onnx(path, options));

  const int64_t batch_size = model.shape[0];
  const tf::Tensors train = first_examples(load_fashion(data, "train"), examples, batch_size);
  const tf::Tensors test = first_examples(load_fashion(data, "t10k"), examples, batch_size);
  const int64_t steps = epochs * train[0].shape()[0] / batch_size;
  const tf::train::Adam adam({.learning_rate = tf::train::cosine_decay(3e-4, steps)});
  tf::train::fit(model, adam, tf::train::cross_entropy(), train, {.epochs = epochs, .batch_size = batch_size});

  const int64_t declared_batch = model.backbone.inputs()[0].shape.value_or(model.shape).dim(0);
  tf::io::save_onnx(out, model, {{"images", tf::uint8, {declared_batch, 28, 28}}}, {.output_names = {"logits"}});
  const auto scores = tf::train::evaluate(tf::io::load_onnx(out), tf::train::cross_entropy(), test,
                                          {.batch_size = batch_size, .metrics = {tf::train::accuracy()}});
  std::printf("test accuracy of %s: %.4f\n", out.c_str(), scores.at("accuracy"));
} catch (const tf::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
