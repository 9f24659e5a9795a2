// LSTM and GRU beyond their equations: as a scan and as one op, with masks, stacked and in two directions.
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/check_gradients.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/measure/profiler.hpp"
#include "tapeflow/nn/recurrent_layers.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/train/checkpoint.hpp"
#include "tapeflow/train/optimizers.hpp"
#include "tapeflow/transform/vmap.hpp"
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

template <class Layer>
constexpr size_t kStateSize = std::is_same_v<Layer, nn::LSTM> ? 2 : 1;

/// Two layers in two directions.
template <class Layer>
Layer make_stack(bool return_sequences) {
  tf::random::set_seed(1);
  Layer layer(kInputs, kUnits,
              {.return_sequences = return_sequences, .dtype = tf::float64, .layers = 2, .bidirectional = true});
  for (const tf::Variable& weight : layer.variables()) weight.assign_add(normal(weight.shape()) / 4);
  return layer;
}

/// Rows with padding on the right, on the left, in between, everywhere and nowhere.
Tensor mixed_mask(int64_t time) {
  const Tensor step = tf::range(time);
  return tf::stack({step < 2, step >= time - 3, (step != 1) & (step != 3), step < 0, step >= 0});
}

Tensor pad_with(double padding, const Tensor& x, const Tensor& mask) {
  return tf::where(tf::expand_dims(mask, -1), x, padding);
}

/// Runs the layer on the steps that count of one row after the other, which needs no mask.
template <class Layer>
Runner row_by_row(const Layer& layer, const Tensor& mask, bool return_sequences) {
  return [&layer, mask, return_sequences](const Tensor& x, const Tensors& state) {
    Tensors outputs;
    Tensors states;
    for (int64_t row = 0; row < x.shape()[0]; ++row) {
      const Tensor steps = tf::where(mask(row));
      const Tensor first_state = tf::stack(state)(tf::all, tf::Slice{row, row + 1});
      nn::RecurrentResult result{.output = {}, .state = tf::unstack(first_state)};
      if (steps.size() > 0) {
        result = layer.run(tf::expand_dims(tf::gather_nd(x(row), steps), 0), result.state);
      } else if (return_sequences) {
        result.output = tf::zeros({1, 0, 2 * kUnits}, tf::float64);
      } else {
        result.output = tf::concat({result.state[2 * kStateSize<Layer>], result.state[3 * kStateSize<Layer>]}, 1);
      }
      const Tensor output = result.output(0);
      outputs.push_back(return_sequences ? tf::scatter_nd(steps, output, {x.shape()[1], 2 * kUnits}) : output);
      states.push_back(tf::stack(result.state));
    }
    return nn::RecurrentResult{.output = tf::stack(outputs), .state = tf::unstack(tf::concat(states, 1))};
  };
}

Tensor wave(const tf::Shape& shape, double phase) {
  return tf::reshape(tf::sin(tf::range(shape.num_elements(), tf::float64) * 0.7 + phase), shape);
}

