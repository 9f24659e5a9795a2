// One table of all the layers, run in every mode.
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/nn/activation_layers.hpp"
#include "tapeflow/nn/attention_layer.hpp"
#include "tapeflow/nn/convolution_layers.hpp"
#include "tapeflow/nn/normalization_layers.hpp"
#include "tapeflow/nn/recurrent_layers.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/reduction.hpp"
#include "test/support/expect.hpp"

namespace {

namespace nn = tf::nn;

struct LayerCase {
  std::unique_ptr<nn::Module> layer;
  tf::Shape example;  // The input's shape without the batch axis.
  bool takes_ids = false;

  tf::Tensor input(int64_t batch, tf::DType dtype) const {
    std::vector<int64_t> shape = example.to_vector();
    shape.insert(shape.begin(), batch);
    return takes_ids ? tf::random::integers(shape, 0, 5) : tf::random::normal(shape, {.dtype = dtype});
  }
};

std::vector<LayerCase> all_layers(tf::DType dtype) {
  tf::random::set_seed(1);
  std::vector<LayerCase> rows;
  const auto add = [&]<class Layer>(Layer layer, const tf::Shape& example) {
    // Moves the weights off their initial values, which are often zeros and ones and would hide mistakes.
    for (const tf::Variable& variable : layer.variables()) {
      variable.assign_add(tf::random::uniform(variable.shape(), {.minval = -0.3, .maxval = 0.3, .dtype = dtype}));
    }
    rows.push_back({.layer = std::make_unique<Layer>(std::move(layer)),
                    .example = example,
                    .takes_ids = std::is_same_v<Layer, nn::Embedding>});
  };
  add(nn::Dense(4, 3, {.dtype = dtype}), {4});
  add(nn::Dense(4, 3, {.use_bias = false, .dtype = dtype}), {2, 4});
  add(nn::Conv1D(2, 3, 3, {.stride = 2, .padding = tf::Padding::same, .dtype = dtype}), {7, 2});
  add(nn::Conv2D(2, 3, {2, 3}, {.padding = tf::Padding::same, .dilations = {2, 1}, .dtype = dtype}), {5, 4, 2});
  add(nn::Conv1D(4, 6, 2, {.dtype = dtype, .groups = 2}), {3, 4});
  add(nn::Conv2D(4, 4, 2, {.dtype = dtype, .groups = 2}), {3, 3, 4});
  add(nn::Conv1DTranspose(4, 2, 3, {.stride = 2, .padding = tf::Padding::same, .dtype = dtype, .groups = 2}), {3, 4});
  add(nn::Conv2DTranspose(2, 3, {2, 3},
                          {.strides = 2, .padding = tf::Padding::exactly(1), .output_padding = {1, 0}, .dtype = dtype}),
      {3, 2, 2});
  add(nn::DepthwiseConv1D(2, 2, {.depth_multiplier = 2, .dilation = 2, .dtype = dtype}), {5, 2});
  add(nn::DepthwiseConv2D(3, {2, 3}, {.strides = 2, .padding = tf::Padding::same, .dtype = dtype}), {3, 4, 3});
  add(nn::UpSampling2D({2, 3}, {.method = tf::image::ResizeMethod::bilinear}), {2, 3, 2});
  add(nn::Sequential{nn::MaxPool2D(2, {.strides = 1}), nn::AvgPool2D({1, 2}), nn::Flatten()}, {4, 5, 2});
  add(nn::Sequential{nn::MaxPool1D(2, {.stride = 1}), nn::AvgPool1D(2), nn::GlobalAvgPool()}, {7, 2});
  add(nn::Embedding(5, 3, {.dtype = dtype}), {4});
  add(nn::LayerNorm(4, {.epsilon = 0.1, .dtype = dtype}), {2, 4});
  add(nn::GroupNorm(6, 2, {.epsilon = 0.1, .dtype = dtype}), {2, 2, 6});
  add(nn::RMSNorm(4, {.epsilon = 0.1, .dtype = dtype}), {2, 4});
  add(nn::Sequential{nn::PReLU(4, {.dtype = dtype}), nn::PReLU(1, {.dtype = dtype})}, {2, 4});
  add(nn::BatchNorm(3, {.epsilon = 0.1, .dtype = dtype}), {2, 2, 3});
  add(nn::Sequential{nn::BatchNorm(3, {.dtype = dtype}), nn::Dropout(0.5)}, {3});
  rows.back().layer->set_training(false);
  add(nn::LSTM(3, 2, {.dtype = dtype}), {4, 3});
  add(nn::GRU(3, 2, {.return_sequences = true, .dtype = dtype}), {4, 3});
  add(nn::LSTM(3, 2, {.dtype = dtype, .layers = 2, .bidirectional = true}), {3, 3});
  add(nn::MultiHeadAttention(6, 2, {.causal = true, .dtype = dtype}), {4, 6});
  add(nn::MultiHeadAttention(8, 4, {.dtype = dtype, .key_heads = 2, .dropout = 0.5}), {3, 8});
  rows.back().layer->set_training(false);
  add(nn::Sequential{nn::LeakyReLU({.alpha = 0.5}), nn::GELU({.approximate = true}), nn::ELU(), nn::SiLU(), nn::Tanh(),
                     nn::ReLU(), nn::Softplus(), nn::Sigmoid(), nn::Softmax()},
      {4});
  return rows;
}

// A scalar loss. A plain sum would not do, since that of a normalising layer's output does not depend on its input.
tf::Tensor probe(const tf::Tensor& y) { return tf::reduce_sum(tf::sin(y + 1)); }

// The output, then the gradients of the weights, then that of a floating input.
tf::Tensors output_and_gradients(const nn::Module& layer, const tf::Tensor& x) {
  tf::Sources sources = layer.trainable_variables();
  if (tf::is_floating(x.dtype())) sources.emplace_back(x);
  tf::GradientTape tape;
  tape.watch(sources);
  tf::Tensors results = {layer(x)};
  for (const tf::Gradient& gradient : tape.gradient(probe(results[0]), sources)) results.push_back(gradient.dense());
  return results;
}

}  // namespace

