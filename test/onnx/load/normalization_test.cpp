// ONNX's normalisations and losses. The expected values are onnxruntime's.
#include "test/onnx/load/layer_checks.hpp"

TEST_CASE("ONNX's InstanceNormalization") {
  const tf::Tensors inputs = {waves({1, 2, 2, 2}), waves({2}, 1), waves({2}, 2)};
  const tf::Tensor y = run_layer("InstanceNormalization", inputs, {{"epsilon", 0.25}})[0];
  expect_values(y, {0.074262, 0.937433, 1.394641, 1.230854, 1.529289, 0.587594, -0.127554, -0.279809});

  GraphFile channels_last;
  channels_last.input("image", tf::float64, {-1, 2, 2, 2}).constant("scale", inputs[1]).constant("offset", inputs[2]);
  channels_last.node("Transpose", {"image"}, {"x"}, {{"perm", Ints{0, 3, 1, 2}}});
  channels_last.node("InstanceNormalization", {"x", "scale", "offset"}, {"y"}, {{"epsilon", 0.25}}).output("y");
  expect_close(run_in_all_modes(channels_last.load(), {tf::transpose(inputs[0], {0, 2, 3, 1})})[0], y);
  expect_error([&] { run_op("InstanceNormalization", {inputs[0], waves({1}), inputs[2]}); }, {"scale", "[2]", "[1]"});
}

TEST_CASE("ONNX's GroupNormalization has parameters for each channel, or before opset 21 for each group") {
  const tf::Tensor x = waves({1, 4, 2});
  const Settings settings = {{"num_groups", 2}};
  expect_values(run_layer("GroupNormalization", {x, waves({4}, 1), waves({4}, 2)}, settings, {.opset = 21})[0],
                {-0.470651, 0.955793, 1.3726, 1.05362, 0.784644, -0.104302, -0.850525, -0.859372});
  const tf::Tensors by_group = {x, waves({2}, 1), waves({2}, 2)};
  expect_values(run_layer("GroupNormalization", by_group, settings, {.opset = 18})[0],
                {-0.470651, 0.955793, 1.711358, 1.44069, 1.954503, 0.649418, -0.341697, -0.552705});
  expect_error([&] { run_op("GroupNormalization", by_group, settings); }, {"must have the shape [4], not [2]"});
  expect_error([&] { run_op("GroupNormalization", by_group, {{"num_groups", 0}}); }, {"num_groups = 0"});
  expect_error(
      [&] {
        run_op("GroupNormalization", {x, waves({4}), waves({4})}, {{"num_groups", 3}});
      },
      {"multiple of 3"});
}

TEST_CASE("ONNX's RMSNormalization works along the axes from the given one on") {
  expect_values(run_layer("RMSNormalization", {waves({2, 2, 2}), waves({2, 2}, 1)}, {{"axis", 1}})[0],
                {0, 0.875196, 0.911893, 0.049172, 0.402673, -0.496921, -0.84099, -0.058356});
}

TEST_CASE("ONNX's normalisations compute in their stash_type") {
  const tf::Tensors inputs = {tf::constant({{3e30F, -3e30F}}), tf::ones({2})};  // The squares overflow in float32.
  for (const char* op : {"RMSNormalization", "LayerNormalization"}) {
    expect_close(run_op(op, inputs, {{"stash_type", 11}})[0], tf::constant({{1.0F, -1.0F}}));
  }
}

TEST_CASE("ONNX's LpNormalization and MeanVarianceNormalization") {
  const tf::Tensor x = tf::constant({{3.0, 0.0}, {-4.0, 0.0}});
  expect_values(run_op("LpNormalization", {x}, {{"axis", 0}})[0], {0.6, 0, -0.8, 0});
  expect_values(run_op("LpNormalization", {x}, {{"axis", 0}, {"p", 1}})[0], {3.0 / 7, 0, -4.0 / 7, 0});
  const tf::io::OnnxModel model = model_of_op("LpNormalization", {x}, {{"axis", 0}});
  expect_values(tf::grad([&](const tf::Tensor& input) { return model(input); })(x)(tf::all, 1), {0, 0});
  expect_transforms(model, {waves({3, 2})});
  expect_error([&] { run_op("LpNormalization", {x}, {{"p", 3}}); }, {"p = 3"});

  expect_values(run_layer("MeanVarianceNormalization", {waves({2, 2, 1, 2})})[0],
                {-0.423085, 1.311792, 1.063916, 0.932122, 0.479037, -1.367744, -0.938248, -1.057791});
}

TEST_CASE("the ones and zeros that PyTorch gives a normalisation without parameters are not weights") {
  const auto count_weights = [](const std::string& scale, const std::string& offset, double fill) {
    GraphFile graph;
    graph.input("x", tf::float64, {1, 2, 3});
    graph.initializer(scale, tf::fill({2}, fill)).initializer(offset, tf::zeros({2}, tf::float64));
    return graph.node("InstanceNormalization", {"x", scale, offset}, {"y"}).output("y").load().variables().size();
  };
  CHECK(count_weights("val_8", "val_11", 1) == 0);
  CHECK(count_weights("val_8", "val_11", 0.5) == 1);
  CHECK(count_weights("norm.weight", "norm.bias", 1) == 2);
}

TEST_CASE("ONNX's losses weigh classes, ignore a label and reduce") {
  const tf::Tensors inputs = {waves({2, 3, 2}), tf::constant({{0, 2}, {-100, 1}}), waves({3}, 1)};
  const auto loss = [&](const char* op, const char* reduction, bool is_weighted) {
    const tf::Tensors given(inputs.begin(), inputs.end() - (is_weighted ? 0 : 1));
    return run_layer(op, given, {{"ignore_index", -100}, {"reduction", reduction}})[0];
  };
  expect_values(loss("NegativeLogLikelihoodLoss", "none", true), {0, 0.236941, 0, -0.016674});
  expect_values(loss("NegativeLogLikelihoodLoss", "mean", false), {0.111323});
  expect_values(loss("SoftmaxCrossEntropyLoss", "mean", true), {1.620644});
  expect_values(loss("SoftmaxCrossEntropyLoss", "sum", false), {4.969508});
  expect_close(run_op("SoftmaxCrossEntropyLoss", inputs, {{"ignore_index", -100}}, {.num_outputs = 2})[1],
               tf::nn::log_softmax(inputs[0], 1));

  for (const char* op : {"NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"}) {
    expect_error([&] { run_op(op, inputs); }, {op, "-100"});
    expect_error([&] { run_op(op, {inputs[0], tf::constant({0, 1})}); }, {"labels", "[2, 2]"});
  }
}