/// The state dict of a PyTorch layer like that of `make_stack`.
template <class Layer>
tf::io::NamedTensors pytorch_stack() {
  const int64_t width = kUnits * (std::is_same_v<Layer, nn::LSTM> ? 4 : 3);
  tf::io::NamedTensors tensors;
  double phase = 0;
  for (const std::string suffix : {"l0", "l0_reverse", "l1", "l1_reverse"}) {
    tensors["rnn.weight_ih_" + suffix] = wave({width, suffix.starts_with("l0") ? kInputs : 2 * kUnits}, ++phase);
    tensors["rnn.weight_hh_" + suffix] = wave({width, kUnits}, ++phase);
    tensors["rnn.bias_ih_" + suffix] = wave({width}, ++phase);
    tensors["rnn.bias_hh_" + suffix] = wave({width}, ++phase);
  }
  return tensors;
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

TEMPLATE_TEST_CASE("a recurrent layer that nothing records runs as one op, and gives what it gives on a tape",
                   "[threads]", nn::LSTM, nn::GRU) {
  const Threads<2> threads;
  const bool return_sequences = GENERATE(false, true);
  const bool is_masked_and_two_way = GENERATE(false, true);
  const tf::DType dtype = GENERATE(tf::float32, tf::float64);
  const auto [batch, time, units] = GENERATE(
      table<int64_t, int64_t, int64_t>({{1, 1, 1}, {1, 100, 5}, {7, 49, 33}, {30, 9, 40}, {61, 3, 8}, {13, 2, 330}}));
  CAPTURE(return_sequences, is_masked_and_two_way, batch, time, units);
  const TestType layer(kInputs, units,
                       {.return_sequences = return_sequences,
                        .recurrent_initializer = tf::initializers::glorot_uniform(),
                        .dtype = dtype,
                        .bidirectional = is_masked_and_two_way});
  const Tensor x = tf::cast(normal({batch, time, kInputs}), dtype);
  const Tensor mask = is_masked_and_two_way ? normal({batch, time}) > normal({batch, 1}) : Tensor();
  Tensors state(kStateSize<TestType> * (is_masked_and_two_way ? 2 : 1));
  for (Tensor& part : state) part = tf::cast(normal({batch, units}), dtype);

  tf::Profiler profiler;
  const nn::RecurrentResult got = layer.run(x, state, mask);
  profiler.stop();
  CHECK(profiler.table().find(std::is_same_v<TestType, nn::LSTM> ? "FusedLSTM" : "FusedGRU") != std::string::npos);

  const tf::GradientTape tape;
  const nn::RecurrentResult want = layer.run(x, state, mask);
  const double tolerance = dtype == tf::float32 ? 1e-5 : 1e-12;
  expect_close(got.output, want.output, tolerance);
  expect_close(tf::stack(got.state), tf::stack(want.state), tolerance);
}

TEMPLATE_TEST_CASE("a masked row gives what it gives without its padding, in every mode", "", nn::LSTM, nn::GRU) {
  const bool return_sequences = GENERATE(false, true);
  const auto [time, padding] = GENERATE(table<int64_t, double>({{5, NAN}, {kLong, -INFINITY}}));
  CAPTURE(return_sequences, time);
  const auto layer = make_stack<TestType>(return_sequences);
  const Tensor mask = mixed_mask(time);
  Tensors inputs = tf::unstack(normal({4 * kStateSize<TestType>, 5, kUnits}));
  const Tensors state = inputs;
  inputs.insert(inputs.begin(), pad_with(padding, normal({5, time, kInputs}), mask));
  const Tensors want = results_and_gradients(layer, row_by_row(layer, mask, return_sequences), inputs);
  for (const Tensor& value : want) REQUIRE(tf::reduce_all(tf::is_finite(value)).item<bool>());

  const auto all = [&](const Tensor& counts, const Tensors& in) {
    const Runner masked = [&](const Tensor& x, const Tensors& first) { return layer.run(x, first, counts); };
    return results_and_gradients(layer, masked, in);
  };
  tf::Shapes any_size{{-1, -1}, {-1, -1, kInputs}};
  any_size.resize(2 + state.size(), {-1, kUnits});
  expect_same(all(mask, inputs), want);
  expect_same(tf::function(all)(mask, inputs), want);
  expect_same(tf::function(all, {.input_shapes = any_size})(mask, inputs), want);
  expect_close(layer.run(inputs[0], state, mask).output, want[state.size()], 1e-11);
}

TEMPLATE_TEST_CASE("a masked stack can be mapped, and differentiated twice and forward", "", nn::LSTM, nn::GRU) {
  const auto layer = make_stack<TestType>(true);
  const Tensor mask = mixed_mask(5);
  const Tensor x = normal({5, 5, kInputs});
  const auto unrolled = [&](const Tensor& in, const Tensor& counts) {
    return layer.run(pad_with(NAN, in, counts), {}, counts).output;
  };
  using Apply = std::function<Tensor(const Tensor&, const Tensor&)>;
  const Apply scanned = tf::function(unrolled, {.input_shapes = {{-1, -1, kInputs}, {-1, -1}}});

  for (const Apply& apply : {Apply(unrolled), scanned}) {
    const Tensor masks = tf::stack({mask, tf::logical_not(mask)});
    expect_close(tf::vmap(apply)(tf::stack({x, -x}), masks), tf::stack({apply(x, mask), apply(-x, masks(1))}), 1e-11);
    expect_close(tf::vmap(apply, {.in_axes = {std::nullopt, 0}})(x, masks)(1), apply(x, masks(1)), 1e-11);

    const auto of_input = [&](const Tensor& in) { return apply(in, mask(tf::Slice{2, 4})); };
    const Tensor rows = x(tf::Slice{2, 4});
    CHECK(tf::check_gradients(of_input, rows, {.order = 2}).ok());
    const Tensor difference = (of_input(rows + 1e-6) - of_input(rows - 1e-6)) / 2e-6;
    expect_close(tf::jvp(of_input, rows, tf::ones_like(rows)).second, difference, 1e-7);
  }
}

TEMPLATE_TEST_CASE("a mask of another shape or dtype is refused, as is the state of another stack", "", nn::LSTM,
                   nn::GRU) {
  const auto layer = make_stack<TestType>(false);
  const Tensor x = normal({2, 4, kInputs});
  const auto masked = [&](const Tensor& in, const Tensor& mask) { return layer.run(in, {}, mask).output; };
  const auto for_any_size = tf::function(masked, {.input_shapes = {{-1, -1, kInputs}, {-1, -1}}});
  expect_error([&] { masked(x, tf::ones({2, 4})); }, {"mask", "bool[2, 4]", "float32[2, 4]"});
  for (const tf::Shape& shape : {tf::Shape{1, 4}, tf::Shape{2, 1}, tf::Shape{4, 2}}) {
    expect_error([&] { masked(x, normal(shape) > 0); }, {"mask", "bool[2, 4]"});
    expect_error([&] { for_any_size(x, normal(shape) > 0); });
  }
  CHECK(masked(normal({0, 4, kInputs}), normal({0, 4}) > 0).shape() == tf::Shape{0, 2 * kUnits});
  expect_error([&] { layer.run(x, {normal({2, kUnits})}); }, {"not 1", "each layer and direction"});
  expect_error([] { TestType(1, 1, {.layers = 0}); }, {"layers", "0"});
}

TEMPLATE_TEST_CASE("a stack gives PyTorch's results for packed sequences", "", nn::LSTM, nn::GRU) {
  const auto layer = make_stack<TestType>(false);
  layer.set_pytorch_weights(pytorch_stack<TestType>(), "rnn.");
  const TestType copy = layer.clone();
  const Tensor mask = tf::range(4) < tf::constant({2, 4}, {2, 1});
  const auto last_output = [&](const Tensor& x) { return copy.run(x, {}, mask).output; };
  const Tensor x = wave({2, 4, kInputs}, 0);
  const Tensor at_second_step = tf::grad(last_output)(x)(tf::all, 1);
  if (std::is_same_v<TestType, nn::LSTM>) {
    expect_values(last_output(x),
                  {0.1498625767, 0.1394441031, -0.2991754554, 0.0616319233, 0.2268856525, 0.1744950677, -0.3329949097,
                   0.1818357204},
                  1e-9);
    expect_values(at_second_step, {0.0169558259, 0.0157346775, 0.0071132644, -0.0044470887, 0.0174658108, 0.0311642666},
                  1e-9);
  } else {
    expect_values(last_output(x),
                  {0.3553849365, 0.2349191097, -0.7982235789, -0.2909363236, 0.5277558506, 0.1963857724, -0.9286414403,
                   0.3139251784},
                  1e-9);
    expect_values(at_second_step,
                  {0.0221073457, -0.0954617910, -0.1681337558, -0.0040112741, 0.0378688326, 0.0619386356}, 1e-9);
  }
}

TEST_CASE("the weights of another kind of PyTorch layer are refused") {
  const tf::io::NamedTensors tensors = pytorch_stack<nn::GRU>();
  const auto load = [&](int64_t layers, bool bidirectional) {
    const nn::GRU gru(kInputs, kUnits, {.dtype = tf::float64, .layers = layers, .bidirectional = bidirectional});
    gru.set_pytorch_weights(tensors, "rnn.");
  };
  expect_error([&] { load(1, true); }, {"l1", ".layers = 1"});
  expect_error([&] { load(1, false); }, {"l0_reverse", ".bidirectional = false"});
  expect_error([&] { load(3, true); }, {"rnn.weight_ih_l2"});
  expect_error([&] { make_stack<nn::LSTM>(false).set_pytorch_weights(tensors, "rnn."); }, {"[6, 3]", "[8, 3]"});
}

TEST_CASE("a stack names its variables by layer and direction") {
  std::string names;
  for (const nn::NamedVariable& named : make_stack<nn::GRU>(false).named_variables()) names += named.name + " ";
  CHECK(names ==
        "kernel recurrent_kernel bias kernel_reverse recurrent_kernel_reverse bias_reverse "
        "kernel_1 recurrent_kernel_1 bias_1 kernel_1_reverse recurrent_kernel_1_reverse bias_1_reverse ");
}

TEST_CASE("a checkpoint from before recurrent layers could be stacked still restores") {
  const nn::LSTM lstm(3, 2);
  const nn::GRU gru(3, 2);
  tf::Checkpoint checkpoint;
  checkpoint.add("lstm", lstm);
  checkpoint.add("gru", gru);
  checkpoint.restore("test/fixtures/recurrent-v1.safetensors");
  const Tensor x = tf::constant({1.0F, 2.0F, -1.0F, 0.5F, -2.0F, 0.0F}, {1, 2, 3});
  expect_values(lstm(x), {-0.2681075, 0.4206373});
  expect_values(gru(x), {0.3448492, 0.3122855});
}
