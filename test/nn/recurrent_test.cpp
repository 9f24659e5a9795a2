// LSTM and GRU where they do not run step by step: as a scan on long and unknown lengths, and as one op.
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/measure/profiler.hpp"
#include "tapeflow/nn/recurrent_layers.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/train/optimizers.hpp"
#include "test/support/expect.hpp"
#include "test/support/threads.hpp"

namespace {

namespace nn = tf::nn;
using tf::Tensor;
using tf::Tensors;

constexpr int64_t kInputs = 3;
constexpr int64_t kUnits = 2;
constexpr int64_t kLong = 130;  // Long enough for a scan.

using Runner = std::function<nn::RecurrentResult(const Tensor& x, const Tensors& state)>;

Tensor normal(const tf::Shape& shape) { return tf::random::normal(shape, {.dtype = tf::float64}); }

template <class Layer>
Layer make_layer(bool return_sequences) {
  tf::random::set_seed(1);
  Layer layer(kInputs, kUnits, {.return_sequences = return_sequences, .dtype = tf::float64});
  layer.bias().assign_add(normal(layer.bias().shape()) / 4);
  return layer;
}

/// Runs the layer on one time step after the other, which needs no scan.
template <class Layer>
Runner step_by_step(const Layer& layer, bool return_sequences) {
  return [&layer, return_sequences](const Tensor& x, const Tensors& state) {
    nn::RecurrentResult result{.output = {}, .state = state};
    Tensors outputs;
    for (const Tensor& step : tf::unstack(x, 1)) {
      result = layer.run(tf::expand_dims(step, 1), result.state);
      outputs.push_back(result.output);
    }
    if (return_sequences) result.output = tf::concat(outputs, 1);
    return result;
  };
}

/// The output, the last state, and the gradients of the weights, the input and the first state. `inputs` has the input
/// and then the first state.
Tensors results_and_gradients(const nn::Module& layer, const Runner& run, const Tensors& inputs) {
  tf::Sources sources = layer.trainable_variables();
  sources.insert(sources.end(), inputs.begin(), inputs.end());
  tf::GradientTape tape;
  tape.watch(sources);
  const nn::RecurrentResult result = run(inputs[0], Tensors(inputs.begin() + 1, inputs.end()));
  Tensors all = result.state;
  all.push_back(result.output);
  const Tensor loss = tf::reduce_sum(tf::sin(result.output + 1)) + tf::reduce_sum(tf::square(result.state.back()));
  for (const tf::Gradient& gradient : tape.gradient(loss, sources)) all.push_back(gradient.dense());
  return all;
}

void expect_same(const Tensors& got, const Tensors& want) {
  REQUIRE(got.size() == want.size());
  for (size_t i = 0; i < got.size(); ++i) expect_close(got[i], want[i], 1e-11);
}

int64_t count_loops(const tf::Graph& graph) {
  int64_t loops = 0;
  for (const tf::Operation& operation : graph.operations()) loops += operation.type() == "Loop" ? 1 : 0;
  return loops;
}

}  // namespace

TEMPLATE_TEST_CASE("a recurrent layer gives the same for a long or unknown length as step by step", "", nn::LSTM,
                   nn::GRU) {
  const bool return_sequences = GENERATE(false, true);
  const bool is_given_state = GENERATE(false, true);
  CAPTURE(return_sequences, is_given_state);
  const auto layer = make_layer<TestType>(return_sequences);
  const size_t state_size = is_given_state ? layer.run(normal({1, 1, kInputs})).state.size() : 0;

  const Runner at_once = [&](const Tensor& x, const Tensors& state) { return layer.run(x, state); };
  const auto all = [&](const Tensors& inputs) { return results_and_gradients(layer, at_once, inputs); };
  tf::Shapes any_size{{-1, -1, kInputs}};
  any_size.resize(1 + state_size, {-1, kUnits});
  const auto for_any_size = tf::function(all, {.input_shapes = any_size});

  for (const auto& [batch, time] : {std::pair<int64_t, int64_t>{2, kLong}, {1, 1}, {5, 7}, {0, 3}}) {
    CAPTURE(batch, time);
    Tensors inputs{normal({batch, time, kInputs})};
    while (inputs.size() <= state_size) inputs.push_back(normal({batch, kUnits}));
    const Tensors want = results_and_gradients(layer, step_by_step(layer, return_sequences), inputs);
    expect_same(for_any_size(inputs), want);
    if (time != kLong) continue;
    expect_same(all(inputs), want);
    expect_same(tf::function(all)(inputs), want);
  }
  CHECK(for_any_size.trace_count() == 1);
}

