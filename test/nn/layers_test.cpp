// What each layer computes, worked by hand or with plain ops, and what it refuses.
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/nn/activation_layers.hpp"
#include "tapeflow/nn/attention_layer.hpp"
#include "tapeflow/nn/convolution_layers.hpp"
#include "tapeflow/nn/normalization_layers.hpp"
#include "tapeflow/nn/recurrent_layers.hpp"
#include "tapeflow/pytorch_layout.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/reduction.hpp"
#include "test/support/expect.hpp"

namespace {

namespace nn = tf::nn;
namespace init = tf::initializers;

void assign(const nn::Module& layer, const tf::Tensors& values) {
  const tf::Variables variables = layer.variables();
  REQUIRE(variables.size() == values.size());
  for (size_t i = 0; i < values.size(); ++i) variables[i].assign(tf::reshape(values[i], variables[i].shape()));
}

tf::Tensor positions(const tf::Shape& shape) {
  return tf::reshape(tf::range(shape.num_elements(), tf::float64), shape);
}

tf::Tensor wave(const tf::Shape& shape) { return tf::sin(1 + 2.3 * positions(shape)); }

// Gives a layer a `wave` for its input and for each of its weights, and compares with PyTorch's figures for the same: a
// weighted sum of the output, and a weighted sum of the gradient of that for the input. The shapes are PyTorch's.
void expect_as_in_pytorch(const nn::Module& layer, const tf::Shape& input, const std::vector<double>& figures,
                          const tf::Tensor& kernel = {}) {
  INFO(layer.summary());
  for (const tf::Variable& weight : layer.variables())
    weight.assign(weight.shape().rank() == 1 ? wave(weight.shape()) : kernel);
  const auto weighted_sum = [](const tf::Tensor& t) {
    return tf::reduce_sum(t * tf::cos(tf::square(positions(t.shape()))));
  };

  const tf::Tensor x = wave(input);
  tf::GradientTape tape;
  tape.watch(x);
  const tf::Tensor sum = weighted_sum(tf::io::to_channels_first(layer(tf::io::to_channels_last(x))));
  expect_values(tf::stack({sum, weighted_sum(tape.gradient(sum, x))}), figures, 1e-10);
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

}  // namespace

TEST_CASE("Dense works along the last axis of any rank") {
  const nn::Dense dense(2, 1);
  expect_values(dense.bias(), {0});
  assign(dense, {tf::constant({1.0F, 10.0F}), tf::constant(100.0F)});
  expect_close(dense(tf::constant({1.0F, 2.0F})), tf::constant({121.0F}));
  expect_close(dense(tf::constant({{{1.0F, 2.0F}}, {{3.0F, 4.0F}}})), tf::constant({121.0F, 143.0F}, {2, 1, 1}));
  CHECK(dense(tf::zeros({0, 3, 2})).shape() == tf::Shape{0, 3, 1});
  CHECK(nn::Dense(2, 1, {.use_bias = false}).variables().size() == 1);
}

TEST_CASE("convolution and pooling layers pass their options to their ops") {
  const tf::Tensor x = tf::random::normal({2, 7, 8, 3});
  const nn::Conv2D image(3, 4, {2, 3}, {.strides = {2, 1}, .padding = tf::Padding::same});
  image.bias().assign(tf::ones({4}));
  expect_close(image(x), nn::conv2d(x, image.kernel(), {.strides = {2, 1}, .padding = tf::Padding::same}) + 1);
  const nn::Conv1D causal(1, 1, 2, {.padding = tf::Padding::exactly(2, 0), .dilation = 2});
  assign(causal, {tf::constant({10.0F, 1.0F}), tf::constant(0.5F)});
  const tf::Tensor sequence = tf::constant({1.0F, 2.0F, 3.0F, 4.0F}, {1, 4, 1});
  expect_values(causal(sequence), {1.5, 2.5, 13.5, 24.5});

  expect_values(nn::MaxPool1D(2)(sequence), {2, 4});
  expect_values(nn::AvgPool1D(2, {.stride = 1})(sequence), {1.5, 2.5, 3.5});
  const tf::Tensor square = tf::reshape(sequence, {1, 2, 2, 1});
  expect_values(nn::MaxPool2D({2, 1})(square), {3, 4});
  expect_values(nn::AvgPool2D({1, 2})(square), {1.5, 3.5});
  expect_close(nn::GlobalAvgPool()(square), tf::constant({2.5F}, {1, 1}));
  CHECK(nn::Flatten()(x).shape() == tf::Shape{2, 168});
  CHECK(nn::Flatten()(tf::zeros({0, 2, 3})).shape() == tf::Shape{0, 6});
}

TEST_CASE("the layers of image models agree with PyTorch 2.13 on its weights") {
  constexpr tf::DType kWide = tf::float64;
  const auto kernel = [](const tf::Shape& shape) { return tf::io::from_pytorch_kernel(wave(shape)); };
  const auto depthwise = [](const tf::Shape& shape) { return tf::io::from_pytorch_depthwise_kernel(wave(shape), 3); };

  expect_as_in_pytorch(
      nn::Conv2D(6, 4, 3, {.strides = 2, .padding = tf::Padding::exactly(1), .dtype = kWide, .groups = 2}),
      {2, 6, 5, 4}, {-7.16194863576, -0.429507053987}, kernel({4, 3, 3, 3}));
  expect_as_in_pytorch(nn::Conv1D(8, 8, 3, {.dtype = kWide, .groups = 2}), {2, 8, 5}, {-14.9876880378, 15.3035449549},
                       kernel({8, 4, 3}));
  const nn::Conv2DTransposeOptions uneven = {.strides = {2, 3},
                                             .padding = tf::Padding::exactly(1, 1, 2, 2),
                                             .output_padding = {1, 2},
                                             .dilations = {2, 1},
                                             .dtype = kWide,
                                             .groups = 2};
  expect_as_in_pytorch(nn::Conv2DTranspose(4, 6, {3, 4}, uneven), {2, 4, 3, 2}, {15.5992054995, -1.96098710421},
                       kernel({4, 3, 3, 4}));
  // With this window and stride, `same` is PyTorch's padding of 1.
  expect_as_in_pytorch(nn::Conv2DTranspose(3, 2, 4, {.strides = 2, .padding = tf::Padding::same, .dtype = kWide}),
                       {2, 3, 2, 3}, {-1.00691895431, -10.1505632463}, kernel({3, 2, 4, 4}));
  expect_as_in_pytorch(nn::Conv1DTranspose(4, 3, 2, {.stride = 3, .output_padding = 1, .dtype = kWide}), {2, 4, 3},
                       {2.44849616611, -4.07917733759}, kernel({4, 3, 2}));
  expect_as_in_pytorch(nn::DepthwiseConv2D(3, 2, {.depth_multiplier = 2, .dtype = kWide}), {2, 3, 3, 4},
                       {0.839934770676, -0.816460325806}, depthwise({6, 1, 2, 2}));
  expect_as_in_pytorch(nn::DepthwiseConv1D(3, 2, {.depth_multiplier = 2, .dilation = 2, .dtype = kWide}), {2, 3, 5},
                       {2.39626910432, 2.05887298944}, depthwise({6, 1, 2}));
  expect_as_in_pytorch(nn::GroupNorm(6, 2, {.epsilon = 1e-5, .dtype = kWide}), {2, 6, 2, 3},
                       {-4.75166947976, 6.94648867336});
  expect_as_in_pytorch(nn::RMSNorm(6, {.dtype = kWide}), {3, 6}, {-1.73859999656, 2.43888978129});
  expect_as_in_pytorch(nn::PReLU(3, {.dtype = kWide}), {2, 3, 4}, {1.53966324824, 6.69221800383});
  expect_as_in_pytorch(nn::UpSampling2D({2, 3}, {.method = tf::image::ResizeMethod::bilinear}), {2, 2, 3, 2},
                       {14.2010443589, 2.40092804613});
}

TEST_CASE("one trace of the layers that enlarge images serves every size") {
  const nn::Sequential model{nn::Conv2DTranspose(2, 4, 3, {.strides = 2, .output_padding = 1}), nn::GroupNorm(4, 2),
                             nn::UpSampling2D()};
  const auto traced = tf::function([&](const tf::Tensor& x) { return model(x); }, {.input_shapes = {{-1, -1, -1, 2}}});
  for (const tf::Shape& shape : {tf::Shape{2, 3, 1, 2}, tf::Shape{1, 2, 4, 2}, tf::Shape{0, 2, 2, 2}}) {
    const tf::Tensor x = tf::random::normal(shape);
    expect_close(traced(x), model(x));
  }
  CHECK(traced.trace_count() == 1);
}

TEST_CASE("an Embedding's gradient is sparse") {
  const nn::Embedding embedding(3, 2,
                                {.embeddings_initializer = init::constant(tf::constant({{1, 2}, {3, 4}, {5, 6}}))});
  tf::GradientTape tape;
  const tf::Tensor rows = embedding(tf::constant({{2, 0, 2}}, tf::uint8));
  expect_values(rows, {5, 6, 1, 2, 5, 6});
  const tf::Gradient gradient = tape.gradient(rows, embedding.variables())[0];
  CHECK(gradient.is_sparse());
  expect_values(gradient.dense(), {1, 1, 0, 0, 2, 2});
  expect_error([&] { embedding(tf::constant({3})); }, {"3"});
}

TEST_CASE("LayerNorm scales and shifts each row") {
  const nn::LayerNorm norm(2, {.epsilon = 3});
  expect_values(norm(tf::constant({{1.0F, 3.0F}})), {-0.5, 0.5});
  assign(norm, {tf::constant({2.0F, 4.0F}), tf::constant({10.0F, 20.0F})});
  expect_values(norm(tf::constant({{1.0F, 3.0F}})), {9, 22});
}

TEST_CASE("BatchNorm learns its statistics in every mode, unless it evaluates or is frozen") {
  const nn::BatchNorm norm(1, {.momentum = 0.75, .epsilon = 0});
  const tf::Tensor x = tf::constant({2.0F, 6.0F}, {2, 1});
  const auto traced = tf::function([&](const tf::Tensor& input) { return norm(input); });
  expect_values(norm(x), {-1, 1});
  expect_values(norm.moving_mean(), {1});
  expect_values(norm.moving_variance(), {2.75});
  expect_values(traced(x), {-1, 1});
  expect_values(norm.moving_mean(), {1.75});

  const tf::Graph graph;
  const auto [input, output] = [&] {
    const auto building = graph.as_default();
    const tf::Tensor fed = tf::placeholder(tf::float32, {-1, 1});
    return std::pair(fed, norm(fed));
  }();
  expect_values(tf::Session(graph).run(output, {{input, x}}), {-1, 1});
  expect_values(norm.moving_mean(), {2.3125});
  expect_values(norm.moving_variance(), {5.046875});

  assign(norm, {tf::ones({}), tf::zeros({}), tf::constant(2.0F), tf::constant(4.0F)});
  norm.set_trainable(false);
  expect_values(traced(x), {0, 2});
  norm.set_trainable(true);
  norm.set_training(false);
  expect_values(traced(x), {0, 2});
  expect_values(norm.moving_mean(), {2});
}

TEST_CASE("a traced function follows the mode, and a model that is replaced or grows") {
  nn::Sequential model{nn::Dropout(0.5)};
  const auto traced = tf::function([&](const tf::Tensor& x) { return model(x); });
  const tf::Tensor x = tf::ones({1000});
  for (const bool training : {true, false, true, false}) {
    model.set_training(training);
    expect_values(tf::reduce_max(traced(x)), {training ? 2.0 : 1.0});
  }
  CHECK(traced.trace_count() == 2);
  model = nn::Sequential{nn::Lambda([](const tf::Tensor& y) { return y * -3; })};
  expect_values(traced(x)(0), {-3});
  model.add(nn::ReLU());
  expect_values(traced(x)(0), {0});
}

TEST_CASE("LSTM and GRU follow their equations") {
  const std::vector<double> inputs = {0.5, -1, 2};
  const tf::Tensor x = tf::constant(inputs, {1, 3, 1});
  const nn::LSTM lstm(1, 1, {.dtype = tf::float64});
  expect_values(lstm.bias(), {0, 1, 0, 0});
  assign(lstm, {tf::constant({0.1, 0.2, 0.3, 0.4}), tf::constant({0.5, 0.6, 0.7, 0.8}),
                tf::constant({1.0, 2.0, -1.0, -2.0})});
  const nn::GRU gru(1, 1, {.dtype = tf::float64});
  assign(gru,
         {tf::constant({0.1, 0.2, 0.3}), tf::constant({0.5, 0.6, 0.7}), tf::constant({1.0, 0.0, -1.0, 0.0, 0.5, 2.0})});
  double h = 0;  // The LSTM's output.
  double c = 0;  // The LSTM's cell state.
  double g = 0;  // The GRU's output.
  for (const double v : inputs) {
    c = logistic(0.2 * v + 0.6 * h + 2) * c + logistic(0.1 * v + 0.5 * h + 1) * std::tanh(0.3 * v + 0.7 * h - 1);
    h = logistic(0.4 * v + 0.8 * h - 2) * std::tanh(c);
    const double keep = logistic(0.1 * v + 0.5 * g + 1);
    g = keep * g + (1 - keep) * std::tanh(0.3 * v - 1 + logistic(0.2 * v + 0.6 * g + 0.5) * (0.7 * g + 2));
  }
  expect_values(tf::stack(lstm.run(x).state), {h, c}, 1e-12);
  expect_values(lstm(x), {h}, 1e-12);
  expect_values(gru(x), {g}, 1e-12);
  expect_values(lstm.kernel(), {0.1, 0.2, 0.3, 0.4});
  expect_values(lstm.recurrent_kernel(), {0.5, 0.6, 0.7, 0.8});
  CHECK(gru.bias().shape() == tf::Shape{2, 3});
}

TEMPLATE_TEST_CASE("a recurrent layer goes on from its state", "", nn::LSTM, nn::GRU) {
  const TestType layer(3, 4, {.return_sequences = true});
  const tf::Tensor x = tf::random::normal({2, 5, 3});
  const tf::Tensors parts = tf::split(x, {2, 3}, 1);
  const nn::RecurrentResult first = layer.run(parts[0]);
  expect_close(tf::concat({first.output, layer.run(parts[1], first.state).output}, 1), layer(x));
  expect_error([&] { layer.run(tf::ones({1, 5, 3}), first.state); }, {"[1, 4]", "[2, 4]"});
  expect_error([&] { layer.run(x, {x, x, x}); }, {"not 3"});
  expect_error([&] { layer(tf::ones({2, 0, 3})); }, {"time"});
}

TEST_CASE("MultiHeadAttention gives each head its share of the width, and obeys masks") {
  const nn::MultiHeadAttention attention(4, 2, {.use_bias = false});
  assign(attention, {tf::eye(4), 2 * tf::eye(4), 3 * tf::eye(4), -tf::eye(4)});
  const tf::Tensor unit = tf::ones({1, 4});
  expect_values(attention.query()(unit)(0, 0) + 10 * attention.key()(unit)(0, 0), {21});
  expect_values(attention.output()(attention.value()(unit)), {-3, -3, -3, -3});
  const tf::Tensor query = tf::random::normal({2, 3, 4});
  const tf::Tensor key = tf::random::normal({2, 5, 4});
  const tf::Tensor value = tf::random::normal({2, 5, 4});
  tf::Tensors heads;
  for (const tf::Slice share : {tf::Slice{0, 2}, tf::Slice{2, 4}}) {
    const auto of = [&](const tf::Tensor& x) { return x(1, tf::all, share); };
    const tf::Tensor scores = tf::matmul(of(query), 2 * of(key), {.transpose_b = true}) / std::sqrt(2);
    heads.push_back(tf::matmul(nn::softmax(scores), -3 * of(value)));
  }
  expect_close(attention.attend(query, key, value)(1), tf::concat(heads, 1));

  const tf::Tensor one_key_each = tf::one_hot(tf::constant({4, 1}, {2, 1}), 5) > 0;
  const tf::Tensor masked = attention.attend(query, key, value, one_key_each);
  expect_close(masked(tf::all, 2), -3 * tf::stack({value(0, 4), value(1, 1)}));
  const nn::MultiHeadAttention causal(4, 2, {.causal = true});
  expect_close(causal(key)(tf::all, tf::Slice{0, 2}), causal(key(tf::all, tf::Slice{0, 2})));
}

TEST_CASE("MultiHeadAttention says how to give a padding mask its axis for the queries") {
  const nn::MultiHeadAttention attention(4, 2);
  const tf::Tensor x = tf::random::normal({2, 3, 4});
  const tf::Tensor by_example = tf::ones({2, 3});
  expect_error([&] { attention.attend(x, x, x, by_example > 0); }, {"[queries, keys]", "expand_dims(mask, 1)"});
  expect_error([&] { attention.attend(x, x, x, {.bias = by_example}); }, {"[2, 3]", "expand_dims(bias, 1)"});
  for (const int rows : {1, 3}) expect_close(attention.attend(x, x, x, tf::ones({rows, 3}) > 0), attention(x));
}

TEST_CASE("MultiHeadAttention with shared keys and a bias gives the values of PyTorch") {
  const auto wave = [](const tf::Shape& shape, double phase) {
    return tf::reshape(tf::sin(1.3 * tf::range(shape.num_elements(), tf::float64) + phase), shape);
  };
  const nn::MultiHeadAttention attention(4, 2, {.use_bias = false, .dtype = tf::float64, .key_heads = 1});
  assign(attention, {wave({4, 4}, 0), wave({4, 2}, 1), wave({4, 2}, 2), wave({4, 4}, 3)});
  const tf::Tensor x = wave({1, 2, 4}, 5);
  tf::GradientTape tape;
  const tf::Tensor y = attention.attend(x, x, x, {.bias = wave({1, 2, 1, 2}, 6)});
  expect_values(y,
                {-0.316238615591, 0.108786154318, 0.374438953292, 0.091537808476, -0.504354661187, 0.102094431963,
                 0.558974943106, 0.196955853059},
                1e-11);
  expect_values(tape.gradient(y * y, attention.key().kernel()),
                {0.0408819719143, -0.230407933185, -0.1408131819, 0.793613240449, -0.116216694341, 0.654989157587,
                 0.0786375226949, -0.443195575617},
                1e-11);
  expect_error([] { nn::MultiHeadAttention(8, 4, {.key_heads = 3}); }, {"key_heads is 3", "4 heads"});
}

TEST_CASE("MultiHeadAttention drops weights only in training mode, and so does its clone") {
  const nn::MultiHeadAttention attention = nn::MultiHeadAttention(4, 2, {.dropout = 0.5}).clone();
  const nn::MultiHeadAttention plain(4, 2);
  plain.set_weights(attention.get_weights());
  const tf::Tensor x = tf::random::normal({2, 9, 4});
  const auto traced = tf::function([&] { return attention(x); });
  CHECK(tf::reduce_any(traced() != traced()).item<bool>());
  attention.set_training(false);
  expect_close(traced(), plain(x));
  expect_error([] { nn::MultiHeadAttention(4, 2, {.dropout = 1}); }, {"MultiHeadAttention", "dropout"});
}

TEST_CASE("a causal MultiHeadAttention decodes from a cache, given the position") {
  const nn::MultiHeadAttention attention(4, 2, {.causal = true});
  const tf::Tensor x = tf::random::normal({2, 5, 4});
  const auto step = tf::function([&](const tf::Tensor& query, const tf::Tensor& cache, const tf::Tensor& position) {
    return attention.attend(query, cache, cache, {.query_offset = position});
  });
  for (int position = 0; position < 5; ++position) {
    const tf::Slice now{position, position + 1};
    const tf::Tensor cache = tf::where(tf::reshape(tf::range(5) <= position, {5, 1}), x, NAN);
    expect_close(step(x(tf::all, now), cache, tf::constant(position)), attention(x)(tf::all, now));
  }
  CHECK(step.trace_count() == 1);
  expect_error([&] { return attention.attend(x(tf::all, tf::Slice{4}), x, x, {}); }, {"query_offset"});
}

TEST_CASE("padding that is NaN reaches no gradient of MultiHeadAttention") {
  const bool causal = GENERATE(false, true);
  const nn::MultiHeadAttention attention(4, 2, {.causal = causal});
  const tf::Tensor is_token = tf::range(5) < 3;
  const tf::Tensor clean = tf::random::normal({2, 5, 4});
  const auto result_and_gradients = [&](const tf::Tensor& x) {
    tf::GradientTape tape;
    const tf::Tensor attended = causal ? attention(x) : attention.attend(x, x, x, is_token);
    const tf::Tensor y = attended(tf::all, tf::Slice{0, 3});
    tf::Tensors results = {y};
    for (const tf::Gradient& gradient : tape.gradient(y * y, attention.variables())) {
      results.push_back(gradient.dense());
    }
    return results;
  };
  const tf::Tensors want = result_and_gradients(clean);
  for (const float junk : {NAN, INFINITY}) {
    const tf::Tensor padded = tf::where(tf::expand_dims(is_token, 1), clean, junk);
    for (const tf::Tensors& got : {result_and_gradients(padded), tf::function(result_and_gradients)(padded)}) {
      for (size_t i = 0; i < want.size(); ++i) expect_close(got[i], want[i], 1e-4);
    }
    // Padding that the mask does not hide still shows in the result.
    const tf::Tensor unmasked = attention.attend(clean, clean, padded, tf::constant(true));
    CHECK(tf::reduce_all(tf::is_nan(unmasked(tf::all, 4))).item<bool>());
  }
}

TEST_CASE("BatchNorm of no examples keeps its statistics, and its gradients are zero") {
  const nn::BatchNorm norm(2, {.momentum = GENERATE(0.0, 0.9), .epsilon = 0});
  const auto gradients = [&](const tf::Tensor& x) {
    tf::GradientTape tape;
    const tf::Gradients slopes = tape.gradient(norm(x), {norm.gamma(), norm.beta()});
    return tf::stack({slopes[0].dense(), slopes[1].dense()});
  };
  const tf::Tensor nothing = tf::zeros({0, 2});
  expect_values(gradients(nothing), {0, 0, 0, 0});
  expect_values(tf::function(gradients)(tf::zeros({3, 0, 2})), {0, 0, 0, 0});
  {
    const tf::Graph graph;
    const auto building = graph.as_default();
    const tf::Tensor x = tf::placeholder(tf::float32, {-1, 2});
    expect_values(tf::Session(graph).run({norm(x), gradients(x)}, {{x, nothing}})[1], {0, 0, 0, 0});
  }
  expect_values(norm.moving_mean(), {0, 0});
  expect_values(norm.moving_variance(), {1, 1});
}

TEST_CASE("initialisers have the stated variance") {
  tf::random::set_seed(1);
  const std::pair<init::Initializer, double> cases[] = {{init::glorot_uniform(), 2.0 / 900},
                                                        {init::glorot_normal(), 2.0 / 900},
                                                        {init::he_uniform(), 2.0 / 300},
                                                        {init::he_normal(), 2.0 / 300},
                                                        {init::lecun_uniform(), 1.0 / 300},
                                                        {init::lecun_normal(), 1.0 / 300},
                                                        {init::normal(3), 9},
                                                        {init::uniform(-3, 3), 3}};
  for (const auto& [initializer, variance] : cases) {
    expect_values(tf::reduce_mean(tf::square(initializer({2, 3, 50, 100}, tf::float64))) / variance, {1}, 0.03);
  }
  const tf::Tensor tall = tf::reshape(init::orthogonal(2)({3, 3, 4}, tf::float32), {9, 4});
  expect_close(tf::matmul(tall, tall, {.transpose_a = true}), 4 * tf::eye(4));
  const tf::Tensor wide = init::orthogonal()({3, 12}, tf::float64);
  expect_close(tf::matmul(wide, wide, {.transpose_b = true}), tf::eye(3, tf::float64), 1e-12);
}

TEST_CASE("layers refuse bad settings and inputs by name") {
  expect_error([] { nn::Dense(0, 1); }, {"Dense", "inputs", "0"});
  expect_error([] { nn::Dense(1, 1, {.dtype = tf::int32}); }, {"Dense", "int32"});
  expect_error([] { nn::Dense(1, 2, {.kernel_initializer = init::constant(tf::ones({2, 1}))}); }, {"[2, 1]", "[1, 2]"});
  expect_error([] { nn::Dense(1, 1, {.kernel_initializer = [](auto, auto) { return tf::ones({}); }}); }, {"float32[]"});
  expect_error([] { nn::Dense(3, 1)(tf::ones({2, 4})); }, {"Dense", "float32[..., 3]", "float32[2, 4]"});
  expect_error([] { nn::Dense(3, 1)(tf::ones({3}, tf::float64)); }, {"float64[3]", "cast"});
  expect_error([] { nn::Conv2D(1, 1, 3)(tf::ones({2, 8, 1})); }, {"Conv2D", "[batch, height, width, 1]"});
  expect_error([] { nn::Conv2D(1, 1, 3, {.strides = {1, 0}}); }, {"strides"});
  expect_error([] { nn::Embedding(2, 2)(tf::ones({1})); }, {"integer"});
  expect_error([] { nn::Dropout(1); }, {"Dropout", "1"});
  expect_error([] { nn::BatchNorm(1, {.momentum = 2}); }, {"momentum"});
  expect_error([] { nn::LayerNorm(1, {.epsilon = -1}); }, {"epsilon"});
  expect_error([] { nn::MultiHeadAttention(10, 4); }, {"10", "4 heads"});
  expect_error([] { nn::Conv2D(4, 6, 3, {.groups = 4}); }, {"Conv2D", "6 filters", "4 groups"});
  expect_error([] { nn::Conv2DTranspose(1, 1, 3, {.strides = 2, .output_padding = 2}); },
               {"output_padding", "stride 2"});
  expect_error([] { nn::Conv1DTranspose(1, 1, 3, {.stride = 2, .padding = tf::Padding::same, .output_padding = 1}); },
               {"Conv1DTranspose", "Padding::same"});
  expect_error(
      [] {
        nn::Conv1DTranspose(1, 1, 1, {.padding = tf::Padding::exactly(2)})(tf::ones({1, 2, 1}));
      },
      {"Conv1DTranspose", "no output"});
  expect_error([] { nn::GroupNorm(8, 32); }, {"GroupNorm", "8 channels", "32 groups"});
  expect_error([] { nn::PReLU(3)(tf::ones({2, 1})); }, {"PReLU", "[2, 1]"});
  expect_error([] { nn::Flatten()(tf::ones({})); }, {"Flatten"});
  expect_error([] { nn::GlobalAvgPool()(tf::ones({2, 2})); }, {"[2, 2]"});
}
