// Models that are traced with an unknown batch and length give what eager code gives, on plans as good as static ones.
#include <algorithm>
#include <functional>

#include "tapeflow/tapeflow.hpp"
#include "test/support/expect.hpp"

using tf::Tensor;
namespace nn = tf::nn;

namespace {

using Loss = std::function<Tensor(const Tensor& labels, const Tensor& predictions)>;

struct Example {
  Tensor inputs;
  Tensor labels;
};

struct Task {
  nn::Sequential model;
  Loss loss;
  tf::Shapes input_shapes;
  std::function<Example(int batch, int length)> example;
};

/// The steps that a call runs, each with its inputs, sorted.
std::vector<std::string> steps_of(const std::function<void()>& call) {
  tf::Profiler profiler;
  call();
  profiler.stop();
  std::vector<std::string> steps;
  for (const tf::ProfileEntry& entry : profiler.entries()) {
    // This op's first input is a list of sizes, which is longer if the trace did not know them.
    const size_t start = entry.op == "Conv2DBackpropInput" ? entry.inputs.find(' ') : 0;
    if (entry.traced) steps.insert(steps.end(), entry.calls, entry.op + " " + entry.inputs.substr(start));
  }
  std::ranges::sort(steps);
  return steps;
}

/// The steps of `a` that `b` lacks, one on each line.
std::string steps_only_in(const std::vector<std::string>& a, const std::vector<std::string>& b) {
  std::vector<std::string> extra;
  std::ranges::set_difference(a, b, std::back_inserter(extra));
  std::string lines;
  for (const std::string& step : extra) lines += step + "\n";
  return lines;
}

template <class F>
void expect_static_plan(const F& function, const tf::Shapes& input_shapes, const Example& example) {
  const auto for_any_shape = tf::function(function, {.input_shapes = input_shapes});
  const auto for_one_shape = tf::function(function);
  const auto general = steps_of([&] { for_any_shape(example.inputs, example.labels); });
  const auto specific = steps_of([&] { for_one_shape(example.inputs, example.labels); });
  CHECK(!general.empty());
  INFO("only for any shape:\n" << steps_only_in(general, specific));
  INFO("only for one shape:\n" << steps_only_in(specific, general));
  CHECK(std::ranges::equal(general, specific));
}

template <class Optimizer>
auto training_step(const nn::Module& model, const Loss& loss, Optimizer& optimizer) {
  return [&](const Tensor& inputs, const Tensor& labels) {
    return optimizer.minimize([&] { return tf::reduce_mean(loss(labels, model(inputs))); },
                              model.trainable_variables());
  };
}

template <class Optimizer = tf::train::Momentum>
void check(Task task) {
  nn::Sequential twin = task.model.clone();
  Optimizer optimizer;
  Optimizer twin_optimizer;
  const auto step = training_step(task.model, task.loss, optimizer);
  const auto eager_step = training_step(twin, task.loss, twin_optimizer);
  const auto traced_step = tf::function(step, {.input_shapes = task.input_shapes});
  for (const auto& [batch, length] : {std::pair{3, 6}, {1, 9}, {40, 4}}) {
    const Example example = task.example(batch, length);
    tf::random::set_seed(batch);
    const Tensor loss = traced_step(example.inputs, example.labels);
    tf::random::set_seed(batch);
    expect_close(loss, eager_step(example.inputs, example.labels), 1e-4);
  }
  CHECK(traced_step.trace_count() == 1);
  for (const auto& [batch, length] : {std::pair{1, 5}, {4, 8}, {160, 6}}) {
    CAPTURE(batch);
    expect_static_plan(step, task.input_shapes, task.example(batch, length));
  }

  task.model.set_training(false);
  const auto predict = [&](const Tensor& inputs, const Tensor& /*labels*/) { return task.model(inputs); };
  const auto traced_predict = tf::function(predict, {.input_shapes = task.input_shapes});
  for (const auto& [batch, length] : {std::pair{2, 7}, {0, 5}, {5, 4}}) {
    const Example example = task.example(batch, length);
    expect_close(traced_predict(example.inputs, example.labels), task.model(example.inputs), 1e-4);
  }
  CHECK(traced_predict.trace_count() == 1);
  expect_static_plan(predict, task.input_shapes, task.example(4, 8));
}

Tensor classes(const tf::Shape& shape) { return tf::random::integers(shape, 0, 5); }

struct Block : nn::Cloneable<Block> {
  explicit Block(bool is_causal)
      : causal(is_causal), attention{nn::LayerNorm(16), nn::MultiHeadAttention(16, 2, {.causal = causal})} {}

  void list_parts(nn::Parts& parts) const override {
    parts.add("attention", attention);
    parts.add("mlp", mlp);
  }
  Tensor forward(const Tensor& x) const override {
    const Tensor mixed = x + attention(x);
    return mixed + mlp(mixed);
  }
  Block rebuild() const override { return Block(causal); }

