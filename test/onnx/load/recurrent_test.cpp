// LSTM, GRU and RNN. The expected values are onnxruntime's.
#include "test/onnx/load/layer_checks.hpp"

namespace {

constexpr int64_t kBatch = 2;
constexpr int64_t kUnits = 2;

// X, W, R and B, for three features.
tf::Tensors inputs_for(int64_t gates, int64_t steps, int64_t directions = 1) {
  return {waves({steps, kBatch, 3}), waves({directions, gates * kUnits, 3}, 1),
          waves({directions, gates * kUnits, kUnits}, 2), waves({directions, 2 * gates * kUnits}, 3)};
}

}  // namespace

TEST_CASE("ONNX's LSTM goes both ways, with lengths, a first state and peepholes") {
  const Settings settings = {{"direction", "bidirectional"}, {"hidden_size", kUnits}};
  const auto run = [&](int steps) {
    const tf::Tensors rest = {tf::constant({steps, steps - 1}), waves({2, 2, 2}, 4), waves({2, 2, 2}, 5),
                              waves({2, 6}, 6)};
    return run_layer("LSTM", with(inputs_for(4, steps, 2), rest), settings, {.num_outputs = 3});
  };
  const tf::Tensors unrolled = run(2);
  CHECK(unrolled[0].shape() == tf::Shape{2, 2, kBatch, kUnits});
  expect_values(unrolled[0], {0.442575, -0.010972, 0.170725, 0.248965, -0.421246, 0.294833, -0.435828, -0.041999,
                              0.09442, 0.01687, 0, 0, -0.362022, 0.073169, 0, 0});
  expect_values(unrolled[2], {0.297061, 0.620269, 0.714206, 0.720643, -0.962539, 0.799803, -0.728797, -0.658627});

  const tf::Tensors scanned = run(17);
  expect_values(scanned[0](16), {0.166429, 0.032545, 0, 0, -0.300386, 0.066514, 0, 0});
  expect_values(scanned[1], {0.166429, 0.032545, 0.098901, 0.221737, -0.464369, 0.329944, -0.688989, 0.122454});
}

TEST_CASE("ONNX's LSTM clips and couples its gates") {
  const Settings settings = {{"clip", 0.5}, {"input_forget", 1}};
  expect_values(run_layer("LSTM", inputs_for(4, 3), settings, {.num_outputs = 2})[1],
                {0.106302, 0.141584, 0.027204, 0.137414});
}

TEST_CASE("ONNX's GRU resets before or after its product") {
  const auto last = [](int resets_late) {
    const Settings settings = {{"linear_before_reset", resets_late}, {"direction", "reverse"}};
    return run_layer("GRU", inputs_for(3, 3), settings, {.opset = 9, .num_outputs = 2})[1];
  };
  expect_values(last(0), {-0.032083, -0.44182, -0.083267, -0.550511});
  expect_values(last(1), {-0.015945, -0.19499, 0.101931, -0.380734});
}

TEST_CASE("only the activations that need an alpha or a beta take one") {
  const Settings settings = {{"direction", "bidirectional"},
                             {"activations", Names{"HardSigmoid", "Softsign", "Elu", "ScaledTanh"}},
                             {"activation_alpha", Floats{0.3F, 0.5F, 2}},
                             {"activation_beta", Floats{0.4F, 0.25F}}};
  expect_values(run_layer("GRU", inputs_for(3, 2, 2), settings, {.num_outputs = 2})[1],
                {0.168826, -0.331094, -0.03363, -0.363635, -1.945448, -1.023992, 0.105589, -0.547265});
}

