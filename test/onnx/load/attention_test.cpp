// ONNX's attention ops. The expected values are those of onnx.reference.
#include "test/onnx/load/layer_checks.hpp"

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Q, K and V, with two heads of queries for one of keys.
tf::Tensors grouped_heads() { return {waves({1, 2, 2, 2}), waves({1, 1, 3, 2}, 1), waves({1, 1, 3, 2}, 2)}; }

// The result of the fused op, having checked that it is the same when the scores are written out.
tf::Tensor attend_both_ways(const tf::Tensors& inputs, const Settings& settings = {}, int opset = 23) {
  tf::Tensor fused = run_op("Attention", inputs, settings, {.opset = opset, .num_fed = 7})[0];
  expect_close(run_op("Attention", inputs, settings, {.opset = opset, .num_outputs = 4, .num_fed = 7})[0], fused);
  return fused;
}

}  // namespace

TEST_CASE("ONNX's Attention takes a bias, a mask and a scale") {
  const tf::Tensors biased = with(grouped_heads(), {waves({2, 3}, 3)});
  expect_values(attend_both_ways(biased, {{"scale", 0.5}}),
                {0.409178, -0.003931, 0.003908, -0.315387, 0.198778, -0.160928, -0.792365, -0.662568});
  run_layer("Attention", biased);
  expect_values(attend_both_ways(grouped_heads(), {{"is_causal", 1}}),
                {0.909297, 0.42738, 0.52165, 0.012837, 0.909297, 0.42738, 0.115041, -0.421984});

  // The first query sees the second key alone, and the other sees none.
  const tf::Tensor mask = tf::constant({{false, true, false}, {false, false, false}});
  const tf::Tensor seen = tf::stack({grouped_heads()[2](0, 0, 1), tf::zeros({2}, tf::float64)});
  for (const tf::Tensor& form : {mask, tf::where(mask, tf::constant(0.0), -kInfinity)}) {
    expect_close(attend_both_ways(with(grouped_heads(), {form})), tf::broadcast_to(seen, {1, 2, 2, 2}));
  }
}

TEST_CASE("ONNX's Attention splits heads, and goes on from a cache") {
  const tf::Tensors inputs = {waves({1, 2, 4}),       waves({1, 2, 2}, 1),   waves({1, 2, 2}, 2), {},
                              waves({1, 1, 1, 2}, 3), waves({1, 1, 1, 2}, 4)};
  const Settings settings = {{"q_num_heads", 2}, {"kv_num_heads", 1}, {"is_causal", 1}};
  expect_values(attend_both_ways(inputs, settings),
                {0.35391, -0.048406, 0.584112, 0.148803, -0.097534, -0.522481, -0.39499, -0.76008});
  const tf::Tensors outputs = run_layer("Attention", inputs, settings, {.num_outputs = 3});
  CHECK(outputs[0].shape() == tf::Shape{1, 2, 4});
  expect_close(outputs[1], tf::concat({inputs[4], tf::expand_dims(inputs[1], 1)}, 2));
  expect_close(outputs[2], tf::concat({inputs[5], tf::expand_dims(inputs[2], 1)}, 2));
}

TEST_CASE("ONNX's Attention caps its scores, and shows each stage") {
  const tf::Tensor bias = waves({2, 3}, 3);
  const auto stage = [&](int mode) {
    const Settings settings = {{"softcap", 0.5}, {"qk_matmul_output_mode", mode}, {"softmax_precision", 11}};
    return run_layer("Attention", with(grouped_heads(), {bias}), settings, {.num_outputs = 4})[3];
  };
  const tf::Tensor scores = tf::matmul(grouped_heads()[0], grouped_heads()[1], {.transpose_b = true}) / std::sqrt(2);
  expect_close(stage(0), scores);
  expect_close(stage(1), 0.5 * tf::tanh(2 * scores));
  expect_close(stage(2), 0.5 * tf::tanh(2 * scores) + bias);
  expect_values(stage(3), {0.654491, 0.238136, 0.107372, 0.277957, 0.393959, 0.328084, 0.498469, 0.308731, 0.1928,
                           0.089791, 0.163202, 0.747007});
}

