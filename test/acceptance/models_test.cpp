// What everyday models need: padding, more layers, and a whole run in one call.
#include "tapeflow/tapeflow.hpp"
#include "test/acceptance/sample.hpp"
#include "test/support/eager_and_traced.hpp"
#include "test/support/scratch_folder.hpp"

using tf::Tensor;
using tf::Tensors;
namespace nn = tf::nn;

namespace {

template <class Layer>
void expect_padding_is_ignored() {
  const Layer layer(3, 4, {.return_sequences = true, .layers = 2, .bidirectional = true});
  const Tensor x = sample({2, 5, 3}, 1, tf::float32);
  const Tensor mask = tf::constant({{true, true, true, false, false}, {false, true, true, true, true}});
  const auto check = [&](const Tensor& y) {
    CHECK(y.shape() == tf::Shape{2, 5, 8});
    expect_close(y(0, tf::Slice{0, 3}), layer(x(tf::Slice{0, 1}, tf::Slice{0, 3}))(0));
    expect_close(y(1, tf::Slice{1}), layer(x(tf::Slice{1}, tf::Slice{1}))(0));
    expect_close(y(0, 4), tf::zeros({8}));
  };
  const auto padded = [&](const Tensor& in, const Tensor& valid) { return layer.run(in, {}, valid).output; };
  check(padded(x, mask));
  check(tf::function(padded, {.input_shapes = {{-1, -1, 3}, {-1, -1}}})(x, mask));
}

tf::data::Split quadrants() {
  tf::random::set_seed(1);
  const Tensor x = tf::random::normal({1000, 2});
  return tf::data::train_validation_split({x, tf::cast(x(tf::all, 0) * x(tf::all, 1) > 0, tf::int32)}, 0.2);
}

nn::Sequential classifier() { return {nn::Dense(2, 32), nn::Tanh(), nn::Dropout(0.1), nn::Dense(32, 2)}; }

}  // namespace

TEST_CASE("A stacked, two-way LSTM passes over padding", "[models]") { expect_padding_is_ignored<nn::LSTM>(); }

TEST_CASE("So does a GRU", "[models]") { expect_padding_is_ignored<nn::GRU>(); }

TEST_CASE("A label that is ignored", "[models]") {
  const auto loss = [](const Tensor& logits) {
    return nn::sparse_softmax_cross_entropy_with_logits(tf::constant({1, -100}), logits, {.ignore_label = -100});
  };
  expect_in_both_modes(loss, tf::zeros({2, 2}), {std::log(2), 0});
  expect_in_both_modes(tf::grad(loss), tf::zeros({2, 2}), {0.5, -0.5, 0, 0});
}

TEST_CASE("Decoding from a cache equals the whole sequence", "[models]") {
  const Tensor x = sample({2, 6, 4}, 1);
  const Tensor whole = nn::scaled_dot_product_attention(x, x, x, {.causal = true});
  const auto next = tf::function([&](const Tensor& query, const Tensor& position) {
    return nn::scaled_dot_product_attention(query, x, x, {.causal = true, .query_offset = position});
  });
  for (int t = 0; t < 6; ++t)
    expect_close(next(x(tf::all, tf::Slice{t, t + 1}), tf::constant(t)), whole(tf::all, tf::Slice{t, t + 1}));
  CHECK(next.trace_count() == 1);
}

TEST_CASE("Heads that share keys, and a bias on the scores", "[models]") {
  const Tensor query = sample({1, 4, 3, 2}, 1);
  const Tensor shared = sample({1, 2, 3, 2}, 2);
  const Tensor each = tf::gather(shared, tf::constant({0, 0, 1, 1}), 1);
  expect_close(nn::scaled_dot_product_attention(query, shared, shared),
               nn::scaled_dot_product_attention(query, each, each));
  const auto biased = [](const Tensor& bias) {
    const Tensor values = tf::constant({{0.0}, {4.0}});
    return nn::scaled_dot_product_attention(tf::constant({{0.0}}, {1, 1}), values, values, {.bias = bias});
  };
  expect_in_both_modes(biased, tf::constant({0.0, std::log(3)}), {3});
  expect_in_both_modes(tf::grad(biased), tf::constant({0.0, std::log(3)}), {-0.75, 0.75});
}

TEST_CASE("A grouped convolution", "[models]") {
  const Tensor x = sample({1, 4, 4, 4}, 1);
  const Tensor filters = sample({3, 3, 2, 6}, 2);  // Two groups, as in TensorFlow.
  const Tensors xs = tf::split(x, 2, 3);
  const Tensors halves = tf::split(filters, 2, 3);
  expect_close(nn::conv2d(x, filters, {.groups = 2}),
               tf::concat({nn::conv2d(xs[0], halves[0]), nn::conv2d(xs[1], halves[1])}, 3));
  expect_error([&] { nn::conv2d(x, filters); }, {"4", "2"});
}

TEST_CASE("The parts of a U-Net", "[models]") {
  const Tensor row = tf::constant({0.0F, 4.0F}, {1, 1, 2, 1});
  expect_in_both_modes([](const Tensor& x) { return tf::image::resize(x, {1, 4}); }, row, {0, 1, 3, 4});
  expect_values(nn::GroupNorm(4, 2, {.epsilon = 1e-12})(tf::constant({1.0F, 3.0F, 10.0F, 30.0F}, {1, 1, 1, 4})),
                {-1, 1, -1, 1});
  const nn::Conv2DTranspose up(3, 5, 3, {.strides = 2, .padding = tf::Padding::same});
  CHECK(up(tf::ones({2, 7, 7, 3})).shape() == tf::Shape{2, 14, 14, 5});
}

TEST_CASE("fit trains, and predict leaves dropout out", "[models]") {
  const tf::data::Split data = quadrants();
  const nn::Sequential model = classifier();
  const tf::train::History history =
      tf::train::fit(model, tf::train::Adam({.learning_rate = 0.02}), nn::sparse_softmax_cross_entropy_with_logits,
                     data.train, {.epochs = 20, .validation = data.validation});
  const Tensor logits = tf::train::predict(model, data.validation[0]);
  CHECK(model.training());
  const Tensor losses = nn::sparse_softmax_cross_entropy_with_logits(data.validation[1], logits);
  expect_values(history.series("validation_loss").y(-1), {tf::reduce_mean(losses).item<double>()});
  CHECK(history.series("validation_loss").y(-1).item<double>() < 0.2);
}

TEST_CASE("A resumed fit equals an uninterrupted one, history included", "[models]") {
  const ScratchFolder folder;
  const auto run = [&](int epochs, const std::string& file) {
    const tf::data::Split data = quadrants();
    return tf::train::fit(classifier(), tf::train::Adam(), nn::sparse_softmax_cross_entropy_with_logits, data.train,
                          {.epochs = epochs, .checkpoint = folder.path(file)})
        .series("loss")
        .y;
  };
  run(2, "resumed.safetensors");
  CHECK(run(4, "resumed.safetensors").to_vector<double>() == run(4, "whole.safetensors").to_vector<double>());
}

TEST_CASE("fit stops at a loss that is not finite, and keeps the last good weights", "[models]") {
  const nn::Dense model(1, 1);
  const Tensor x = tf::constant({1.0, std::nan("")}, {2, 1});
  const Tensors data = {tf::cast(x, tf::float32), tf::ones({2, 1})};
  expect_error([&] { tf::train::fit(model, tf::train::Adam(), nn::mean_squared_error, data); }, {"NaN"});
  CHECK(std::isfinite(model.kernel().item<float>()));
}