TEST_CASE("every layer agrees eagerly, cloned, traced and in a Session, in both dtypes") {
  const tf::DType dtype = GENERATE(tf::float32, tf::float64);
  const double tolerance = dtype == tf::float32 ? 1e-4 : 1e-11;
  for (const LayerCase& row : all_layers(dtype)) {
    INFO(row.layer->summary());
    const tf::Tensor x = row.input(3, dtype);
    const tf::Tensors want = output_and_gradients(*row.layer, x);
    const auto expect_same = [&](const tf::Tensors& got, const tf::Tensors& expected) {
      REQUIRE(got.size() == expected.size());
      for (size_t i = 0; i < got.size(); ++i) expect_close(got[i], expected[i], tolerance);
    };
    expect_same(output_and_gradients(*row.layer->clone(), x), want);
    const auto traced = tf::function([&](const tf::Tensor& input) { return output_and_gradients(*row.layer, input); });
    expect_same(traced(x), want);

    const tf::Graph graph;
    tf::Tensor fed;
    tf::Tensors fetches;
    {
      const auto building = graph.as_default();
      tf::Shape any_batch = x.shape();
      any_batch.set(0, tf::Shape::kUnknown);
      fed = tf::placeholder(x.dtype(), any_batch);
      fetches = output_and_gradients(*row.layer, fed);
    }
    CHECK(fetches[0].shape().dim(-1) == want[0].shape()[-1]);
    const tf::Session session(graph);
    expect_same(session.run(fetches, {{fed, x}}), want);
    const tf::Tensor other = row.input(2, dtype);
    expect_same(session.run(fetches, {{fed, other}}), output_and_gradients(*row.layer, other));
  }
}

TEST_CASE("every layer's gradients match finite differences") {
  for (const LayerCase& row : all_layers(tf::float64)) {
    INFO(row.layer->summary());
    const tf::Tensor x = row.input(3, tf::float64);
    const tf::Tensors results = output_and_gradients(*row.layer, x);
    const tf::Variables weights = row.layer->trainable_variables();
    for (size_t i = 0; i < weights.size(); ++i) {
      const tf::Tensor start = weights[i];
      const tf::Tensor direction = tf::random::normal(start.shape(), {.dtype = tf::float64});
      const auto loss_at = [&](double distance) {
        weights[i].assign(start + distance * direction);
        return probe((*row.layer)(x));
      };
      const tf::Tensor slope = (loss_at(1e-6) - loss_at(-1e-6)) / 2e-6;
      weights[i].assign(start);
      expect_close(tf::reduce_sum(results[1 + i] * direction), slope, 1e-6);
    }
  }
}