  bool causal;
  nn::Sequential attention;
  nn::Sequential mlp{nn::LayerNorm(16), nn::Dense(16, 32), nn::GELU(), nn::Dense(32, 16), nn::Dropout(0.1)};
};

}  // namespace

TEST_CASE("a perceptron trains on any batch, with each loss") {
  const std::vector<Loss> losses = {
      nn::mean_squared_error,
      nn::mean_absolute_error,
      nn::sigmoid_cross_entropy_with_logits,
      nn::softmax_cross_entropy_with_logits,
      [](const Tensor& labels, const Tensor& predictions) { return nn::huber(labels, predictions); },
  };
  for (size_t loss = 0; loss < losses.size(); ++loss) {
    CAPTURE(loss);
    check({.model = {nn::Dense(8, 32), nn::ReLU(), nn::Dense(32, 32), nn::Tanh(), nn::Dropout(0.2), nn::Dense(32, 5)},
           .loss = losses[loss],
           .input_shapes = {{-1, 8}, {-1, 5}},
           .example = [](int batch, int /*length*/) {
             return Example{tf::random::normal({batch, 8}), tf::one_hot(classes({batch}), 5)};
           }});
  }
}

TEST_CASE("a transformer trains on any batch and length, with sparse gradients for its embeddings") {
  for (const bool causal : {false, true}) {
    CAPTURE(causal);
    check<tf::train::Adagrad>({.model = {nn::Embedding(5, 16), Block(causal), nn::LayerNorm(16), nn::Dense(16, 5)},
                               .loss = nn::sparse_softmax_cross_entropy_with_logits,
                               .input_shapes = {{-1, -1}, {-1, -1}},
                               .example = [](int batch, int length) {
                                 return Example{classes({batch, length}), classes({batch, length})};
                               }});
  }
}

TEST_CASE("convolutions, pools and batch norm train on images and sequences of any size") {
  const nn::Conv2DLayerOptions same{.padding = tf::Padding::same};
  check({.model = {nn::Conv2D(2, 4, 3, same), nn::ReLU(), nn::MaxPool2D(2), nn::Conv2D(4, 4, 3, same), nn::BatchNorm(4),
                   nn::AvgPool2D(2), nn::GlobalAvgPool(), nn::Dense(4, 5)},
         .loss = nn::sparse_softmax_cross_entropy_with_logits,
         .input_shapes = {{-1, -1, -1, 2}, {-1}},
         .example = [](int batch, int length) {
           return Example{tf::random::normal({batch, length, length + 1, 2}), classes({batch})};
         }});
  check<tf::train::Adam>({.model = {nn::Embedding(5, 4), nn::Conv1D(4, 4, 2), nn::ReLU(), nn::MaxPool1D(2),
                                    nn::AvgPool1D(1), nn::GlobalAvgPool(), nn::Dense(4, 5)},
                          .loss = nn::sparse_softmax_cross_entropy_with_logits,
                          .input_shapes = {{-1, -1}, {-1}},
                          .example = [](int batch, int length) {
                            return Example{classes({batch, length}), classes({batch})};
                          }});
}

TEST_CASE("Flatten takes any batch, whether or not the other extents are known") {
  for (const tf::Shape& images : {tf::Shape{-1, 4, 4, 2}, tf::Shape{-1, -1, -1, 2}}) {
    check({.model = {nn::Conv2D(2, 3, 3), nn::Flatten(), nn::Dense(12, 5)},
           .loss = nn::sparse_softmax_cross_entropy_with_logits,
           .input_shapes = {images, {-1}},
           .example = [](int batch, int /*length*/) {
             return Example{tf::random::normal({batch, 4, 4, 2}), classes({batch})};
           }});
  }
}

TEST_CASE("metrics count the examples of each call, and do not broadcast one label or weight over a batch") {
  const tf::train::Accuracy accuracy;
  const auto score = tf::function([&](const Tensor& labels, const Tensor& scores) { accuracy.add(labels, scores); },
                                  {.input_shapes = {{-1}, {-1, 2}}});
  score(tf::constant({1}), tf::one_hot(tf::constant({1}), 2));
  score(tf::constant({0, 1, 1}), tf::one_hot(tf::constant({1, 0, 1}), 2));
  expect_error([&] { score(tf::constant({1}), tf::ones({3, 2})); }, {"[1]", "[3]"});
  CHECK(accuracy.result() == 0.5);
  CHECK(score.trace_count() == 1);

  const tf::train::Mean mean;
  const auto add = tf::function([&](const Tensor& values, const Tensor& weights) { mean.add(values, weights); },
                                {.input_shapes = {{-1}, {-1}}});
  add(tf::constant({1.0, 4.0}), tf::constant({2.0, 1.0}));
  expect_error([&] { add(tf::ones({3}), tf::ones({1})); }, {"[1]", "[3]"});
  CHECK(mean.result() == 2);
}