TEMPLATE_TEST_CASE("one trace of a recurrent layer trains on any batch and length", "", nn::LSTM, nn::GRU) {
  const auto training_step = [](const TestType& layer) {
    return [&layer, adam = tf::train::Adam({.learning_rate = 0.1})](const Tensor& x) {
      return adam.minimize([&] { return tf::reduce_mean(tf::square(layer(x) - 0.5)); }, layer.trainable_variables());
    };
  };
  const int64_t declared_time = GENERATE(-1, 4);
  const tf::FunctionOptions any_size{.input_shapes = {{-1, declared_time, kInputs}}};
  const auto layer = make_layer<TestType>(true);
  const auto twin = make_layer<TestType>(true);
  const auto forward = tf::function([&](const Tensor& x) { return layer(x); }, any_size);
  const auto traced_step = tf::function(training_step(layer), any_size);
  const auto eager_step = training_step(twin);

  int traces_of_first_step = 0;  // It makes the optimizer's variables.
  for (const int64_t batch : {3, 1, 6}) {
    const Tensor x = normal({batch, declared_time == -1 ? batch + 2 : declared_time, kInputs});
    expect_close(traced_step(x), eager_step(x), 1e-11);
    expect_close(forward(x), twin(x), 1e-9);
    if (traces_of_first_step == 0) traces_of_first_step = traced_step.trace_count();
  }
  CHECK(forward.trace_count() == 1);
  CHECK(traced_step.trace_count() == traces_of_first_step);
}

TEMPLATE_TEST_CASE("a length that turns out to be 0 keeps the state, and another batch is refused", "", nn::LSTM,
                   nn::GRU) {
  const auto layer = make_layer<TestType>(true);
  const size_t state_size = layer.run(normal({1, 1, kInputs})).state.size();
  const auto run = [&](const Tensor& x, const Tensor& start) {
    const nn::RecurrentResult result = layer.run(x, Tensors(state_size, start));
    return std::pair(result.output, result.state.back());
  };
  const Tensor start = normal({2, kUnits});
  const auto [output, last] =
      tf::function(run, {.input_shapes = {{-1, -1, kInputs}, {-1, kUnits}}})(normal({2, 0, kInputs}), start);
  CHECK(output.shape() == tf::Shape{2, 0, kUnits});
  expect_close(last, start, 0);

  for (const int64_t declared_time : {-1, 4}) {
    const auto traced = tf::function(run, {.input_shapes = {{-1, declared_time, kInputs}, {-1, kUnits}}});
    expect_error([&] { traced(normal({1, 4, kInputs}), start); });
    expect_error([&] { traced(normal({2, 4, kInputs}), normal({1, kUnits})); });
  }
}

TEMPLATE_TEST_CASE("a Graph has a recurrent layer's loop only if the length is unknown", "", nn::LSTM, nn::GRU) {
  const auto layer = make_layer<TestType>(false);
  const Tensor x = normal({2, kLong, kInputs});
  const int64_t declared_time = GENERATE(int64_t{-1}, kLong);
  const auto traced =
      tf::function([&](const Tensor& input) { return layer(input); }, {.input_shapes = {{-1, declared_time, kInputs}}});
  traced(x);
  const bool calls_traced = GENERATE(false, true);
  const tf::Graph graph;
  Tensor fed;
  Tensor output;
  {
    const auto building = graph.as_default();
    fed = tf::placeholder(tf::float64, {-1, declared_time, kInputs});
    output = calls_traced ? traced(fed) : layer(fed);
  }
  CHECK(count_loops(graph) == (declared_time == -1 ? 1 : 0));
  CHECK(output.shape() == tf::Shape{-1, kUnits});
  expect_close(tf::Session(graph).run(output, {{fed, x}}), layer(x), 1e-11);
}

TEMPLATE_TEST_CASE("a long sequence runs as a loop, and a short one is unrolled", "", nn::LSTM, nn::GRU) {
  const auto layer = make_layer<TestType>(false);
  const auto eager_products = [&](int64_t time) {
    const Tensor x = normal({1, time, kInputs});
    const tf::GradientTape tape;
    tf::Profiler profiler;
    layer(x);
    profiler.stop();
    int64_t calls = 0;
    for (const tf::ProfileEntry& entry : profiler.entries()) {
      if (entry.op == "MatMul" && !entry.traced) calls += entry.calls;
    }
    return calls;
  };
  CHECK(eager_products(4) == 1 + 4);
  CHECK(eager_products(kLong) == 1);
}

TEST_CASE_METHOD(Threads<2>, "an LSTM that nothing records runs as one op, and gives what it gives on a tape",
                 "[threads]") {
  const bool return_sequences = GENERATE(false, true);
  const tf::DType dtype = GENERATE(tf::float32, tf::float64);
  const auto [batch, time, units] =
      GENERATE(table<int64_t, int64_t, int64_t>({{1, 1, 1}, {1, 100, 5}, {7, 49, 33}, {30, 9, 40}, {13, 2, 330}}));
  CAPTURE(return_sequences, batch, time, units);
  const nn::LSTM layer(kInputs, units, {.return_sequences = return_sequences, .dtype = dtype});
  const Tensor x = tf::cast(normal({batch, time, kInputs}), dtype);
  const Tensors state = {tf::cast(normal({batch, units}), dtype), tf::cast(normal({batch, units}), dtype)};

  tf::Profiler profiler;
  const nn::RecurrentResult got = layer.run(x, state);
  profiler.stop();
  CHECK(profiler.table().find("FusedLSTM") != std::string::npos);

  const tf::GradientTape tape;
  const nn::RecurrentResult want = layer.run(x, state);
  const double tolerance = dtype == tf::float32 ? 1e-5 : 1e-12;
  expect_close(got.output, want.output, tolerance);
  for (const int part : {0, 1}) expect_close(got.state[part], want.state[part], tolerance);
}