TEST_CASE("from opset 24 on, ONNX's Attention hides the keys after a short mask or a count") {
  tf::Tensors two_keys = grouped_heads();
  for (const int input : {1, 2}) two_keys[input] = two_keys[input](tf::all, tf::all, tf::Slice{0, 2});
  const tf::Tensor wanted = attend_both_ways(two_keys);
  const tf::Tensors counted = with(grouped_heads(), {{}, {}, {}, tf::constant({2}, tf::int64)});
  expect_close(attend_both_ways(counted, {}, 24), wanted);
  expect_close(attend_both_ways(with(grouped_heads(), {tf::zeros({2, 2}, tf::float64)}), {}, 24), wanted);
  expect_close(attend_both_ways(with(grouped_heads(), {tf::fill({2}, true)}), {}, 24), wanted);
  expect_error([&] { attend_both_ways(counted, {{"is_causal", 1}}, 24); }, {"is_causal", "nonpad_kv_seqlen"});
}

TEST_CASE("ONNX's Attention refuses what does not fit") {
  const tf::Tensors packed(3, waves({1, 2, 4}));
  expect_error([&] { run_op("Attention", packed); }, {"Q", "number of heads"});
  expect_error([&] { run_op("Attention", packed, {{"q_num_heads", 3}, {"kv_num_heads", 3}}); }, {"[1, 2, 4]"});
  expect_error([&] { run_op("Attention", grouped_heads(), {{"q_num_heads", 4}}); }, {"Q", "[1, 4, 2, 2]"});
  expect_error([&] { run_op("Attention", grouped_heads(), {{"scale", 0.0}}); }, {"scale = 0"});
  expect_error([&] { run_op("Attention", grouped_heads(), {{"qk_matmul_output_mode", 4}}); }, {"mode = 4"});
  expect_error([&] { run_op("Attention", with(grouped_heads(), {{}, waves({1, 1, 1, 2})})); }, {"past_value"});
}

TEST_CASE("ONNX's RotaryEmbedding turns as nn::rotary_embedding does, given its tables") {
  const tf::Tensor x = waves({2, 2, 3, 6});
  const tf::Tensor positions = tf::constant({{0, 1, 2}, {4, 2, 3}}, tf::int64);
  const tf::Tensor angles = tf::expand_dims(tf::range(5, tf::float64), 1) * tf::constant({1.0, 0.01});
  const auto packed = [](const tf::Tensor& heads) {
    return tf::reshape(tf::transpose(heads, {0, 2, 1, 3}), {2, 3, 12});
  };
  for (const int interleaved : {0, 1}) {
    const tf::Tensor wanted = tf::nn::rotary_embedding(
        x, {.positions = tf::expand_dims(positions, 1), .interleaved = interleaved == 1, .width = 4});
    const Settings settings = {{"interleaved", interleaved}, {"rotary_embedding_dim", 4}, {"num_heads", 2}};
    expect_close(run_layer("RotaryEmbedding", {x, tf::cos(angles), tf::sin(angles), positions}, settings)[0], wanted);
    const tf::Tensor chosen = tf::gather(angles, positions);
    expect_close(run_layer("RotaryEmbedding", {packed(x), tf::cos(chosen), tf::sin(chosen)}, settings)[0],
                 packed(wanted));
  }
  expect_error([&] { run_op("RotaryEmbedding", {x, angles, angles, positions}); }, {"_cache", "[2, 3, 3]"});
}

TEST_CASE("ONNX's LinearAttention follows its rule") {
  const tf::Tensors inputs = {waves({1, 2, 4}), waves({1, 2, 2}, 1), waves({1, 2, 2}, 2)};
  Settings settings = {{"q_num_heads", 2}, {"kv_num_heads", 1}};
  const tf::Tensors gated_delta = with(inputs, {waves({1, 1, 2, 2}, 3), waves({1, 2, 2}, 4), waves({1, 2, 1}, 5)});
  const tf::Tensors outputs = run_layer("LinearAttention", gated_delta, settings, {.opset = 27, .num_outputs = 2});
  expect_values(outputs[0], {-0.679629, -0.577218, -1.539676, -1.494482, 0.203301, 0.186012, 1.139777, 0.917423});
  expect_values(outputs[1], {-0.445711, -0.309797, -1.245269, -1.045771});

  settings.insert({{"update_rule", "linear"}, {"scale", 2.0}});
  expect_values(run_layer("LinearAttention", inputs, settings, {.opset = 27})[0],
                {1.161806, 0.546062, 3.064772, 1.440477, -0.228174, -0.40283, -2.783798, -0.429324});
  expect_error([&] { run_op("LinearAttention", gated_delta, settings, {.opset = 27}); }, {"decay", "'linear'"});
}