TEST_CASE("ONNX's RNN takes the batch first or second") {
  tf::Tensors inputs = with(inputs_for(1, 3), {{}, waves({1, kBatch, kUnits}, 4)});
  const tf::Tensors time_first = run_layer("RNN", inputs, {}, {.num_outputs = 2});
  expect_values(time_first[1], {-0.597242, -0.898682, -0.998733, 0.533847});

  for (const int input : {0, 5}) inputs[input] = tf::transpose(inputs[input], {1, 0, 2});
  const tf::Tensors batch_first = run_layer("RNN", inputs, {{"layout", 1}}, {.num_outputs = 2});
  expect_close(batch_first[0], tf::transpose(time_first[0], {2, 0, 1, 3}));
  expect_close(batch_first[1], tf::transpose(time_first[1], {1, 0, 2}));
}

TEST_CASE("the padding of ONNX's sequences reaches no output and no gradient") {
  const tf::Tensors clean = with(inputs_for(3, 3), {tf::constant({2, 0}), waves({1, kBatch, kUnits}, 4)});
  tf::Tensors padded = clean;
  padded[0] = tf::where(tf::reshape(tf::constant({1, 0, 1, 0, 0, 0}), {3, 2, 1}) == 1, clean[0], std::nan(""));
  const tf::io::OnnxModel model = model_of_op("GRU", clean, {}, {.num_outputs = 2, .num_fed = 6});
  expect_close(model.run(padded)[0], model.run(clean)[0]);
  expect_values(model.run(padded)[1](0, 1), {0, 0});

  const auto slope = [&](tf::Tensors inputs) {
    const tf::Tensor kernel = inputs[1];
    return tf::grad([&](const tf::Tensor& changed) {
      inputs[1] = changed;
      return model.run(inputs)[0];
    })(kernel);
  };
  expect_close(slope(padded), slope(clean));
}

TEST_CASE("ONNX's recurrent ops refuse what does not fit") {
  const auto refuses = [](const tf::Tensors& more, const Settings& settings, const char* mention) {
    expect_error([&] { run_op("GRU", with(inputs_for(3, 3), more), settings); }, {mention});
  };
  refuses({}, {{"hidden_size", 5}}, "W must have the shape [1, 15, 3]");
  refuses({}, {{"direction", "bidirectional"}}, "W must have the shape [2, 6, 3]");
  refuses({{}, waves({1, 1, kUnits})}, {}, "initial_h must have the shape [1, 2, 2]");
  refuses({tf::constant({4, 1})}, {}, "sequence_lens must be from 0 to 3");
  refuses({}, {{"clip", -1.0}}, "clip = -1");
  refuses({}, {{"activations", Names{"Tanh"}}}, "1 activations");
  refuses({}, {{"activations", Names{"Tanh", "Swish"}}}, "'Swish'");
  refuses({}, {{"activation_alpha", Floats{1}}}, "activation_alpha");

  // A state for one example is not broadcast if the batch is unknown either.
  const tf::io::OnnxModel model = model_of_op("GRU", with(inputs_for(3, 3), {{}, waves({1, 1, kUnits})}));
  const auto traced = tf::function([&](const tf::Tensor& x) { return model(x); }, {.input_shapes = {{-1, -1, 3}}});
  expect_error([&] { traced(waves({3, kBatch, 3})); }, {"initial_h", "extent 2, not 1"});
}

TEST_CASE("ONNX's CausalConvWithState gives the same in one call and in two") {
  const tf::Tensor x = waves({1, 2, 3});
  const auto run = [](const tf::Tensor& part, const tf::Tensor& past) {
    return run_layer("CausalConvWithState", {part, waves({2, 1, 3}, 1), waves({2}, 2), past}, {{"activation", "silu"}},
                     {.opset = 27, .num_outputs = 2});
  };
  const tf::Tensors whole = run(x, {});
  expect_values(whole[0], {0.648198, 1.066438, 1.995679, -0.165478, -0.168961, 0.38834});  // From onnx.reference.
  const tf::Tensors first = run(x(tf::ellipsis, tf::Slice{0, 1}), {});
  const tf::Tensors second = run(x(tf::ellipsis, tf::Slice{1, 3}), first[1]);
  expect_close(tf::concat({first[0], second[0]}, 2), whole[0]);
  expect_close(second[1], x(tf::ellipsis, tf::Slice{1, 3}));
}
